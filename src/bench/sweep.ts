// Decoding speed as one setting changes.

import { budgetError, ModelFiles } from "../index.ts";
import { formatBytes, range } from "../units.ts";
import { type BenchOptions, inspectForBench, openForBench } from "./benchmark.ts";
import {
  benchPrompt,
  type Measurement,
  measure,
  type Stretch,
  summarize,
  timeDecode,
  warmUp,
  withStreamedTrunk,
} from "./measure.ts";

export const SWEEPS = ["budget", "threads", "context"] as const;
export type Sweep = (typeof SWEEPS)[number];

export interface Point {
  /** Bytes, threads or positions. */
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
