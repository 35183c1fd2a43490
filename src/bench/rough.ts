// Rough forecasts of decode and prefill, from a model's sizes alone. They serve to compare formats and models.

import type { ModelOutline } from "../index.ts";
import {
  LONG_PROMPT,
  type MultiplyAdds,
  type PrefillReads,
  prefillBytes,
  prefillMultiplyAdds,
} from "../plan/prefill-work.ts";
import { sum } from "../util/units.ts";

/** The hit rate against the share of experts cached, from replaying a real Kimi-Linear routing trace. */
const HIT_RATES = [
  [0, 0],
  [0.015, 0.235],
  [0.03, 0.35],
  [0.06, 0.475],
  [0.12, 0.605],
  [0.24, 0.735],
  [0.48, 0.87],
  [1, 1],
];

export function expectedHitRate(cachedShare: number): number {
  const next = HIT_RATES.findIndex(([share]) => share > cachedShare);
  if (next < 0) return 1;
  const [[x0, y0], [x1, y1]] = [HIT_RATES[next - 1], HIT_RATES[next]];
  return y0 + ((y1 - y0) * (cachedShare - x0)) / (x1 - x0);
}

export const overlapped = (compute: number, disk: number, unhidden: number): number =>
  Math.max(compute, disk) + unhidden * Math.min(compute, disk);

/** What `roughDecode` takes a machine to have, in bytes per second. The memory rate is that which decoding reaches. */
export const ROUGH_MACHINE = { diskRate: 3.5e9, memoryRatePerThread: 8e9, mostMemoryRate: 50e9 };
const ROUGH_UNHIDDEN = 0.5;

export const cachedShareOf = ({ plan, info }: Pick<ModelOutline, "plan" | "info">): number =>
  (Math.max(0, plan.cache) * info.expertsPerToken) / (plan.workingSet * info.experts);

/** Tokens per second, from sizes alone. `streamed` is the bytes of the trunk that are read for each token. */
export function roughRate(
  sizes: Record<"trunk" | "workingSet" | "streamed" | "threads" | "cachedShare", number>,
): number {
  const { trunk, workingSet, streamed, threads, cachedShare } = sizes;
  const { diskRate, memoryRatePerThread, mostMemoryRate } = ROUGH_MACHINE;
  const read = (1 - expectedHitRate(cachedShare)) * workingSet + streamed;
  const compute = (trunk + workingSet) / Math.min(mostMemoryRate, threads * memoryRatePerThread);
  return 1 / overlapped(compute, read / diskRate, ROUGH_UNHIDDEN);
}

/** `roughRate` for a plan. */
export const roughDecode = (model: Pick<ModelOutline, "plan" | "info">): number =>
  roughRate({ ...model.plan, streamed: model.plan.streaming.bytes, cachedShare: cachedShareOf(model) });

/** Multiply-adds per second that one Zen 3 core with AVX2 reaches in a long prefill. */
const ROUGH_PREFILL_RATES: MultiplyAdds = { trunk: 85e9, experts: 55e9, attention: 40e9, recurrence: 16e9 };
/** No kernel is faster than this in f32, which `--exact` uses throughout. */
const ROUGH_FLOAT_RATE = 40e9;
/** What a position costs in each layer on the engine's own thread, which more cores do not shorten. */
const ROUGH_SERIAL_SECONDS = 22e-6;

export const KERNEL_KINDS = Object.keys(ROUGH_PREFILL_RATES) as (keyof MultiplyAdds)[];

/** A prompt's prefill. `multiplyAdds` is the mean for each token. */
export interface Prompt {
  tokens: number;
  layers: number;
  multiplyAdds: MultiplyAdds;
  reads: PrefillReads;
}

/** The long prompt, or as much of it as the plan's context holds. */
export function longPrompt({ plan, info, work }: Pick<ModelOutline, "plan" | "info" | "work">): Prompt {
  const tokens = Math.min(LONG_PROMPT, plan.maxContext);
  const routed = info.expertsPerToken / info.experts || 1;
  const uncached = Math.max(0, plan.workingSet / routed - Math.max(0, plan.cache));
  const reads = { batch: plan.batch, routed, uncached, streamed: plan.streaming.bytes };
  return { tokens, layers: info.layers, multiplyAdds: prefillMultiplyAdds(work, tokens), reads };
}

export function roughPromptSeconds(
  { tokens, layers, multiplyAdds, reads }: Prompt,
  threads: number,
  exact: boolean = false,
): number {
  const rate = (kind: keyof MultiplyAdds): number =>
    threads * Math.min(ROUGH_PREFILL_RATES[kind], exact ? ROUGH_FLOAT_RATE : Number.POSITIVE_INFINITY);
  const perToken = sum(KERNEL_KINDS.map((kind) => multiplyAdds[kind] / rate(kind))) + layers * ROUGH_SERIAL_SECONDS;
  return overlapped(tokens * perToken, prefillBytes(tokens, reads) / ROUGH_MACHINE.diskRate, ROUGH_UNHIDDEN);
}

/** `roughPromptSeconds` for a plan. */
export const roughPrefill = (model: Pick<ModelOutline, "plan" | "info" | "work">): number =>
  roughPromptSeconds(longPrompt(model), model.plan.threads, model.plan.exact);
