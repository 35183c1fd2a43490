// The ways to multiply a matrix by some tokens. Each is two kernels: one prepares the activations, and one multiplies.
// formats.ts says which of them a format uses.

import { roundUp } from "../../util/units.ts";
import type { KernelName } from "../build/link.ts";

/** A method that first packs each matmul's activations (c/products/product.h). */
export interface PackedMethod {
  kind: "packed";
  pack: KernelName;
  multiply: KernelName;
  /** Bytes of one packed token, for a width in whole groups. */
  packedBytes(cols: number, lanes: number): number;
  /** The kernel is a matvec that streams weights, in tasks of any number of rows. Other methods take a block of rows. */
  streams?: boolean;
  /** The packed form interleaves tokens, so it needs room for a whole packing task's. */
  interleaves?: boolean;
}

/** A method that builds tables of each token's dot products with the codewords, and looks the codes up (c/products/rvq_tables.h). */
export interface LookupMethod {
  kind: "lookup";
  build: KernelName;
  multiply: KernelName;
  /** Bytes of the tables for one span of a token. */
  spanBytes(stages: number, lanes: number): number;
  /** The most tokens that share one reading of a matrix's codes. */
  tokens: number;
  /** Spans in a task that builds tables. */
  taskSpans: number;
  /** The fewest and the most blocks of rows in a task that looks up, unless threads would be left without one. */
  taskBlocks: [number, number];
}

export type Method = PackedMethod | LookupMethod;

/** Vectors whose tables are built together, as in c/products/rvq_tables.h. */
export const SPAN = 16;

const packed = (
  pack: KernelName,
  multiply: KernelName,
  packedBytes: PackedMethod["packedBytes"],
  traits?: Pick<PackedMethod, "streams" | "interleaves">,
): PackedMethod => ({ kind: "packed", pack, multiply, packedBytes, ...traits });

const wordBytes = (cols: number): number => 2 * cols + roundUp(4 * Math.ceil(cols / 512), 64);
const byteBytes = (cols: number): number => (cols / 64) * 72;

export const FLOAT_TILES = packed("pack_floats", "multiply_floats", (cols) => 4 * cols + 64);
export const WORD_TILES = packed("pack_words", "multiply_words", wordBytes);
const PANELS = packed("pack_panels", "multiply_panels", byteBytes, { interleaves: true });
const PAIRS = packed("pack_pairs", "multiply_pairs", byteBytes, { interleaves: true });

/** The method for Q4G with many tokens. */
export const Q4_TILES = process.arch === "arm64" ? PAIRS : PANELS;
/** The method for any other format with many tokens. */
export const INTEGER_TILES = process.arch === "arm64" ? PAIRS : WORD_TILES;
/**
 * The method for RVQ with many tokens. On x86-64 it is in bytes if the tier has VNNI, and otherwise in words. It is a
 * method of its own on arm64 too, since no other format can share its packed activations.
 */
export const RVQ_TILES =
  process.arch === "arm64" ? { ...PAIRS } : packed("pack_rvq_tiles", "multiply_rvq_tiles", wordBytes);

export const Q8_STREAM = packed("pack_words", "multiply_q8", wordBytes, { streams: true });
export const Q4_STREAM = packed("pack_q4", "multiply_q4", (cols, lanes) => cols + (cols * lanes) / 16, {
  streams: true,
});
export const MXFP4_STREAM = packed("pack_mxfp4", "multiply_mxfp4", (cols) => 2 * cols, { streams: true });

export const FLOAT_STREAM: PackedMethod = { ...FLOAT_TILES, multiply: "multiply_float_rows", streams: true };

/** The methods for GGUF's quantised types, with few tokens and with many. All those types share their packed activations. */
export const BLOCK_STREAM = packed("pack_blocks", "multiply_blocks", (cols) => 704 * Math.ceil(cols / 256), {
  streams: true,
});
export const BLOCK_PANELS = packed("pack_block_panels", "multiply_block_panels", (cols) => 1.5 * cols, {
  interleaves: true,
});

/** The portable tier's entries are floats. */
export const RVQ_LOOKUP: LookupMethod = {
  kind: "lookup",
  build: "rvq_tables",
  multiply: "rvq_lookup",
  spanBytes: (stages, lanes) => SPAN * stages * 256 * (lanes === 1 ? 4 : 1) + 1024,
  tokens: 1,
  taskSpans: 1,
  taskBlocks: [4, 4],
};

export const PAIRED_LOOKUP: LookupMethod = {
  kind: "lookup",
  build: "paired_tables",
  multiply: "paired_lookup",
  spanBytes: (stages) => SPAN * stages * 32 + 256,
  tokens: 32,
  taskSpans: 4,
  taskBlocks: [2, 16],
};

/** Without shuffles, one table of 256 floats is cheaper to read than two of 16, so only building it gains. */
export const PORTABLE_PAIRED_LOOKUP: LookupMethod = { ...RVQ_LOOKUP, build: "paired_tables" };
