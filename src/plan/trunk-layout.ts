// How much memory the trunk takes, and which of its layers are read from disk for each pass when it does not all fit.

import { CODEBOOK_BYTES } from "../native/formats/codebooks.ts";
import { formatOf } from "../native/formats/formats.ts";
import { bufferBytes } from "../tensors/tensor-reader.ts";
import { range, sum } from "../util/units.ts";
import { isWidened, type ResolvedModel, type StoredWeight } from "./resolved-model.ts";

/** One layer is computed while the next is read. */
export const LAYER_BUFFERS = 2;

/** The layer that a weight can be streamed with. Vectors stay in memory, and so do routers, which run a layer early. */
export const streamingLayer = ({ weight }: StoredWeight): number | undefined =>
  weight.role === "matrix" ? weight.layer : undefined;

export function trunkBytes({ weights, banks }: ResolvedModel): number {
  const codebooks = sum(banks.flatMap(({ matrices }) => matrices.map(({ encoding }) => formatOf(encoding).stages)));
  const loaded = sum(weights.filter(({ resident }) => resident).map(({ entry }) => bufferBytes(entry)));
  const widened = sum(weights.filter(isWidened).map(({ weight }) => 4 * weight.matrix.cols));
  return loaded + widened + codebooks * CODEBOOK_BYTES;
}

/** A choice of layers to stream. All sizes are bytes. */
export interface Streaming {
  /** The streamed layers, in ascending order. */
  layers: number[];
  /** What is read for each pass. */
  bytes: number;
  /** The size of each layer buffer. */
  buffer: number;
  /** The memory that it frees. */
  saving: number;
}

/** The choices, from streaming nothing on, each saving more. Streamed layers are spread out, to keep the disk busy. */
export function streamingChoices({ weights, network }: ResolvedModel): Streaming[] {
  const sizes = new Float64Array(network.layers.length);
  for (const stored of weights) {
    const layer = streamingLayer(stored);
    if (layer !== undefined) sizes[layer] += bufferBytes(stored.entry);
  }
  // Multiples of the golden ratio are evenly spread, however many of them are taken.
  const place = (layer: number): number => ((layer + 1) * 0.618034) % 1;
  const order = range(sizes.length).sort((a, b) => place(a) - place(b));
  const choices: Streaming[] = [{ layers: [], bytes: 0, buffer: 0, saving: 0 }];
  let [bytes, buffer] = [0, 0];
  order.forEach((layer, index) => {
    bytes += sizes[layer];
    buffer = Math.max(buffer, sizes[layer]);
    const saving = bytes - LAYER_BUFFERS * buffer;
    if (saving > choices[choices.length - 1].saving) {
      choices.push({ layers: order.slice(0, index + 1).sort((a, b) => a - b), bytes, buffer, saving });
    }
  });
  return choices;
}
