// What a released model would be like once converted, worked out without any of its files.

import { readContents } from "../engine/contents.ts";
import { describe, type ModelInfo, type Work, workOf } from "../engine/info.ts";
import { type MemoryPlan, type PlanOptions, planMemory } from "../engine/plan.ts";
import { defineNetwork } from "../models/families.ts";
import { PRESETS } from "../models/presets.ts";
import { drawBlueprint, RVQ_FORMATS } from "./blueprint.ts";

export interface ModelOutline {
  info: ModelInfo;
  plan: MemoryPlan;
  work: Work;
  diskBytes: number;
}

/** `name` is one of SYNTH_MODELS. */
export function outlineOf(name: string, options: PlanOptions = {}): ModelOutline {
  const { config, prefix } = PRESETS[name];
  const { manifest, bytes } = drawBlueprint(defineNetwork(config({}), name), {
    experts: RVQ_FORMATS.vq3,
    trunk: "q4",
    prefix,
  });
  const contents = readContents({ ...manifest, folder: name });
  return { info: describe(contents), plan: planMemory(contents, options), work: workOf(contents), diskBytes: bytes };
}
