// Weights: a matrix in one of the stored formats, and how many bytes each format takes.

import { roundUp } from "../units.ts";
import type { Codebooks } from "./codebooks.ts";
import type { Block } from "./memory.ts";

/** The numbers are those of the container and of c/matrix.c. */
export const FORMAT_CODES = {
  F32: 0,
  F16: 1,
  Q8G: 2,
  Q4G: 3,
  RVQ: 4,
  Q3G: 7,
  BF16: 9,
  MXFP4: 10,
  FP8: 11,
  INT4: 12,
} as const;
export type Format = keyof typeof FORMAT_CODES;

export interface RvqEncoding {
  format: "RVQ";
  stages: number;
  indexBits: 6 | 8;
}
/** `group` is for FP8 and INT4, which have an f32 scale for every so many columns of a row: a multiple of 8. */
export type Encoding = { format: Exclude<Format, "RVQ">; group?: number } | RvqEncoding;

export const GROUP = 128;
export const MX_GROUP = 32;
export const VECTOR_DIM = 8;
export const CODE_BLOCK = 64;
/** The widest row that the kernels' scratch and workspace are sized for. */
export const MAX_COLS = 131072;
/** Kernels may read this far past the end of RVQ codes. */
const CODE_OVERREAD = 16;

export interface MatrixBytes {
  /** A row's data, or for RVQ one vector's indices. */
  row: number;
  data: number;
  scales: number;
}

export function matrixBytes(encoding: Encoding, rows: number, cols: number): MatrixBytes {
  const groups = Math.ceil(cols / GROUP);
  const byRow = (row: number, scales: number): MatrixBytes => ({ row, data: rows * row, scales: rows * scales });
  switch (encoding.format) {
    case "F32":
      return byRow(4 * cols, 0);
    case "F16":
    case "BF16":
      return byRow(2 * cols, 0);
    case "Q8G":
      return byRow(128 * groups, 2 * groups);
    case "Q4G":
      return byRow(64 * groups, 2 * groups);
    case "Q3G":
      return byRow(48 * groups + 1, 2 * groups);
    case "MXFP4":
      return byRow(cols / 2, cols / MX_GROUP);
    case "FP8":
    case "INT4":
      return byRow(encoding.format === "FP8" ? cols : cols / 2, 4 * Math.ceil(cols / (encoding.group ?? GROUP)));
    case "RVQ": {
      const row = (encoding.stages * encoding.indexBits) / 8;
      return { row, data: roundUp(rows, CODE_BLOCK) * (cols / VECTOR_DIM) * row, scales: 2 * rows };
    }
  }
}

/** The number that a matrix's width must be a multiple of. */
export function columnMultiple({ format }: Encoding): number {
  return format === "RVQ" || format === "INT4" ? VECTOR_DIM : format === "MXFP4" ? MX_GROUP : 1;
}

export interface Storage {
  encoding: Encoding;
  bytes: MatrixBytes;
  data: Block;
  scales: Block | undefined;
  books: Codebooks | undefined;
}

/** A model declares its matrices by shape, and the loader binds each to its bytes. */
export class Matrix {
  private bound: Storage | undefined;

  constructor(
    readonly rows: number,
    readonly cols: number,
  ) {}

  bind(encoding: Encoding, data: Block, scales?: Block, books?: Codebooks): this {
    const bytes = matrixBytes(encoding, this.rows, this.cols);
    const rvq = encoding.format === "RVQ";
    const fits =
      this.cols % columnMultiple(encoding) === 0 &&
      data.length >= bytes.data + (rvq ? CODE_OVERREAD : 0) &&
      (scales?.length ?? 0) >= bytes.scales &&
      (!rvq || books?.stages === encoding.stages);
    if (!fits) throw new RangeError(`these bytes do not hold a ${encoding.format} matrix of ${this.rows}x${this.cols}`);
    this.bound = { encoding, bytes, data, scales, books };
    return this;
  }

  get storage(): Storage {
    if (!this.bound) throw new Error("a matrix was used before it was loaded");
    return this.bound;
  }

  /** The values of an F32 matrix. */
  get floats(): Block {
    const { encoding, data } = this.storage;
    if (encoding.format !== "F32") throw new TypeError(`expected F32 weights, got ${encoding.format}`);
    return data;
  }
}
