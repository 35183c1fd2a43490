// How an expert lies in a slot of the cache, and the pieces in which it is read.

import type { Block } from "../native/memory.ts";
import type { ExpertSlice, StoredBank } from "../tensors/stored-model.ts";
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
}

/** The reads for any expert of a bank, in order. A slice of over PIECE_BYTES is cut evenly, so that several readers share it. */
export function expertPieces({ slices }: StoredBank): ExpertPiece[] {
  return slices.flatMap((slice, index) => {
    const [window, bytes] = [sum(slices.slice(0, index).map(windowBytes)), windowBytes(slice)];
    const count = Math.ceil(bytes / PIECE_BYTES);
    const edge = (i: number): number => roundUp((bytes * i) / count, PAGE);
    return range(count).map((i) => ({ slice, window, from: edge(i), to: edge(i + 1) }));
  });
}
