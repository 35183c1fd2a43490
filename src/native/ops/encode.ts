// Conversions between floats and the stored formats, seeded noise, and the memory probe.

import { MIB } from "../../units.ts";
import type { Codebooks } from "../codebooks.ts";
import type { Compute } from "../compute.ts";
import { type Matrix, VECTOR_DIM } from "../matrix.ts";
import type { Block } from "../memory.ts";
import { expectShape, type Tensor, within } from "../tensor.ts";

const rowsPerTask = (w: Matrix): number => Math.ceil(32768 / w.cols);

/** out = W. Gives false if any value is infinite or NaN. */
export function dequantize(cpu: Compute, out: Tensor, w: Matrix): boolean {
  expectShape(out, w.rows, w.cols);
  const flag = cpu.workspace.bytes;
  flag[0] = 0;
  cpu.args.at().rows(out).matrix(w).int(rowsPerTask(w)).pointer(cpu.workspace);
  cpu.run("dequantize", Math.ceil(w.rows / rowsPerTask(w)));
  return flag[0] === 0;
}

/** Fills a Q8G, Q4G, Q3G or RVQ matrix from finite values. */
export function quantize(cpu: Compute, out: Matrix, x: Tensor): void {
  expectShape(x, out.rows, out.cols);
  const { encoding, data, bytes } = out.storage;
  const rvq = encoding.format === "RVQ";
  if (!rvq && !encoding.format.endsWith("G")) throw new TypeError(`cannot quantise to ${encoding.format}`);
  if (rvq) data.bytes.fill(0, 0, bytes.data);
  cpu.args.at().matrix(out).rows(x).int(rowsPerTask(out));
  cpu.run(rvq ? "encode_rvq" : "encode_groups", Math.ceil(out.rows / rowsPerTask(out)));
}

/** codes[i] = the index of the codeword nearest to row i, among the first `entries` of the first stage. */
export function assignCodes(cpu: Compute, codes: Block, vectors: Tensor, books: Codebooks, entries: number): void {
  const perTask = 1024;
  expectShape(vectors.reshape(VECTOR_DIM), codes.length, VECTOR_DIM);
  within(0, entries, 256, "entries");
  cpu.args.at().pointer(codes).pointer(vectors).pointer(books.block).int(codes.length).int(entries).int(perTask);
  cpu.run("assign_codes", Math.ceil(codes.length / perTask));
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
