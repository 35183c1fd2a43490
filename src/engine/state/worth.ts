// Which snapshots to drop when a store is full. One is worth the work that it saves beyond the last one before it that is
// kept, times how likely it is to be wanted. That halves with every two days in which it is not used.

import { BLOCK } from "../../util/prefix.ts";
import { sum } from "../../util/units.ts";
import { idOf, lengthOf } from "./names.ts";

/** What is kept beside a blob. */
export interface Note {
  /** The weights that one of its tokens meets, since models share a store. Zero for a block that is of no use alone. */
  cost: number;
  /** How often it has been restored. */
  uses: number;
  /** It ends a system prompt and its tools, which other conversations are likely to start with. */
  isOpening: boolean;
  /** The ids of some snapshots of its starts, ascending. */
  ancestors: string[];
  /** The last block that it needs. */
  block?: string;
}

export interface Entry {
  name: string;
  bytes: number;
  /** Of its last use, in milliseconds. */
  time: number;
  note: Note;
  stays: boolean;
}

const HALF_LIFE_MILLISECONDS = 48 * 3600_000;
/** Weights: of an opening, of one that its conversation has gone past, and of one that is about to be written. */
const [OPENING, PASSED, NEWCOMER] = [4, 1 / 8, 16];
/** A block outlasts what needs it by this much. */
const MARGIN = 1e-9;

/** Milliseconds that never repeat, since the order of uses matters. */
export function useClock(): () => number {
  let last = 0;
  return () => {
    last = Math.max(Date.now(), last + 0.01);
    return last;
  };
}

/** The logarithm of each entry's worth. */
function worths(entries: Entry[], now: number): Map<string, number> {
  const byId = new Map(entries.map((entry) => [idOf(entry.name), entry]));
  const isOpening = ({ note }: Entry): boolean =>
    note.isOpening && !note.ancestors.some((id) => byId.get(id)?.note.isOpening);
  const heirs = new Map<string, { count: number; time: number }>();
  for (const { note, time } of entries) {
    for (const id of note.ancestors) {
      const known = heirs.getOrInsert(id, { count: 0, time });
      Object.assign(known, { count: known.count + 1, time: Math.max(known.time, time) });
    }
  }
  const own = (entry: Entry): number => {
    const { name, note, time } = entry;
    const log = (tokens: number, at: number): number =>
      Math.log2(tokens * note.cost) + (at - now) / HALF_LIFE_MILLISECONDS;
    if (name.startsWith("b-")) return log(BLOCK * (1 + note.uses), time);
    const later = heirs.get(idOf(name));
    if (isOpening(entry))
      return log(lengthOf(name) * (OPENING * (1 + note.uses) + (later?.count ?? 0)), Math.max(time, later?.time ?? 0));
    const wentOn = (id: string): boolean => !byId.get(id)?.note.isOpening && (heirs.get(id)?.time ?? 0) > time;
    const isPassed = note.uses < 2 && (later !== undefined || note.ancestors.some(wentOn));
    const kept = byId.get(note.ancestors.findLast((id) => byId.has(id)) ?? "");
    return log((lengthOf(name) - (kept ? lengthOf(kept.name) : 0)) * (isPassed ? PASSED : 1 + note.uses), time);
  };
  const worth = new Map(entries.map((entry) => [entry.name, own(entry)]));
  for (const entry of entries.toSorted((a, b) => (worth.get(b.name) as number) - (worth.get(a.name) as number) || 0)) {
    let least = worth.get(entry.name) as number;
    for (let block = byId.get(entry.note.block ?? ""); block; block = byId.get(block.note.block ?? "")) {
      if ((worth.get(block.name) as number) > least || least === Number.NEGATIVE_INFINITY) break;
      least += MARGIN;
      worth.set(block.name, least);
    }
  }
  return worth;
}

/**
 * What to drop so that `newcomer` fits, and whether it is to be written. It is not if that would take something of far
 * more worth, and then only what is over the capacity goes.
 */
export function makeRoom(entries: Entry[], newcomer: Entry, capacity: number): { victims: Entry[]; fits: boolean } {
  const drop = (candidates: Entry[]): Entry[] | undefined => {
    const victims: Entry[] = [];
    let over = sum(candidates.map(({ bytes }) => bytes)) - capacity;
    // Each one that goes changes the worth of others.
    for (let left = candidates; over > 0; ) {
      const worth = worths(left, newcomer.time);
      // A block that is of no use alone is for a snapshot that has just been let in.
      worth.set(
        newcomer.name,
        newcomer.note.cost > 0 ? (worth.get(newcomer.name) as number) + Math.log2(NEWCOMER) : Number.POSITIVE_INFINITY,
      );
      const cheapest = left
        .filter((entry) => !entry.stays)
        .sort((a, b) => (worth.get(a.name) as number) - (worth.get(b.name) as number) || a.time - b.time);
      const round = new Set<Entry>();
      for (const victim of cheapest.slice(0, Math.ceil(left.length / 32))) {
        if (over <= 0) break;
        if (victim === newcomer) return undefined;
        round.add(victim);
        victims.push(victim);
        over -= victim.bytes;
      }
      if (round.size === 0) break;
      left = left.filter((entry) => !round.has(entry));
    }
    return victims;
  };
  const victims = drop([...entries, newcomer]);
  return victims ? { victims, fits: true } : { victims: drop(entries) ?? [], fits: false };
}
