// Matrices of random bytes in GGUF's quantised types. Any bytes are valid, but for the scales, which are kept moderate.

import { BLOCK_TYPES } from "../../src/native/formats/block-types.ts";
import { Matrix } from "../../src/native/formats/matrix.ts";

/** Where a block's f16 scales lie, if not at its start alone. */
const HALVES_AT = { Q4_1: [0, 2], Q5_1: [0, 2], Q2_K: [80, 82], Q3_K: [108], Q4_K: [0, 2], Q5_K: [0, 2], Q6_K: [208] };

/** The largest scale of each type whose levels are large, so that the weights of all types are about 0.05. */
const SCALES = {
  Q8_0: 1e-3,
  Q4_K: 3e-4,
  Q5_K: 1.5e-4,
  Q6_K: 7e-5,
  IQ4_NL: 1e-3,
  IQ4_XS: 7e-5,
  IQ3_S: 7e-4,
  IQ3_XXS: 7e-4,
};

export function randomBlockBytes(format, weights, random) {
  const { columns, bytes } = BLOCK_TYPES[format];
  const data = new Uint8Array((weights / columns) * bytes).map(() => random.next() * 256);
  const view = new DataView(data.buffer);
  for (let at = 0; at < data.length; at += bytes) {
    if (format === "MXFP4_BLOCKS") data[at] = 120 + random.next() * 4;
    else
      for (const half of HALVES_AT[format] ?? [0])
        view.setFloat16(at + half, (2 * random.next() - 1) * (SCALES[format] ?? 3e-3), true);
  }
  return data;
}

export function randomBlocks(arena, format, rows, cols, random) {
  const data = randomBlockBytes(format, rows * cols, random);
  const block = arena.allocate(data.length);
  block.bytes.set(data);
  return new Matrix(rows, cols).bind({ format }, block);
}

/** Whether a byte of a matrix belongs to one of its floating-point scales. */
export function isScaleByte(format, at) {
  const place = at % BLOCK_TYPES[format].bytes;
  return format === "MXFP4_BLOCKS" ? place === 0 : (HALVES_AT[format] ?? [0]).includes(place - (place % 2));
}
