// Conversions between floats and the stored formats, seeded noise, and the probes of memory and arithmetic.

import { MIB, roundUp } from "../../util/units.ts";
import type { Compute } from "../compute.ts";
import type { Codebooks } from "../formats/codebooks.ts";
import { VECTOR_DIM } from "../formats/formats.ts";
import type { Matrix } from "../formats/matrix.ts";
import type { Block } from "../memory.ts";
import { expectShape, type Tensor, within } from "../tensor.ts";
import { checkFeedback, type Feedback } from "./statistics.ts";

/** As in c/encode/feedback.c. */
const FED_ROWS = 16;

function writeFeedback({ args }: Compute, { cols }: Matrix, feedback: Feedback | undefined): void {
  if (feedback) checkFeedback(feedback, cols);
  const { factors, gains, importance } = feedback ?? {};
  args.pointer(factors).pointer(gains).pointer(importance);
  args.int(factors?.cols ?? 0);
}

const rowsPerTask = (w: Matrix): number => Math.ceil(32768 / w.cols);

/** out = W. Gives false if any value is infinite or NaN. */
export function dequantize(cpu: Compute, out: Tensor, w: Matrix): boolean {
  expectShape(out, w.rows, w.cols);
  const flag = cpu.workspace.bytes;
  cpu.finish();
  flag[0] = 0;
  cpu.args.at().rows(out).matrix(w).int(rowsPerTask(w)).pointer(cpu.workspace);
  cpu.run("dequantize", Math.ceil(w.rows / rowsPerTask(w)));
  cpu.finish();
  return flag[0] === 0;
}

/** Fills a Q8G, Q4G or Q3G matrix from finite values. */
export function quantize(cpu: Compute, out: Matrix, x: Tensor, feedback?: Feedback): void {
  expectShape(x, out.rows, out.cols);
  const { name, encoder } = out.storage.format;
  if (encoder !== "encode_groups") throw new TypeError(`cannot quantise to ${name}`);
  const rows = roundUp(rowsPerTask(out), FED_ROWS);
  cpu.args.at().matrix(out).rows(x).int(rows);
  writeFeedback(cpu, out, feedback);
  cpu.run(encoder, Math.ceil(out.rows / rows));
}

/** The settings of the beam search for RVQ codes. */
export interface Search {
  /** Codewords in each stage. */
  entries: number;
  /** Sums of codewords that are kept after each stage. 1 is greedy. */
  beam: number;
}

function checkSearch({ entries, beam }: Search): void {
  within(0, entries - 1, 255, "entries");
  within(0, beam - 1, 31, "beam");
}

/** Fills an RVQ matrix from finite values. */
export function encodeRvq(cpu: Compute, out: Matrix, x: Tensor, search: Search, feedback?: Feedback): void {
  expectShape(x, out.rows, out.cols);
  checkSearch(search);
  const { format, data, bytes } = out.storage;
  if (format.encoder !== "encode_rvq") throw new TypeError(`${format.name} is not RVQ`);
  data.bytes.fill(0, 0, bytes.data);
  // Each task prepares the codebooks, which a greedy search repays only over more rows.
  const rows = roundUp((search.beam === 1 ? 131072 : 32768) / out.cols, feedback ? FED_ROWS : 1);
  cpu.args.at().matrix(out).rows(x).int(rows).int(search.entries).int(search.beam);
  writeFeedback(cpu, out, feedback);
  cpu.run(format.encoder, Math.ceil(out.rows / rows));
}

/** Scales each row as `encodeRvq` does before it looks for codes. */
export function normalizeRows(cpu: Compute, x: Tensor): void {
  within(0, x.cols % VECTOR_DIM, 0, "columns");
  cpu.args.at().rows(x).int(x.cols);
  cpu.run("normalize_row", x.rows);
}

/** Eight bytes of `codes` for each of `vectors`, which come from normalised rows: a code for each stage, then zeros. */
export function assignCodes(cpu: Compute, codes: Block, vectors: Tensor, books: Codebooks, search: Search): void {
  const perTask = 2048;
  expectShape(vectors.reshape(VECTOR_DIM), codes.length / 8, VECTOR_DIM);
  checkSearch(search);
  cpu.args.at().pointer(codes).pointer(vectors).pointer(books.block).int(books.stages);
  cpu.args.int(search.entries).int(search.beam).int(vectors.rows).int(perTask);
  cpu.run("assign_codes", Math.ceil(vectors.rows / perTask));
}

/** Fills whole 8-byte words. Seeds are integers below 2^32. */
export function fillNoise(cpu: Compute, out: Block, seed: number): void {
  const words = Math.floor(out.length / 8);
  const perTask = 65536;
  cpu.args.at().pointer(out).int(words).int(perTask).int(seed);
  cpu.run("noise", Math.ceil(words / perTask));
}

/** Reads a block, a mebibyte to a task, in `streams` interleaved runs with a prefetch `ahead` bytes before each. */
export function scan(cpu: Compute, block: Block, streams: number, ahead: number): void {
  cpu.args
    .at()
    .pointer(block)
    .int(MIB / 4)
    .int(streams)
    .int(ahead);
  cpu.run("scan", Math.floor(block.length / MIB));
}

/** Each task does `count` multiply-adds in registers: in f32 if `floats`, and otherwise in the tier's fastest way. */
export function peakMultiplyAdds(cpu: Compute, tasks: number, count: number, floats: boolean): void {
  cpu.args.at().int(count).int(Number(floats));
  cpu.run("peak_multiply_adds", tasks);
}
