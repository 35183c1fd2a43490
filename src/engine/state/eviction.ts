// The prefix cache's eviction rule.
//
// A full store evicts the entry with the lowest priority, which is LRU with a bonus for the prefill that a snapshot avoids:
//
//     priority = time of last use + 1 day * log2(tokens avoided * the model's active parameters)
//
// A sequence's latest snapshot, and those at its prompt's cache breakpoints, avoid the tokens since the previous breakpoint.
// Any other, such as an earlier turn's, avoids only those since the previous snapshot. One that has just been restored
// avoided its whole length. Whenever a snapshot is stored, the KV blocks and breakpoints before it are ranked above it.

import { sum } from "../../util/units.ts";

const DAY_MILLISECONDS = 24 * 3600_000;
/** A new entry is not stored if it would evict one that is ranked this much higher: at equal age, 16 times the prefill. */
const ADMISSION_MILLISECONDS = 4 * DAY_MILLISECONDS;

/** A snapshot or a KV block in a store. */
export interface CacheEntry {
  name: string;
  bytes: number;
  /** The time of its last use plus its bonus for the prefill that it avoids, in milliseconds. The lowest is evicted first. */
  priority: number;
  /** A pinned entry is being written, or is needed by the operation in progress, and is never evicted. */
  isPinned: boolean;
}

/** A snapshot or a KV block of one sequence. */
export interface PrefixPart {
  name: string;
  /** The length of a snapshot, or the first position of a block. */
  position: number;
  /** A KV block; the sequence's latest snapshot or one at a cache breakpoint; or any other snapshot. */
  kind: "block" | "latestOrBreakpoint" | "earlier";
}

/**
 * The priorities of a sequence's parts, if it is used at `now`. `parts` are in order of position. A token's prefill is
 * weighed by the model's `activeParameters`, since all models share the store on disk.
 */
export function prioritize(
  parts: readonly PrefixPart[],
  breakpoints: readonly number[],
  activeParameters: number,
  now: number,
): Map<string, number> {
  const priorities = new Map<string, number>();
  let previousSnapshot = 0;
  for (const { name, position, kind } of parts) {
    if (kind === "block") continue;
    const start =
      kind === "latestOrBreakpoint" ? Math.max(0, ...breakpoints.filter((at) => at < position)) : previousSnapshot;
    priorities.set(name, now + DAY_MILLISECONDS * Math.log2(Math.max(1, position - start) * activeParameters));
    previousSnapshot = position;
  }
  // From the end backwards, lift each block and breakpoint a millisecond above everything that follows it.
  let highest = 0;
  for (const { name, kind } of parts.toReversed()) {
    highest = Math.max(highest + 1, priorities.get(name) ?? 0);
    if (kind !== "earlier") priorities.set(name, highest);
  }
  return priorities;
}

/** The entries to evict so that `incoming` fits. If it is not admitted, only what is over the capacity is evicted. */
export function chooseVictims(
  entries: readonly CacheEntry[],
  incoming: Pick<CacheEntry, "bytes" | "priority">,
  capacity: number,
): { victims: CacheEntry[]; isAdmitted: boolean } {
  const evictable = entries.filter(({ isPinned }) => !isPinned).sort((a, b) => a.priority - b.priority);
  const cheaper = evictable.filter(({ priority }) => priority <= incoming.priority + ADMISSION_MILLISECONDS);
  const isAdmitted = totalBytes(entries) - totalBytes(cheaper) + incoming.bytes <= capacity;
  let excess = totalBytes(entries) + (isAdmitted ? incoming.bytes : 0) - capacity;
  const victims: CacheEntry[] = [];
  for (const entry of evictable) {
    if (excess <= 0) break;
    victims.push(entry);
    excess -= entry.bytes;
  }
  return { victims, isAdmitted };
}

export const totalBytes = (entries: readonly CacheEntry[]): number => sum(entries.map(({ bytes }) => bytes));
