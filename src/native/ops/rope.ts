// Rotary position embeddings (c/layers/rowwise.c).

import { roundUp } from "../../util/units.ts";
import type { Dispatcher } from "../pool/dispatcher.ts";
import { expectShape, type Tensor, tensorIn, within } from "../tensor.ts";
import { eachRow } from "./rowwise.ts";

export interface RopeFrequencies {
  frequencies: Float32Array;
  /** A factor on the cosines and sines. */
  amplitude: number;
}

/** Consecutive rows of a tensor that hold consecutive positions of one sequence. */
export interface PositionRun {
  row: number;
  tokens: number;
  /** The position of the first row. */
  position: number;
}

export interface RopeLayout {
  /** The width of a head, and the column in it at which the rotated values start. */
  width: number;
  from: number;
  /** Neighbouring values form a pair. Otherwise the first half pairs with the second, as in GPT-NeoX. */
  isInterleaved: boolean;
}

/** Angles are rounded to f32, as they were in training. Each layer asks for the same angles, so the last ones are cached. */
export function ropeAngles(
  this: Dispatcher,
  rope: RopeFrequencies,
  runs: readonly PositionRun[],
  step: number,
): Tensor {
  const cache = this.ropeCache;
  const key = [rope, runs, step];
  if (cache.angles && key.every((part, i) => part === cache.key[i])) return cache.angles;
  const { frequencies, amplitude } = rope;
  const [half, last] = [frequencies.length, runs[runs.length - 1]];
  cache.key = key;
  cache.angles = tensorIn(cache.memory, last.row + last.tokens, 2 * half);
  for (const { row, tokens, position } of runs) {
    for (let t = 0; t < tokens; t++) {
      const values = cache.angles.row(row + t);
      for (let i = 0; i < half; i++) {
        const angle = Math.fround((position + t) * step * frequencies[i]);
        values[i] = amplitude * Math.cos(angle);
        values[half + i] = amplitude * Math.sin(angle);
      }
    }
  }
  return cache.angles;
}

export function rotate(this: Dispatcher, x: Tensor, angles: Tensor, { width, from, isInterleaved }: RopeLayout): void {
  expectShape(x, angles.rows, roundUp(x.cols, width));
  within(from, roundUp(angles.cols, 2), width, "columns");
  const part = from === 0 ? x : x.columns(from, x.cols - from);
  eachRow(this, isInterleaved ? "rotate_pairs" : "rotate", part, part, angles, angles.cols, width);
}
