// How an expert lies in a slot of the cache, and the pieces in which it is read.

import type { ExpertSlice, StoredBank } from "../tensors/stored-model.ts";
import { PAGE, roundUp, sum } from "../util/units.ts";

/** How far into a page an expert's slice may start. */
const maxSkip = ({ offset, length }: ExpertSlice): number => (length % PAGE === 0 ? offset % PAGE : PAGE - 1);

/** Direct I/O reads whole pages, so a slice takes a window of the slot with room for the pages that enclose it. */
const windowBytes = (slice: ExpertSlice): number => roundUp(maxSkip(slice) + slice.length, PAGE);

/** Slots are all alike, and fit the largest expert. */
export const slotBytes = (banks: StoredBank[]): number =>
  Math.max(PAGE, ...banks.map(({ slices }) => sum(slices.map(windowBytes))));
