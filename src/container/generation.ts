// The sampling that a model's makers recommend, as its generation_config.json has it.

import { z } from "zod";
import { validate } from "../util/files.ts";

export const GENERATION_FILE = "generation_config.json";

const number = (least: number, most: number) => z.number().min(least).max(most).nullish();
const schema = z.object({
  do_sample: z.boolean().nullish(),
  temperature: number(0, 1000),
  top_k: z.int().nullish(),
  top_p: number(0, 1),
  min_p: number(0, 1),
  repetition_penalty: number(0.01, 100),
  presence_penalty: number(-100, 100),
});

export type Recommended = Partial<
  Record<"temperature" | "topK" | "topP" | "minP" | "repetitionPenalty" | "presencePenalty", number>
>;

/** Only what it sets. Makers often give a temperature and leave `do_sample` out, so only `false` turns sampling off. */
export function samplingIn(json: unknown, name: string): Recommended {
  const c = validate(schema, json, name);
  const samples = c.do_sample ?? [c.temperature, c.top_p].some((value) => value != null);
  const all = {
    temperature: c.do_sample === false ? 0 : undefined,
    ...(samples && {
      temperature: c.temperature ?? 1,
      topK: c.top_k && Math.max(0, c.top_k),
      topP: c.top_p,
      minP: c.min_p,
    }),
    repetitionPenalty: c.repetition_penalty,
    presencePenalty: c.presence_penalty,
  };
  return Object.fromEntries(Object.entries(all).filter(([, value]) => value != null));
}
