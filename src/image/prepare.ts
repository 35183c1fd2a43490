// Moonshot's preprocessing: scale down, lay on a chessboard or on white, and pad with black.

import { roundUp } from "../util/units.ts";
import { decodeRows } from "./decode.ts";
import { type Picture, pictureOf } from "./picture.ts";
import { Resampler } from "./resample.ts";
import { type ImageSettings, MERGE, type Size, tokensFor } from "./settings.ts";

export interface Preparation {
  bytes: Uint8Array;
  name: string;
  source: Size;
  target: Size;
  settings: ImageSettings;
}

/** Makes a row opaque. On a chessboard the arithmetic is f32, as in the official code, and on white it is Pillow's. */
function fillBackground(
  row: Uint8Array | Uint8ClampedArray,
  y: number,
  { transparent_bg_config: board }: ImageSettings,
): void {
  const { fround } = Math;
  const square = board.chessboard_square_size;
  for (let at = 0; at < row.length; at += 4) {
    if (row[at + 3] === 255) continue;
    const isWhite =
      ((Math.floor(at / 4 / square) + Math.floor(y / square)) % 2 === 0) === board.chessboard_square_on_top_left;
    const alpha = fround(row[at + 3] / 255);
    const behind = fround(fround(1 - alpha) * (isWhite ? board.chessboard_white_value : board.chessboard_gray_value));
    for (let channel = at; channel < at + 3; channel++)
      row[channel] =
        board.pattern === "white"
          ? 255 - Math.round(((255 - row[channel]) * row[at + 3]) / 255)
          : Math.trunc(fround(fround(alpha * row[channel]) + behind));
    row[at + 3] = 255;
  }
}

export async function preparePicture({ bytes, name, source, target, settings }: Preparation): Promise<Picture> {
  const resampler = new Resampler(source, target);
  let y = 0;
  for await (const row of decodeRows(bytes, name, source)) {
    if (settings.transparent_bg_fill_stage === "before_resize") fillBackground(row, y++, settings);
    resampler.add(row);
  }
  const scaled = resampler.finish();
  const [columns, rows] = [target.width, target.height].map((length) => roundUp(length, MERGE * settings.patch_size));
  const pixels = new Uint8Array(3 * columns * rows);
  for (y = 0; y < target.height; y++) {
    const row = scaled.subarray(4 * target.width * y, 4 * target.width * (y + 1));
    fillBackground(row, y, settings);
    for (let x = 0; x < target.width; x++)
      for (let channel = 0; channel < 3; channel++) pixels[3 * (y * columns + x) + channel] = row[4 * x + channel];
  }
  return pictureOf({ ...source, pixels, columns }, tokensFor(target, settings.patch_size));
}

/** One patch's normalised values, as [channel][row][column]. */
export function fillPatch(
  out: Float32Array,
  { pixels, columns }: Picture,
  x: number,
  y: number,
  settings: ImageSettings,
): void {
  const { patch_size: side, image_mean: mean, image_std: spread } = settings;
  for (let channel = 0, at = 0; channel < 3; channel++)
    for (let row = y * side; row < (y + 1) * side; row++)
      for (let column = x * side; column < (x + 1) * side; column++)
        out[at++] = (pixels[3 * (row * columns + column) + channel] / 255 - mean[channel]) / spread[channel];
}
