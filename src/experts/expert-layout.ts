// How an expert lies in a slot of the cache, and the pieces in which it is read.

import { matrixBytes } from "../native/formats/formats.ts";
import type { Block } from "../native/memory.ts";
import type { ExpertMatrix, ExpertSlice, StoredBank } from "../tensors/stored-model.ts";
import { PIECE_BYTES } from "../tensors/tensor-reader.ts";
import { PAGE, range, roundUp, sum } from "../util/units.ts";

/** How far into a page an expert's slice may start. */
const maxSkip = ({ offset, length }: ExpertSlice): number => (length % PAGE === 0 ? offset % PAGE : PAGE - 1);

/** Direct I/O reads whole pages, so a slice takes a window of the slot with room for the pages that enclose it. */
const windowBytes = (slice: ExpertSlice): number => roundUp(maxSkip(slice) + slice.length, PAGE);

/** Slots are all alike, and fit the largest expert. */
export const slotBytes = (banks: StoredBank[]): number =>
  Math.max(PAGE, ...banks.map(({ slices }) => sum(slices.map(windowBytes))));

/** Where an expert's slices are in its slot, once they have been read. */
export function slicesIn(slot: Block, { slices }: StoredBank, expert: number): Block[] {
  let window = 0;
  return slices.map((slice) => {
    const start = window + ((slice.offset + expert * slice.length) % PAGE);
    window += windowBytes(slice);
    return slot.slice(start);
  });
}

/** One read: the bytes `from` to `to` of a slice's window, which starts at `window` in the slot. */
export interface ExpertPiece {
  slice: ExpertSlice;
  window: number;
  from: number;
  to: number;
  /** Whether the gate or the up matrix needs it. Those pieces are read first. */
  isLeading: boolean;
}

/**
 * The reads for any expert of a bank, in order. A slice of up to PIECE_BYTES takes one. A larger one is cut, so that
 * several readers share it, and so that gate and up can be computed while down is still being read.
 */
export function expertPieces(bank: StoredBank): ExpertPiece[] {
  const [gate, up, down] = bank.matrices;
  const pieces = bank.slices.flatMap((slice, index) => {
    const [window, bytes] = [sum(bank.slices.slice(0, index).map(windowBytes)), windowBytes(slice)];
    const hasGateOrUp = (from: number, to: number): boolean =>
      [gate, up].some((matrix) => matrix.slice === index && overlaps(matrix, from - maxSkip(slice), to));
    const cut = (start: number, end: number, minPieces: number): ExpertPiece[] => {
      const count = end > start ? Math.max(minPieces, Math.ceil((end - start) / PIECE_BYTES)) : 0;
      const edge = (i: number): number => start + roundUp(((end - start) * i) / count, PAGE);
      return range(count).map((i) => {
        const [from, to] = [edge(i), edge(i + 1)];
        return { slice, window, from, to, isLeading: hasGateOrUp(from, to) };
      });
    };
    // Down gets two pieces at the least, because the one with a record's scales is needed early.
    const downStart = down.slice === index && bytes > PIECE_BYTES ? roundUp(down.offset, PAGE) : bytes;
    return [...cut(0, downStart, 1), ...cut(downStart, bytes, 2)];
  });
  return pieces.sort((a, b) => Number(b.isLeading) - Number(a.isLeading));
}

/** Whether any of a matrix's data or scales lie in a range of its slice. */
function overlaps({ encoding, rows, cols, offset, scaleOffset }: ExpertMatrix, from: number, to: number): boolean {
  const { data, scales } = matrixBytes(encoding, rows, cols);
  return (offset < to && from < offset + data) || (scales > 0 && scaleOffset < to && from < scaleOffset + scales);
}
