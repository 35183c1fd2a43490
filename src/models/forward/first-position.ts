// Models build up massive activations at a text's first position, which all later attention uses as an attention sink.
// Low-bit quantisation can lose them, and the text then turns to nonsense. The residual stream there depends on the
// first token alone, so a conversion that sees the loss stores the checkpoint's own values, and the pass puts them
// back.

import type { FirstPosition } from "../../container/manifest.ts";
import type { Chunk } from "./layer.ts";

/** The activations are lost if less than this share of them is left. */
const LEAST_KEPT = 0.5;

/** How much of `truth` is in `ours`: the length of its projection, as a share of the length of `truth`. */
export function shareKept(ours: Float32Array, truth: Float32Array): number {
  let along = 0;
  let squares = 0;
  for (let i = 0; i < Math.min(ours.length, truth.length); i++) {
    along += ours[i] * truth[i];
    squares += truth[i] ** 2;
  }
  return along / squares;
}

/** `truth` may go on past `ours`, with the stream's other columns. */
export const isLost = (ours: Float32Array, truth: Float32Array): boolean => !(shareKept(ours, truth) >= LEAST_KEPT);

export const encodeStream = (values: Float32Array): string => new Uint8Array(values.buffer).toBase64();
const decodeStream = (text: string): Float32Array => new Float32Array(Uint8Array.fromBase64(text).buffer);

/** Call it after a layer, with the container's entries for that layer. `tokens` has the token of each row of the batch. */
export function restoreFirstPositions(chunks: Chunk[], tokens: ArrayLike<number>, entries: FirstPosition[]): void {
  for (const { first, spans, x, crossLayerBuffer } of chunks) {
    for (const { row, position } of spans) {
      const own = entries.find((entry) => entry.token === tokens[first + row]);
      const entry = own ?? entries.find((entry) => entry.token === undefined);
      if (position > 0 || !entry) continue;
      const values = decodeStream(entry.stream);
      if (!own && !isLost(x.row(row), values)) continue;
      x.row(row).set(values.subarray(0, x.cols));
      crossLayerBuffer.row(row).set(values.subarray(x.cols));
    }
  }
}
