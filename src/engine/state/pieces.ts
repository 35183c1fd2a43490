// Pieces of memory in a file: each is followed by a CRC-32 that starts from a seed, so bytes that are damaged, cut short
// or meant for another place never pass.

import { readAt, writeAt } from "../../util/files.ts";
import { MIB } from "../../util/units.ts";

const CRC_BYTES = 4;
/** The bits of ±65,504 and ±infinity. A KV cache that holds one of them has overflowed. */
const OVERFLOWED_HALVES = [0x7bff, 0xfbff, 0x7c00, 0xfc00];

/** A piece that holds f16. Commit 91856fb wrote such pieces as f32, in what is here called a wide file. */
export class Halves extends Uint8Array<ArrayBufferLike> {}

/** Where each piece starts, and then where the last ends. */
export function offsetsOf(sizes: readonly number[], start: number = 0): number[] {
  const offsets = [start];
  for (const size of sizes) offsets.push(offsets[offsets.length - 1] + size + CRC_BYTES);
  return offsets;
}

export const sizesOf = (pieces: readonly Uint8Array[], isWide: boolean = false): number[] =>
  pieces.map((piece) => (isWide && piece instanceof Halves ? 2 : 1) * piece.length);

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

/** Whether the piece is whole. Given a size rather than memory, it is only checked. */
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

/** Reads pieces that lie one after another, and gives whether all are whole and within the range of f16. */
export function readPieces(fd: number, name: string, start: number, into: Uint8Array[], isWide: boolean): boolean {
  const offsets = offsetsOf(sizesOf(into, isWide), start);
  return into.every((piece, index) => {
    if (!(piece instanceof Halves)) return readPiece(fd, name, offsets[index], piece);
    const floats = isWide ? new Float32Array(piece.length / 2) : undefined;
    if (!readPiece(fd, name, offsets[index], floats ? new Uint8Array(floats.buffer) : piece)) return false;
    if (floats) new Float16Array(piece.buffer, piece.byteOffset, floats.length).set(floats);
    const bits = new Uint16Array(piece.buffer, piece.byteOffset, piece.length / 2);
    return !OVERFLOWED_HALVES.some((value) => bits.includes(value));
  });
}
