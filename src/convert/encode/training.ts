// Adapts the Gaussian codebooks to a sample of one layer's weights.

import type { Compute } from "../../native/compute.ts";
import { VECTOR_DIM } from "../../native/formats/formats.ts";
import { Arena } from "../../native/memory.ts";
import { normalizeRows } from "../../native/ops/encode.ts";
import { Tensor } from "../../native/tensor.ts";
import { Random } from "../../util/random.ts";
import { clamp } from "../../util/units.ts";
import { Fitter } from "./fitting.ts";

/** Vectors in a round, and in the sample that the rounds take turns through. */
const WINDOW = 2 ** 16;
const MOST_SAMPLED = 8 * WINDOW;
/** Training encodes about this share of a layer's vectors. */
const SHARE = 0.05;
const MIN_ROUNDS = 4;
const MAX_ROUNDS = 48;
/** The vectors that a Gaussian codeword counts for, so that a tiny layer does not empty the books. */
const TRUST = 8;

/** `matrices` gives some of the layer's `total` matrices of one kind, each of which may be overwritten. */
export function trainBooks(
  cpu: Compute,
  start: Float32Array[],
  matrices: (() => Tensor)[],
  total: number,
  beam: number,
  seed: number,
): Float32Array[] {
  const first = matrices[0]();
  const each = (first.rows * first.cols) / VECTOR_DIM;
  const rounds = clamp(Math.round((SHARE * total * each) / WINDOW), MIN_ROUNDS, MAX_ROUNDS);
  const taken = Math.min(each, Math.ceil(Math.min(MOST_SAMPLED, rounds * WINDOW) / matrices.length));
  const count = taken * matrices.length;
  const windows = Math.max(1, Math.floor(count / WINDOW));
  const size = Math.floor(count / windows);
  using arena = new Arena();
  const block = arena.allocate(4 * VECTOR_DIM * count);
  const sample = block.floats();
  const random = new Random(seed);
  for (const [index, get] of matrices.entries()) {
    const matrix = index === 0 ? first : get();
    normalizeRows(cpu, matrix);
    const values = matrix.values();
    const step = each / taken;
    for (let i = 0, n = index * taken; i < taken; i++, n++) {
      const from = VECTOR_DIM * (Math.floor(i * step) + Math.floor(random.next() * Math.floor(step)));
      // An inside-out shuffle, so that every window sees all of the matrices.
      const to = VECTOR_DIM * Math.floor(random.next() * (n + 1));
      for (let j = 0; j < VECTOR_DIM; j++) {
        sample[n * VECTOR_DIM + j] = sample[to + j];
        sample[to + j] = values[from + j];
      }
    }
  }
  const vectors = Tensor.over(block, count, VECTOR_DIM);
  using fitter = new Fitter(cpu, start, TRUST);
  for (let round = 0; round < rounds; round++) fitter.round(vectors.view((round % windows) * size, size), beam);
  return fitter.result();
}
