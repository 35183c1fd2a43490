// Fits RVQ codebooks to a sample of a layer's expert weights: k-means, stage by stage, on what the stages before left.

import { Codebooks } from "../native/codebooks.ts";
import type { Compute } from "../native/compute.ts";
import { VECTOR_DIM } from "../native/matrix.ts";
import { Arena, type Block } from "../native/memory.ts";
import { assignCodes } from "../native/ops/encode.ts";
import { Tensor } from "../native/tensor.ts";
import { Random } from "../random.ts";
import { range } from "../units.ts";

const SAMPLE_VECTORS = 49152;
const ROUNDS = 10;

export class Trainer {
  private readonly arena = new Arena(4 * SAMPLE_VECTORS * (VECTOR_DIM + 1));
  private readonly block: Block = this.arena.allocate(4 * SAMPLE_VECTORS * VECTOR_DIM);
  private readonly values = this.block.floats();
  private readonly codes = this.arena.allocate(SAMPLE_VECTORS);
  private readonly book = new Codebooks(this.arena, [new Float32Array(0)]);
  private random = new Random(0);
  private count = 0;

  constructor(private readonly cpu: Compute) {}

  /** Starts a new sample. */
  reset(seed: number): void {
    this.random = new Random(seed);
    this.count = 0;
  }

  /** Adds vectors from one of `matrices` matrices, with each row scaled to unit RMS as the encoder will. */
  sample(matrix: Tensor, matrices: number): void {
    const perRow = matrix.cols / VECTOR_DIM;
    const wanted = Math.min(matrix.rows * perRow, Math.floor(SAMPLE_VECTORS / matrices));
    const step = (matrix.rows * perRow) / wanted;
    let scaled = { index: -1, row: matrix.row(0), factor: 0 };
    for (let i = 0; i < wanted; i++) {
      const vector = Math.floor(i * step) + Math.floor(this.random.next() * Math.floor(step));
      const index = Math.floor(vector / perRow);
      if (index !== scaled.index) scaled = { index, row: matrix.row(index), factor: inverseRms(matrix.row(index)) };
      for (let j = 0, at = (vector % perRow) * VECTOR_DIM; j < VECTOR_DIM; j++) {
        this.values[this.count * VECTOR_DIM + j] = scaled.row[at + j] * scaled.factor;
      }
      this.count++;
    }
  }

  /** Uses up the sample. The centroids are already rounded to f16, as they will be stored. */
  train(stages: number, entries: number): Float32Array[] {
    return range(stages).map(() => {
      const centroids = new Float32Array(entries * VECTOR_DIM);
      for (let c = 0; c < entries; c++) this.reseed(centroids, c);
      for (let round = 0; round < ROUNDS; round++) this.moveCentroids(centroids, this.assign(centroids));
      centroids.set(new Float16Array(centroids));
      const codes = this.assign(centroids);
      for (let i = 0; i < this.count * VECTOR_DIM; i++)
        this.values[i] -= centroids[codes[i >> 3] * VECTOR_DIM + (i & 7)];
      return centroids;
    });
  }

  private assign(centroids: Float32Array): Uint8Array {
    const codes = this.codes.slice(0, this.count);
    this.book.set([centroids]);
    assignCodes(
      this.cpu,
      codes,
      Tensor.over(this.block, this.count, VECTOR_DIM),
      this.book,
      centroids.length / VECTOR_DIM,
    );
    return codes.bytes;
  }

  private moveCentroids(centroids: Float32Array, codes: Uint8Array): void {
    const { values } = this;
    const sums = new Float64Array(centroids.length);
    const members = new Int32Array(centroids.length / VECTOR_DIM);
    for (let i = 0; i < codes.length; i++) {
      members[codes[i]]++;
      for (let j = 0; j < VECTOR_DIM; j++) sums[codes[i] * VECTOR_DIM + j] += values[i * VECTOR_DIM + j];
    }
    members.forEach((count, c) => {
      if (count === 0) this.reseed(centroids, c);
      else for (let at = c * VECTOR_DIM; at < (c + 1) * VECTOR_DIM; at++) centroids[at] = sums[at] / count;
    });
  }

  private reseed(centroids: Float32Array, c: number): void {
    const at = Math.floor(this.random.next() * this.count) * VECTOR_DIM;
    centroids.set(this.values.subarray(at, at + VECTOR_DIM), c * VECTOR_DIM);
  }
}

function inverseRms(row: Float32Array): number {
  let squares = 0;
  for (let i = 0; i < row.length; i++) squares += row[i] * row[i];
  return 1 / Math.sqrt(squares / row.length + 1e-30);
}
