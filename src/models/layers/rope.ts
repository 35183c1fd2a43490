// Rotary position embeddings: the angles for a run of positions.

import type { Tensor } from "../../native/tensor.ts";
import type { Span } from "../network.ts";

export class Rope {
  private readonly frequencies: Float32Array;

  constructor(dim: number, theta: number) {
    this.frequencies = new Float32Array(dim / 2).map((_, i) => 1 / Math.fround(theta ** Math.fround((2 * i) / dim)));
  }

  /** Each row becomes its position's cosines, then sines. Angles are rounded to f32, as they were in training. */
  fill(angles: Tensor, spans: readonly Span[]): void {
    const half = this.frequencies.length;
    for (const { row, tokens, position } of spans) {
      for (let t = 0; t < tokens; t++) {
        for (let i = 0; i < half; i++) {
          const angle = Math.fround((position + t) * this.frequencies[i]);
          angles.set(row + t, i, Math.cos(angle));
          angles.set(row + t, half + i, Math.sin(angle));
        }
      }
    }
  }
}
