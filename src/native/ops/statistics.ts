// Sums and products over samples of activations (c/encode/statistics.c), and error feedback (c/encode/feedback.c).
// They read and write the workspace from TypeScript, so they need synchronous launches.

import { range, roundUp } from "../../util/units.ts";
import type { Compute } from "../compute.ts";
import { GROUP } from "../formats/formats.ts";
import { expectShape, type Tensor, within } from "../tensor.ts";

/** Every rank is a multiple of this. */
export const RANK_STEP = 32;
/** The largest rank whose square fits a thread's scratch. */
const MAX_RANK = 384;
/** As in c/encode/statistics.c. */
const NARROW_ROWS = 16;

const rowsPerTask = (x: Tensor): number => Math.ceil(32768 / x.cols);

/** out[r] = x[picks[r]] * factors[r] */
export function scaleRows(cpu: Compute, out: Tensor, x: Tensor, factors: ArrayLike<number>, picks?: number[]): void {
  expectShape(out, picks?.length ?? x.rows, x.cols);
  expectShape(out, factors.length, x.cols);
  for (const row of picks ?? []) within(row, 1, x.rows, "rows");
  const [rows, numbers] = [0, 1].map((index) => cpu.workspace.slice(4 * index * out.rows, 4 * out.rows));
  rows.ints().set(picks ?? range(out.rows));
  numbers.floats().set(factors);
  cpu.args.at().rows(out).rows(x).pointer(rows).pointer(numbers).int(out.rows).int(out.cols).int(rowsPerTask(out));
  cpu.run("scale_rows", Math.ceil(out.rows / rowsPerTask(out)));
}

/** The sum of the squares in each row of x, or in each column. */
export function sumSquares(cpu: Compute, x: Tensor, each: "row" | "column"): Float32Array {
  const [count, perTask] = each === "row" ? [x.rows, rowsPerTask(x)] : [x.cols, 256];
  const out = cpu.workspace.slice(0, 4 * count);
  cpu.args.at().pointer(out).rows(x).int(x.rows).int(x.cols).int(perTask);
  cpu.run(`${each}_squares`, Math.ceil(count / perTask));
  return out.floats().slice();
}

/** out = A B, or A^T B. The width of B is a rank. */
export function multiplyNarrow(cpu: Compute, out: Tensor, a: Tensor, b: Tensor, transposed: boolean = false): void {
  within(0, b.cols, MAX_RANK, "columns");
  expectShape(out, transposed ? a.cols : a.rows, roundUp(b.cols, RANK_STEP));
  expectShape(b, transposed ? a.rows : a.cols, out.cols);
  const [down, along] = transposed ? [1, a.stride] : [a.stride, 1];
  cpu.args.at().rows(out).rows(b).pointer(a).int(down).int(along).int(out.rows).int(b.rows).int(b.cols);
  cpu.run("multiply_narrow", Math.ceil(out.rows / NARROW_ROWS));
}

/** `Feedback` in c/encode/feedback.c. */
export interface Feedback {
  factors: Tensor;
  gains: Tensor;
  importance: Tensor;
}

export function checkFeedback({ factors, gains, importance }: Feedback, cols: number): void {
  within(0, factors.cols, MAX_RANK, "columns");
  for (const tensor of [factors, gains]) expectShape(tensor, roundUp(cols, GROUP), roundUp(factors.stride, RANK_STEP));
  expectShape(importance, 1, factors.rows);
}

/** Fills in the gains, for a matrix of this width. */
export function findGains(cpu: Compute, feedback: Feedback, cols: number): void {
  const { factors, gains, importance } = feedback;
  checkFeedback(feedback, cols);
  gains.view(cols, gains.rows - cols).zero();
  cpu.args.at().pointer(gains).pointer(factors).pointer(importance).int(cols).int(factors.cols);
  cpu.run("feedback_gains", 1);
}
