// Byte arrays, called pieces, in a file. Each is followed by a CRC-32 that is seeded with the file's name and the piece's
// offset, so bytes that are damaged, cut short or meant for another place are never accepted.

import { readAt, writeAt } from "../../util/files.ts";
import { MIB } from "../../util/units.ts";

const CRC_BYTES = 4;
/** The bits of ±65,504 and ±infinity. A KV cache that holds one of them has overflowed. */
const OVERFLOWED_F16 = [0x7bff, 0xfbff, 0x7c00, 0xfc00];

/** A piece that holds f16. The first release saved such pieces as f32. */
export class F16Piece extends Uint8Array<ArrayBufferLike> {}

/** Where each piece starts, and then where the last ends. */
export function offsetsOf(sizes: readonly number[], start: number = 0): number[] {
  const offsets = [start];
  for (const size of sizes) offsets.push(offsets[offsets.length - 1] + size + CRC_BYTES);
  return offsets;
}

export const sizesOf = (pieces: readonly Uint8Array[], storedAsF32: boolean = false): number[] =>
  pieces.map((piece) => (storedAsF32 && piece instanceof F16Piece ? 2 : 1) * piece.length);

const seedFor = (name: string, position: number): number => Bun.hash.crc32(`${name} ${position}`);

export function writePiece(fd: number, name: string, position: number, bytes: Uint8Array): void {
  writeAt(fd, bytes, position);
  writeAt(
    fd,
    new Uint8Array(Uint32Array.of(Bun.hash.crc32(bytes, seedFor(name, position))).buffer),
    position + bytes.length,
  );
}

export function writePieces(fd: number, name: string, start: number, pieces: readonly Uint8Array[]): void {
  const offsets = offsetsOf(sizesOf(pieces), start);
  for (const [index, piece] of pieces.entries()) writePiece(fd, name, offsets[index], piece);
}

/** Gives whether the piece is intact. If `into` is a size, the piece is only checked. */
export function readPiece(fd: number, name: string, position: number, into: Uint8Array | number): boolean {
  const size = typeof into === "number" ? into : into.length;
  const buffer = typeof into === "number" ? new Uint8Array(Math.min(size, MIB)) : into;
  let crc = seedFor(name, position);
  for (let done = 0; done < size; done += buffer.length) {
    const part = buffer.subarray(0, Math.min(buffer.length, size - done));
    if (readAt(fd, part, position + done) < part.length) return false;
    crc = Bun.hash.crc32(part, crc);
  }
  const stored = new Uint32Array(1);
  return readAt(fd, new Uint8Array(stored.buffer), position + size) === CRC_BYTES && stored[0] === crc;
}

/** Reads pieces that lie one after another, and gives whether all are intact and within the range of f16. */
export function readPieces(
  fd: number,
  name: string,
  start: number,
  into: Uint8Array[],
  storedAsF32: boolean = false,
): boolean {
  const offsets = offsetsOf(sizesOf(into, storedAsF32), start);
  return into.every((piece, index) => {
    if (!(piece instanceof F16Piece)) return readPiece(fd, name, offsets[index], piece);
    const floats = storedAsF32 ? new Float32Array(piece.length / 2) : undefined;
    if (!readPiece(fd, name, offsets[index], floats ? new Uint8Array(floats.buffer) : piece)) return false;
    if (floats) new Float16Array(piece.buffer, piece.byteOffset, floats.length).set(floats);
    const bits = new Uint16Array(piece.buffer, piece.byteOffset, piece.length / 2);
    return !OVERFLOWED_F16.some((value) => bits.includes(value));
  });
}
