// Byte-pair merging by rank, in O(n log n): a piece can be megabytes long.

import TinyQueue from "tinyqueue";

export interface Merges {
  /** The rank of merging two adjacent tokens, or -1. Together they cover the symbols from `from` up to `to`. */
  rankOf(left: number, right: number, from: number, to: number): number;
  /** The token that the merge of this rank produces. */
  idOf(rank: number): number;
}

/** Work that may pause at each `yield`. */
export type Pausable = Generator<void, void, void>;

const PLACES = 2 ** 28;
const PAUSE_STEPS = 4096;

/** Keeps joining the neighbours that make the lowest rank, the leftmost on a tie. It overwrites `ids`. */
export function* mergePairs(ids: number[], { rankOf, idOf }: Merges, out: number[]): Pausable {
  const { length } = ids;
  // Parts are known by where they start. `joined` is the rank of a part together with the next.
  const next = new Int32Array(length).map((_, start) => start + 1);
  const previous = next.map((after) => after - 2);
  const joined = new Int32Array(length);
  const candidates = new TinyQueue<number>();
  const consider = (start: number): void => {
    const other = next[start];
    joined[start] = other < length ? rankOf(ids[start], ids[other], start, next[other]) : -1;
    if (joined[start] >= 0) candidates.push(joined[start] * PLACES + start);
  };
  let steps = 0;
  for (let start = 0; start < length; start++) {
    consider(start);
    if (++steps % PAUSE_STEPS === 0) yield;
  }

  for (let best = candidates.pop(); best !== undefined; best = candidates.pop()) {
    if (++steps % PAUSE_STEPS === 0) yield;
    const start = best % PLACES;
    if (joined[start] !== Math.floor(best / PLACES)) continue;
    ids[start] = idOf(joined[start]);
    joined[next[start]] = -1;
    next[start] = next[next[start]];
    if (next[start] < length) previous[next[start]] = start;
    consider(start);
    if (start > 0) consider(previous[start]);
  }
  for (let start = 0; start < length; start = next[start]) out.push(ids[start]);
}
