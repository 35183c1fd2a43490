// Hyper-connections (c/layers/hyper.c). A position's first stream is in `first`. `rest` has the others, and then the
// weights with which the current sublayer's output is added to them all.

import type { Matrix } from "../formats/matrix.ts";
import type { Args } from "../pool/args.ts";
import type { Dispatcher } from "../pool/dispatcher.ts";
import { expectShape, type Tensor, within } from "../tensor.ts";

/** As in the kernels. */
export const MAX_STREAMS = 8;
const ROWS_PER_TASK = 8;
const COLS_PER_TASK = 2048;

export interface Streams {
  streams: number;
  /** The iterations of Sinkhorn normalisation. */
  rounds: number;
  normEps: number;
  eps: number;
}

export type StreamWeights = Record<"projection" | "base" | "scales", Matrix>;

export const restWidth = (streams: number, hidden: number): number => (streams - 1) * hidden + streams;

function writeStreams(cpu: Dispatcher, out: Tensor, first: Tensor, rest: Tensor, streams: number): Args {
  within(0, streams, MAX_STREAMS, "streams");
  expectShape(first, out.rows, out.cols);
  expectShape(rest, out.rows, restWidth(streams, out.cols));
  const args = cpu.args.at().rows(out).rows(first).rows(rest);
  return args.int(streams).int(out.cols).int(ROWS_PER_TASK).int(COLS_PER_TASK).int(out.rows);
}

export function mixStreams(
  this: Dispatcher,
  out: Tensor,
  first: Tensor,
  rest: Tensor,
  w: StreamWeights,
  s: Streams,
): void {
  const outputs = w.base.cols;
  const collapsesOnly = outputs === s.streams;
  expectShape(w.base, 1, collapsesOnly ? s.streams : (2 + s.streams) * s.streams);
  expectShape(w.scales, 1, collapsesOnly ? 1 : 3);
  expectShape(w.projection, 1, outputs * s.streams * out.cols);
  within(0, 4 * out.rows * (outputs + 1), this.workspace.length, "bytes of the workspace");
  const args = writeStreams(this, out, first, rest, s.streams);
  args.pointer(w.projection.floats).pointer(w.base.floats).pointer(w.scales.floats).pointer(this.workspace);
  args.int(outputs).int(s.rounds).real(s.normEps).real(s.eps);
  this.run("weigh_streams", Math.ceil(out.rows / ROWS_PER_TASK) * (outputs + 1));
  this.run("mix_streams", out.rows * Math.ceil(out.cols / COLS_PER_TASK));
}

export function addToStreams(this: Dispatcher, first: Tensor, rest: Tensor, output: Tensor, streams: number): void {
  writeStreams(this, output, first, rest, streams);
  this.run("add_to_streams", output.rows * streams);
}
