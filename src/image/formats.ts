// Reads an image file's format, completeness and orientation from its bytes. Bun's decoder silently fills a truncated JPEG
// with grey, and applies the orientation only to JPEGs.

const SIGNATURES: [string, RegExp][] = [
  ["PNG", /^\x89PNG/],
  ["JPEG", /^\xff\xd8\xff/],
  ["GIF", /^GIF8[79]a/],
  ["WebP", /^RIFF....WEBP/s],
  ["BMP", /^BM....\0\0\0\0/s],
  ["AVIF", /^....ftypavi[fs]/s],
  ["HEIC", /^....ftyp(hei[cxms]|hev[cx]|m[is]f1)/s],
  ["TIFF", /^(II\*\0|MM\0\*)/],
  ["JPEG XL", /^(\xff\n|....JXL )/s],
  ["PDF", /^%PDF-/],
  ["SVG", /^[^<]{0,8}(<\?xml.*)?<svg/s],
];

export const imageFormatOf = (bytes: Buffer): string | undefined =>
  SIGNATURES.find(([, pattern]) => pattern.test(bytes.toString("latin1", 0, 512)))?.[0];

/** A thumbnail has an end marker too, so the segments before the first scan are stepped over. */
function isWholeJpeg(bytes: Buffer): boolean {
  let at = 2;
  while (at + 4 <= bytes.length && !(bytes[at] === 0xff && bytes[at + 1] === 0xda))
    at += bytes[at] !== 0xff || bytes[at + 1] === 0xff ? 1 : 2 + bytes.readUInt16BE(at + 2);
  return bytes.indexOf(Buffer.of(0xff, 0xd9), at) >= 0;
}

/** Checks the first frame, which is the only one that is decoded. */
function isWholeGif(bytes: Buffer): boolean {
  const paletteBytes = (flags: number): number => (flags & 0x80 ? 6 << (flags & 7) : 0);
  for (let at = 13 + paletteBytes(bytes[10]); at < bytes.length; at++) {
    const isFrame = bytes[at] === 0x2c;
    at += isFrame ? 11 + paletteBytes(bytes[at + 9]) : 2;
    while (bytes[at] > 0) at += 1 + bytes[at];
    if (isFrame) return at < bytes.length;
  }
  return false;
}

function chunksOf(bytes: Buffer, format: "PNG" | "WebP"): [name: string, body: Buffer][] {
  const chunks: [string, Buffer][] = [];
  for (let at = format === "PNG" ? 8 : 12; at + 8 <= bytes.length; ) {
    const [nameAt, length] = format === "PNG" ? [at + 4, bytes.readUInt32BE(at)] : [at, bytes.readUInt32LE(at + 4)];
    chunks.push([bytes.toString("latin1", nameAt, nameAt + 4), bytes.subarray(at + 8, at + 8 + length)]);
    at += 8 + length + (format === "PNG" ? 4 : length % 2);
  }
  return chunks;
}

export const pngChunks = (bytes: Buffer, name: string): Buffer[] =>
  chunksOf(bytes, "PNG").flatMap(([found, body]) => (found === name ? [body] : []));

/** The decoder refuses an animated WebP, so its first frame is made a file of its own. Other files stay as they are. */
export function stillOf(bytes: Buffer, format: string): Buffer {
  const frame = format === "WebP" ? chunksOf(bytes, format).find(([name]) => name === "ANMF")?.[1] : undefined;
  if (!frame || frame.length < 16) return bytes;
  // A frame is its place, size and timing in 16 bytes, and then the chunks of a still image.
  const head = Buffer.from("RIFF\0\0\0\0WEBPVP8X\n\0\0\0\x10\0\0\0", "latin1");
  const still = Buffer.concat([head, frame.subarray(6, 12), frame.subarray(16)]);
  still.writeUInt32LE(still.length - 8, 4);
  return still;
}

export function isWhole(bytes: Buffer, format: string): boolean {
  if (format === "PNG") return pngChunks(bytes, "IEND").length > 0;
  if (format === "WebP") return bytes.length >= 8 + bytes.readUInt32LE(4);
  return format === "JPEG" ? isWholeJpeg(bytes) : format !== "GIF" || isWholeGif(bytes);
}

/** The EXIF orientation of a PNG or WebP file, from 1 to 8. */
export function orientationOf(bytes: Buffer, format: string): number {
  const body =
    format === "PNG" || format === "WebP"
      ? chunksOf(bytes, format).find(([name]) => /^exif$/i.test(name))?.[1]
      : undefined;
  const tiff = body?.subarray(body.toString("latin1", 0, 4) === "Exif" ? 6 : 0);
  if (!tiff || tiff.length < 8) return 1;
  const [view, isLittle] = [new DataView(tiff.buffer, tiff.byteOffset, tiff.length), tiff[0] === 0x49];
  const start = view.getUint32(4, isLittle);
  const count = start + 2 <= tiff.length ? view.getUint16(start, isLittle) : 0;
  for (let at = start + 2; at + 12 <= Math.min(tiff.length, start + 2 + 12 * count); at += 12)
    if (view.getUint16(at, isLittle) === 0x112) return view.getUint16(at + 8, isLittle);
  return 1;
}
