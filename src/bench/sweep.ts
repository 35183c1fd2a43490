// Decoding speed as one setting changes.

import { ModelFiles } from "../index.ts";
import { budgetError } from "../plan/memory-plan.ts";
import { formatBytes, range, roundUp } from "../util/units.ts";
import { type BenchOptions, inspectForBench, openForBench } from "./benchmark.ts";
import {
  benchPrompt,
  contextFor,
  type Measurement,
  measure,
  type Stretch,
  summarize,
  timeDecode,
  timeTogether,
  warmUp,
  withStreamedTrunk,
} from "./measure.ts";

export const SWEEPS = ["budget", "threads", "context", "parallel"] as const;
export type Sweep = (typeof SWEEPS)[number];

export interface Point {
  /** Bytes, threads, positions or sequences. */
  value: number;
  label: string;
  decode: Measurement;
}

const DEFAULT_DEPTH = 8192;
const DEPTH_SLACK = 1.15;
const BUDGET_STEPS = [0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1];

/** The powers of `factor` from `first`, then `last`. */
function ladder(first: number, factor: number, last: number): number[] {
  const steps = Math.max(0, Math.ceil(Math.log(last / first) / Math.log(factor) - 1e-9));
  return [...range(steps).map((step) => first * factor ** step), last];
}

/** Goes up to the budget, thread count or context that the options give, or that the machine would. */
export async function sweep(location: string, kind: Sweep, options: BenchOptions): Promise<Point[]> {
  if (kind === "context") return sweepContext(location, options);
  if (kind === "parallel") return sweepParallel(location, options);
  const { plan } = inspectForBench(location, options);
  const { minimum, floor, budget, threads } = plan;
  if (budget < minimum) throw budgetError(plan);
  const budgets = BUDGET_STEPS.map((share) => Math.round(floor + share * (budget - floor)));
  const values =
    kind === "threads" ? ladder(1, 2, threads) : [...new Set(budget < floor ? [minimum, budget] : budgets)];
  const points: Point[] = [];
  for (const value of values) {
    await using model = await openForBench(inspectForBench(location, { ...options, [kind]: value }), options);
    const { decode } = await measure(model, { ...options, onProgress: undefined });
    points.push({
      value,
      label: kind === "budget" ? formatBytes(value) : String(value),
      decode: withStreamedTrunk(decode, model.plan),
    });
    options.onProgress?.({ done: points.length, total: values.length });
  }
  return points;
}

/** A sequence cannot go back, so repeats go on from the last until it is too far past the depth, and then start afresh. */
async function sweepContext(location: string, options: BenchOptions): Promise<Point[]> {
  const { repeats, decode, context: deepest = DEFAULT_DEPTH } = options;
  const context = Math.ceil(DEPTH_SLACK * deepest) + decode + 8;
  await using model = await openForBench(new ModelFiles(location, { ...options, context }), options);
  await using session = model.session();
  await warmUp(model, session, Math.min(64, deepest));
  const points: Point[] = [];
  let tokens: number[] = [];
  for (const depth of ladder(Math.min(64, deepest), 4, deepest)) {
    const stretches: Stretch[] = [];
    for (const repeat of range(repeats)) {
      if (tokens.length > DEPTH_SLACK * depth) tokens = [];
      const start = tokens.length;
      tokens = tokens.concat(benchPrompt(model, Math.max(0, depth - start), depth + repeat));
      await session.eval(tokens, {
        onProgress: ({ done }) => options.onProgress?.({ done: start + done, total: context }),
      });
      stretches.push(await timeDecode(session, tokens, decode, repeat));
    }
    points.push({ value: depth, label: String(depth), decode: withStreamedTrunk(summarize(stretches), model.plan) });
  }
  return points;
}

/** The rate is that of all the sequences together. Those that the budget has no room for are left out. */
async function sweepParallel(location: string, options: BenchOptions): Promise<Point[]> {
  const { repeats, decode, prefill, parallel = 32 } = options;
  await using model = await openForBench(inspectForBench(location, options), options);
  const { plan } = model;
  const state = plan.state - plan.attentionCache * Math.max(0, 1 - roundUp(contextFor(options), 256) / plan.context);
  const counts = ladder(1, 4, Math.max(1, Math.min(parallel, Math.floor((plan.pool - plan.minimumCache) / state))));
  const first = model.session();
  await warmUp(model, first, prefill);
  await first.close();
  const stretches = counts.map((): Stretch[] => []);
  for (const repeat of range(repeats)) {
    for (const [at, count] of counts.entries()) {
      const prompts = range(count).map((sequence) =>
        benchPrompt(model, prefill, 1 + sequence + parallel * (at + counts.length * repeat)),
      );
      stretches[at].push(await timeTogether(model, prompts, decode));
      options.onProgress?.({ done: repeat + (at + 1) / counts.length, total: repeats });
    }
  }
  return counts.map((count, at) => ({
    value: count,
    label: String(count),
    decode: withStreamedTrunk(summarize(stretches[at]), plan, count),
  }));
}
