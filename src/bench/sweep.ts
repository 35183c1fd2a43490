// Decoding speed as one setting changes.

import { ModelFiles } from "../index.ts";
import { formatBytes, range } from "../units.ts";
import { type BenchOptions, inspectForBench, openForBench } from "./benchmark.ts";
import { benchPrompt, type Measurement, measure, type Stretch, summarize, timeDecode, warmUp } from "./measure.ts";

export const SWEEPS = ["budget", "threads", "context"] as const;
export type Sweep = (typeof SWEEPS)[number];

export interface Point {
  /** Bytes, threads or positions. */
  value: number;
  label: string;
  decode: Measurement;
}

const DEFAULT_DEPTH = 8192;
const BUDGET_STEPS = [0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1];

/** The powers of `factor` from `first`, then `last`. */
function ladder(first: number, factor: number, last: number): number[] {
  const steps = Math.max(0, Math.ceil(Math.log(last / first) / Math.log(factor) - 1e-9));
  return [...range(steps).map((step) => first * factor ** step), last];
}

/** Goes up to the budget, thread count or context that the options give, or that the machine would. */
export async function sweep(location: string, kind: Sweep, options: BenchOptions): Promise<Point[]> {
  if (kind === "context") return sweepContext(location, options);
  const { minimum, floor, budget, threads } = inspectForBench(location, options).plan;
  const budgets = BUDGET_STEPS.map((share) => Math.round(floor + share * (budget - floor)));
  const values =
    kind === "threads" ? ladder(1, 2, threads) : [...new Set(budget < floor ? [minimum, budget] : budgets)];
  const points: Point[] = [];
  for (const value of values) {
    await using model = await openForBench(inspectForBench(location, { ...options, [kind]: value }), options);
    const { decode } = await measure(model, { ...options, onProgress: undefined });
    points.push({ value, label: kind === "budget" ? formatBytes(value) : String(value), decode });
    options.onProgress?.({ done: points.length, total: values.length });
  }
  return points;
}

/** One sequence grows through every depth, so no position is computed twice. */
async function sweepContext(location: string, options: BenchOptions): Promise<Point[]> {
  const { repeats, decode, context: deepest = DEFAULT_DEPTH } = options;
  const depths = ladder(Math.min(64, deepest), 4, deepest);
  const context = deepest + depths.length * repeats * (decode + 1) + 8;
  await using model = await openForBench(new ModelFiles(location, { ...options, context }), options);
  await using session = model.session();
  await warmUp(model, session, depths[0]);
  const points: Point[] = [];
  let tokens: number[] = [];
  for (const depth of depths) {
    tokens = tokens.concat(benchPrompt(model, Math.max(0, depth - tokens.length), points.length + 1));
    const start = tokens.length;
    await session.eval(tokens, {
      onProgress: ({ done, total }) => options.onProgress?.({ done: start - total + done, total: context }),
    });
    const stretches: Stretch[] = [];
    for (const repeat of range(repeats)) stretches.push(await timeDecode(session, tokens, decode, repeat));
    points.push({ value: start, label: String(start), decode: summarize(stretches) });
  }
  return points;
}
