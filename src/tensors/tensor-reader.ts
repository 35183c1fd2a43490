// Reads a tensor of the trunk in whole pages, and checks it.

import { shiftCrc } from "../util/crc.ts";
import { KIB, MIB, PAGE, range, roundUp, sum } from "../util/units.ts";
import type { StoredTensor } from "./stored-model.ts";

/** Fills `into` from a position, and gives the count read, which is short only at the end of the file. */
export type ReadAt = (into: Uint8Array, position: number) => number;

/** A tensor's data, or its scales. */
export interface Extent {
  position: number;
  length: number;
  /** Page-aligned memory of `extentRoom` bytes. Without it, the bytes are only checked. */
  room: Uint8Array | undefined;
  /** Shared memory that takes a checksum for each unit of its pages, so that parts of it can be read again later. */
  unitCrcs?: Uint32Array;
}

export interface TensorRead {
  format: StoredTensor["format"];
  /** The data, then the scales if there are any. */
  extents: Extent[];
  crc: number | undefined;
  /** How much of a tensor without a checksum may be zeros. An embedding may have unused rows. */
  zeros: "all" | "rows" | "none";
}

export type TensorFault = "short" | "checksum" | "zeroed" | "not finite";

/** The most that is read at a time, of a record or of a tensor that is only checked. */
export const PIECE_BYTES = 2 * MIB;
/** Fresh memory comes in huge pages, and two threads that touch one at the same time both clear it. */
const ROOM_PIECE_BYTES = 4 * MIB;

const UNIT_BYTES = 16 * KIB;

export const unitCrcsFor = ({ position, length }: Extent): Uint32Array =>
  new Uint32Array(new SharedArrayBuffer(4 * Math.ceil(((position % PAGE) + length) / UNIT_BYTES)));

/** The aligned memory that `readChecked` needs for this many bytes. */
export const checkedRoom = (length: number): number => roundUp(length, UNIT_BYTES) + UNIT_BYTES;

const crcsOf = (pages: Uint8Array): number[] =>
  range(Math.ceil(pages.length / UNIT_BYTES)).map((i) =>
    Bun.hash.crc32(pages.subarray(i * UNIT_BYTES, (i + 1) * UNIT_BYTES)),
  );

/** Some bytes of an extent, in `pages`. Undefined unless they are what they were when all of it was checked. */
export function readChecked(
  read: ReadAt,
  extent: Extent,
  offset: number,
  length: number,
  pages: Uint8Array,
): Uint8Array | undefined {
  const skip = extent.position % PAGE;
  const first = Math.floor((skip + offset) / UNIT_BYTES);
  const from = first * UNIT_BYTES;
  const count = Math.min(roundUp(skip + offset + length, UNIT_BYTES), skip + extent.length) - from;
  if (read(pages.subarray(0, roundUp(count, PAGE)), extent.position - skip + from) < count) return undefined;
  const isSame = crcsOf(pages.subarray(0, count)).every((crc, i) => crc === extent.unitCrcs?.[first + i]);
  return isSame ? pages.subarray(skip + offset - from, skip + offset - from + length) : undefined;
}

export function extentRoom(position: number, length: number): number {
  return roundUp((position % PAGE) + length, PAGE);
}

/** Where in its room an extent lies once read. Kernels want whole cache lines, and the file promises no alignment. */
export function extentStart(position: number): number {
  return position % 64 === 0 ? position % PAGE : 0;
}

/** Whole pages of a tensor, which can be read and examined by themselves. */
export interface TensorPiece {
  extent: number;
  /** Where it starts in the extent's pages, and how much of it the file must have. */
  at: number;
  length: number;
}

/** What some pieces showed. Those of one tensor add up: by XOR, by OR, and to the first fault. */
export interface Finding<Fault> {
  crc: number;
  /** A bit for each extent that has more than zeros. */
  filled: number;
  fault?: Fault;
}

export function tensorPieces({ extents }: TensorRead): TensorPiece[] {
  return extents.flatMap(({ position, length, room }, extent) => {
    const [total, most] = [(position % PAGE) + length, room ? ROOM_PIECE_BYTES : PIECE_BYTES];
    return range(Math.ceil(total / most)).map((i) => ({
      extent,
      at: i * most,
      length: Math.min(most, total - i * most),
    }));
  });
}

/** Where a piece lies in the file, and the pages to read it into. `spare` is PIECE_BYTES of aligned memory. */
export function locatePiece(
  { extents }: TensorRead,
  { extent, at, length }: TensorPiece,
  spare: Uint8Array,
): { position: number; pages: Uint8Array } {
  const { position, room } = extents[extent];
  const pages = (room?.subarray(at) ?? spare).subarray(0, roundUp(length, PAGE));
  return { position: position - (position % PAGE) + at, pages };
}

export function examinePiece(
  { format, extents, crc, zeros }: TensorRead,
  { extent, at, length }: TensorPiece,
  pages: Uint8Array,
): Finding<TensorFault> {
  const skip = extents[extent].position % PAGE;
  const bytes = pages.subarray(at === 0 ? skip : 0, length);
  const offset = Math.max(0, at - skip);
  extents[extent].unitCrcs?.set(crcsOf(pages.subarray(0, length)), at / UNIT_BYTES);
  const after = sum(extents.slice(extent).map(({ length }) => length)) - offset - bytes.length;
  const share = shiftCrc(Bun.hash.crc32(bytes), after);
  if (crc !== undefined) return { crc: share, filled: 0 };
  const finding = { crc: share, filled: isBlank(bytes, 0, bytes.length) ? 0 : 1 << extent };
  if (hasNonFinite(bytes, offset, format === "F32" ? "floats" : extent === 1 ? "halves" : "levels"))
    return { ...finding, fault: "not finite" };
  return extent === 0 && zeros === "none" && hasBlankRun(bytes) ? { ...finding, fault: "zeroed" } : finding;
}

/** Once all its pieces are in: judges a tensor, and moves each extent to its start. */
export function finishTensor(tensor: TensorRead, { crc, filled }: Finding<unknown>): TensorFault | undefined {
  for (const { position, length, room } of tensor.extents) {
    const skip = position % PAGE;
    if (extentStart(position) !== skip) room?.copyWithin(0, skip, skip + length);
  }
  if (tensor.crc !== undefined) return tensor.crc === crc >>> 0 ? undefined : "checksum";
  return tensor.zeros === "all" || filled === 2 ** tensor.extents.length - 1 ? undefined : "zeroed";
}

/** All of it, on this thread. */
export function readTensor(read: ReadAt, tensor: TensorRead, spare: Uint8Array): TensorFault | undefined {
  const whole = { crc: 0, filled: 0 };
  for (const piece of tensorPieces(tensor)) {
    const { position, pages } = locatePiece(tensor, piece, spare);
    if (read(pages, position) < piece.length) return "short";
    const { crc, filled, fault } = examinePiece(tensor, piece, pages);
    if (fault) return fault;
    whole.crc ^= crc;
    whole.filled |= filled;
  }
  return finishTensor(tensor, whole);
}

// The rest is for containers without checksums.

/** `offset` is the piece's place in its extent. A float that straddles two pieces is left to the check on the logits. */
function hasNonFinite(piece: Uint8Array, offset: number, kind: string): boolean {
  if (kind === "halves") {
    for (let i = (offset + 1) % 2; i < piece.length; i += 2) if ((piece[i] & 0x7c) === 0x7c) return true;
  } else if (kind === "floats") {
    for (let i = 3 - (offset % 4); i < piece.length; i += 4)
      if ((piece[i] & 0x7f) === 0x7f && piece[i - 1] & 0x80) return true;
  }
  return false;
}

function isBlank(bytes: Uint8Array, from: number, to: number): boolean {
  for (let i = from; i < to; i++) if (bytes[i] !== 0) return false;
  return true;
}

/** No trained matrix has a long run of zero bytes, in any format, and a lost page is one. */
function hasBlankRun(piece: Uint8Array): boolean {
  for (let at = 0; at + 512 <= piece.length; at += 2048) if (isBlank(piece, at, at + 512)) return true;
  return false;
}
