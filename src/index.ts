// The library. The commands run models through this and nothing else.

export { chatFormat } from "./chat/detect.ts";
export type { ChatFormat, Message } from "./chat/format.ts";
export type { ExpertChoice, TrunkChoice } from "./convert/blueprint.ts";
export { type ConvertOptions, convert, EXPERT_CHOICES, TRUNK_CHOICES } from "./convert/convert.ts";
export { type ModelOutline, outlineAny, outlineOf } from "./convert/outline.ts";
export { SYNTH_MODELS, type SynthOptions, synth } from "./convert/synth.ts";
export type { CallOptions } from "./engine/client.ts";
export type { Statistics } from "./engine/engine.ts";
export type { ModelInfo } from "./engine/info.ts";
export { type LoadOptions, Model, ModelFiles, type OpenOptions } from "./engine/model.ts";
export { budgetError, type MemoryPlan, type PlanOptions, streamingCost } from "./engine/plan.ts";
export type { SamplingOptions } from "./engine/sampler.ts";
export type { Progress } from "./engine/service.ts";
export { checkPrompt, type FinishReason, type GenerateOptions, type Session, type Token } from "./engine/session.ts";
export { type ErrorCode, WasteError } from "./errors.ts";
export type { Phase } from "./native/clock.ts";
export { usableTiers } from "./native/kernels.ts";
export { openTokenizer } from "./tokenizer/load.ts";
export type { Tokenizer } from "./tokenizer/tokenizer.ts";
export { type BuildInfo, buildInfo, VERSION } from "./version.ts";
