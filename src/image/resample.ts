// Pillow's antialiased bicubic filter on RGBA bytes, to the last bit. Rows are resampled horizontally as they arrive, so the source is
// never held whole.

import type { Size } from "./settings.ts";

const BITS = 22;

interface Taps {
  first: number;
  weights: Int32Array;
}

const cubic = (t: number): number =>
  t < 1 ? (1.5 * t - 2.5) * t * t + 1 : t < 2 ? (((t - 5) * t + 8) * t - 4) * -0.5 : 0;

function tapsFor(from: number, to: number): Taps[] {
  const ratio = from / to;
  const spread = Math.max(ratio, 1);
  return Array.from({ length: to }, (_, index) => {
    const centre = (index + 0.5) * ratio;
    const first = Math.max(0, Math.trunc(centre - 2 * spread + 0.5));
    const length = Math.min(from, Math.trunc(centre + 2 * spread + 0.5)) - first;
    const shares = Array.from({ length }, (_, at) => cubic(Math.abs(first + at + 0.5 - centre) / spread));
    const total = shares.reduce((sum, share) => sum + share, 0);
    return {
      first,
      weights: Int32Array.from(shares, (share) => (share / total) * 2 ** BITS + (share < 0 ? -0.5 : 0.5)),
    };
  });
}

/** One pixel of `out`, from pixels of `source` that lie `step` bytes apart. */
function blend(
  out: Uint8ClampedArray,
  at: number,
  source: Uint8Array | Uint8ClampedArray,
  start: number,
  step: number,
  weights: Int32Array,
): void {
  let [red, green, blue, alpha] = [1 << (BITS - 1), 1 << (BITS - 1), 1 << (BITS - 1), 1 << (BITS - 1)];
  for (let tap = 0, from = start; tap < weights.length; tap++, from += step) {
    const weight = weights[tap];
    red += weight * source[from];
    green += weight * source[from + 1];
    blue += weight * source[from + 2];
    alpha += weight * source[from + 3];
  }
  out[at] = red >> BITS;
  out[at + 1] = green >> BITS;
  out[at + 2] = blue >> BITS;
  out[at + 3] = alpha >> BITS;
}

export class Resampler {
  private readonly across: Taps[];
  private readonly narrow: Uint8ClampedArray;
  private readonly changes: boolean;
  private rows = 0;

  constructor(
    private readonly from: Size,
    private readonly to: Size,
  ) {
    this.changes = from.width !== to.width || from.height !== to.height;
    this.across = from.width === to.width ? [] : tapsFor(from.width, to.width);
    this.narrow = new Uint8ClampedArray(4 * to.width * from.height);
  }

  /** It may overwrite the row. Colours are weighted by their alpha, so that what is transparent does not bleed. */
  add(row: Uint8Array): void {
    for (let at = 0; this.changes && at < row.length; at += 4) {
      for (let channel = at; row[at + 3] < 255 && channel < at + 3; channel++) {
        const product = row[channel] * row[at + 3] + 128;
        row[channel] = (product + (product >> 8)) >> 8;
      }
    }
    const start = 4 * this.to.width * this.rows++;
    if (this.across.length === 0) this.narrow.set(row, start);
    for (const [x, { first, weights }] of this.across.entries())
      blend(this.narrow, start + 4 * x, row, 4 * first, 4, weights);
  }

  finish(): Uint8ClampedArray {
    const { from, to, narrow } = this;
    const stride = 4 * to.width;
    const out = from.height === to.height ? narrow : new Uint8ClampedArray(stride * to.height);
    for (const [y, { first, weights }] of out === narrow ? [] : tapsFor(from.height, to.height).entries())
      for (let x = 0; x < stride; x += 4) blend(out, y * stride + x, narrow, first * stride + x, stride, weights);
    for (let at = 0; this.changes && at < out.length; at += 4)
      for (let channel = at; out[at + 3] % 255 > 0 && channel < at + 3; channel++)
        out[channel] = Math.floor((255 * out[channel]) / out[at + 3]);
    return out;
  }
}
