// From flags to the options of a reply.

import type { ChatOptions } from "../index.ts";
import type { CommonValues } from "./flags.ts";

export const SAMPLING_FLAGS = [
  "n",
  "temp",
  "top-p",
  "top-k",
  "min-p",
  "repeat-penalty",
  "presence-penalty",
  "frequency-penalty",
  "logit-bias",
  "seed",
  "stop",
  "think-tokens",
] as const;

export function samplingOptions(values: CommonValues): ChatOptions {
  return {
    maxTokens: values.n,
    temperature: values.temp,
    topK: values["top-k"],
    topP: values["top-p"],
    minP: values["min-p"],
    repetitionPenalty: values["repeat-penalty"],
    presencePenalty: values["presence-penalty"],
    frequencyPenalty: values["frequency-penalty"],
    logitBias: values["logit-bias"],
    seed: values.seed,
    stop: values.stop,
    thinkTokens: values["think-tokens"],
  };
}
