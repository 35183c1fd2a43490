// Turns flags and a model's recommended sampling into the options of a reply, for `run`, `chat`, `batch` and `serve`.

import { type ChatFormat, type ChatOptions, chatFormat, type ModelFiles, type Think } from "../index.ts";
import { type CommonValues, NO_LIMIT, UsageError } from "./flags.ts";

/** The options that the flags set, with no defaults. */
export function samplingFlags(values: CommonValues): ChatOptions {
  return {
    maxTokens: values.n === NO_LIMIT ? undefined : values.n,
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

/**
 * The options that the flags set, on top of the sampling that the model's makers recommend. A reply has no limit unless `values.n` gives one.
 * `format` is undefined for raw text, and `think` is undefined for the model's own default.
 */
export function replyDefaults(
  files: ModelFiles,
  values: CommonValues,
  format: ChatFormat | undefined,
  think: Think | undefined,
): ChatOptions {
  const thinks = format?.canThink === true && (think !== "off" || format.alwaysThinks === true);
  const given = Object.entries(samplingFlags(values)).filter(([, value]) => value !== undefined);
  return { ...files.recommendedSampling(thinks), ...Object.fromEntries(given), think };
}

/** Returns undefined if the prompts are raw text, because of --raw or because the model has no chat format. */
export function formatOf(files: ModelFiles, { raw, system }: CommonValues): ChatFormat | undefined {
  const format = raw ? undefined : chatFormat(files);
  if (format || system === undefined) return format;
  throw new UsageError(`--system needs a chat format, and ${raw ? "this prompt is raw text" : "this model has none"}`);
}

export function checkThinking(format: ChatFormat | undefined, think: Think): Think {
  if (think !== "off" && !format?.canThink) throw new UsageError("this model cannot think, or this prompt is raw text");
  return think;
}

/** At these speeds thinking takes a long time, so it is off unless a flag asks for it. */
export function thinkOf(format: ChatFormat | undefined, values: CommonValues): Think {
  const hasLimit = values["think-tokens"] !== undefined;
  if (format?.alwaysThinks) return values.think ?? "off";
  if (hasLimit && values.think === "off") throw new UsageError("--think-tokens has no use while thinking is off");
  return checkThinking(format, values.think ?? (hasLimit ? "on" : "off"));
}
