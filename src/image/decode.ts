// Decodes an image file to rows of RGBA. Bun does the decoding, but gives pixels only as a PNG, which is read here a row at
// a time: a PNG library would hold two more copies of the image.

import zlib from "node:zlib";
import { errno, reasonOf, WasteError } from "../util/errors.ts";
import { imageFormatOf, isWhole, orientationOf, pngChunks, stillOf } from "./formats.ts";
import type { Size } from "./settings.ts";

export const MAX_PIXELS = 2 ** 27;
/** The measured peak memory of decoding. */
export const BYTES_PER_PIXEL = 14;

/** For each EXIF orientation: the degrees to turn clockwise, and whether to mirror after that. */
const TURNS: Record<number, [number, boolean]> = {
  2: [0, true],
  3: [180, false],
  4: [180, true],
  5: [90, true],
  6: [90, false],
  7: [270, true],
  8: [270, false],
};

async function withImage<T>(
  given: Uint8Array,
  name: string,
  use: (image: Bun.Image, turn: [number, boolean]) => Promise<T>,
): Promise<T> {
  const bytes = Buffer.from(given.buffer, given.byteOffset, given.length);
  const format = imageFormatOf(bytes);
  if (!format) throw new WasteError("argument", `${name} is not an image: waste reads PNG, JPEG, WebP and GIF`);
  if (!isWhole(bytes, format)) throw new WasteError("argument", `${name} is a ${format} image that is cut short`);
  try {
    return await use(
      new Bun.Image(stillOf(bytes, format), { maxPixels: MAX_PIXELS }),
      TURNS[orientationOf(bytes, format)] ?? [0, false],
    );
  } catch (error) {
    if (errno(error) === "ERR_IMAGE_TOO_MANY_PIXELS")
      throw new WasteError("argument", `${name} has over ${MAX_PIXELS} pixels: scale it down first`);
    if (errno(error) === "ERR_IMAGE_FORMAT_UNSUPPORTED" || errno(error) === "ERR_IMAGE_UNKNOWN_FORMAT")
      throw new WasteError(
        "unsupported",
        `${name} is ${format}, which cannot be decoded on this system: save it as PNG or JPEG`,
      );
    throw new WasteError("argument", `${name} is a damaged ${format} image (${reasonOf(error)})`);
  }
}

/** Reads the size from the header, and applies the EXIF orientation. `name` is for errors. */
export function imageSize(bytes: Uint8Array, name: string = "the image"): Promise<Size> {
  return withImage(bytes, name, async (image, [degrees]) => {
    const { width, height } = await image.metadata();
    return degrees % 180 ? { width: height, height: width } : { width, height };
  });
}

/** Yields the same buffer for every row. The caller may overwrite it. */
export async function* decodeRows(
  bytes: Uint8Array,
  name: string,
  { width, height }: Size,
): AsyncGenerator<Uint8Array> {
  const png = await withImage(bytes, name, (image, [degrees, mirrors]) => {
    const turned = degrees ? image.rotate(degrees) : image;
    return (mirrors ? turned.flop() : turned).png({ compressionLevel: 0 }).buffer();
  });
  const isExpected =
    png.readUInt32BE(16) === width && png.readUInt32BE(20) === height && png[24] === 8 && png[25] === 6;
  if (!isExpected) throw new WasteError("argument", `${name} does not hold the image that its header describes`);
  const inflater = zlib.createInflate({ chunkSize: 2 ** 18 });
  for (const chunk of pngChunks(png, "IDAT")) inflater.write(chunk);
  inflater.end();
  // Each row follows a byte that names its filter. Bun's PNG encoder filters nothing when it does not compress.
  const line = new Uint8Array(1 + 4 * width);
  let filled = 0;
  for await (const chunk of inflater as AsyncIterable<Buffer>) {
    for (let at = 0; at < chunk.length; ) {
      const piece = chunk.subarray(at, at + line.length - filled);
      line.set(piece, filled);
      at += piece.length;
      filled += piece.length;
      if (filled < line.length) break;
      if (line[0] !== 0) throw new WasteError("unsupported", `waste cannot decode images with Bun ${Bun.version}`);
      yield line.subarray(1);
      filled = 0;
    }
  }
}
