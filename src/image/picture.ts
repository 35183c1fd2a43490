// An image as a model takes it: scaled down, laid on its background, and padded to whole tokens.

import { z } from "zod";

export interface Picture {
  /** The size of the original image after its EXIF rotation, which the prompt states. */
  width: number;
  height: number;
  /** RGB bytes, row by row, and how many pixels a row has. */
  pixels: Uint8Array;
  columns: number;
  /**
   * The stand-ins for token ids at the image's positions. They are negative, and come from a hash of the pixels, so the
   * prefix cache matches two prompts only if their images are the same.
   */
  keys: number[];
}

export const MAX_IMAGE_TOKENS = 65536;

export function pictureOf({ width, height, pixels, columns }: Omit<Picture, "keys">, tokens: number): Picture {
  const digest = new Bun.CryptoHasher("sha256").update(`${columns} ${tokens}`).update(pixels).digest("hex");
  const keyOf = (_: unknown, row: number): number =>
    -1 - Number.parseInt(Bun.SHA256.hash(`${digest} ${row}`, "hex").slice(0, 13), 16);
  return { width, height, pixels, columns, keys: Array.from({ length: tokens }, keyOf) };
}

export const packPicture = ({ pixels, keys, ...sizes }: Picture): object => ({
  ...sizes,
  tokens: keys.length,
  pixels: Buffer.from(pixels).toString("base64"),
});

const side = z.int().min(1);

/** Parses the output of `packPicture`. */
export const packedPicture = z
  .object({ width: side, height: side, columns: side, tokens: side.max(MAX_IMAGE_TOKENS), pixels: z.string() })
  .transform(({ pixels, tokens, ...sizes }) => pictureOf({ ...sizes, pixels: Buffer.from(pixels, "base64") }, tokens));
