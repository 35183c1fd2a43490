// The prefix cache's tier in memory, which has a fixed share of the budget.

import { Arena, type Block } from "../../native/memory.ts";
import { KIB, sum } from "../../util/units.ts";
import { chooseVictims, totalBytes } from "./eviction.ts";
import type { EntryWriter, SnapshotStore } from "./snapshot-store.ts";

/** What an entry costs beside its pieces: objects, and pages that it fills only in part. */
const OVERHEAD_BYTES = 32 * KIB;

interface MemoryEntry {
  arena: Arena;
  pieces: Block[];
  bytes: number;
  priority: number;
}

export class MemoryStore implements SnapshotStore {
  private readonly entries = new Map<string, MemoryEntry>();
  /** Includes the entries that are not yet committed. */
  private usedBytes = 0;

  constructor(private readonly capacity: number) {}

  names(): string[] {
    return [...this.entries.keys()];
  }

  priorityOf(name: string): number | undefined {
    return this.entries.get(name)?.priority;
  }

  setPriority(name: string, priority: number): void {
    const entry = this.entries.get(name);
    if (entry) entry.priority = priority;
  }

  create(name: string, sizes: number[], priority: number, pinned: ReadonlySet<string>): EntryWriter | undefined {
    const bytes = sum(sizes) + OVERHEAD_BYTES;
    if (this.usedBytes + bytes > this.capacity) {
      const entries = [...this.entries].map(([name, entry]) => ({ ...entry, name, isPinned: pinned.has(name) }));
      const uncommitted = this.usedBytes - totalBytes(entries);
      const { victims, isAdmitted } = chooseVictims(entries, { bytes, priority }, this.capacity - uncommitted);
      for (const victim of victims) this.remove(victim.name);
      if (!isAdmitted) return undefined;
    }
    const arena = new Arena(bytes);
    const entry = { arena, pieces: sizes.map((size) => arena.allocate(size, 4)), bytes, priority };
    this.usedBytes += bytes;
    return {
      write: (index, piece) => entry.pieces[index].bytes.set(piece),
      commit: () => {
        this.remove(name);
        this.entries.set(name, entry);
      },
      abort: () => this.free(entry),
    };
  }

  read(name: string, into: Uint8Array[]): boolean {
    const entry = this.entries.get(name);
    for (const [index, { bytes }] of entry?.pieces.entries() ?? []) into[index].set(bytes);
    return entry !== undefined;
  }

  remove(name: string): void {
    const entry = this.entries.get(name);
    if (entry && this.entries.delete(name)) this.free(entry);
  }

  close(): void {
    for (const name of this.names()) this.remove(name);
  }

  private free({ arena, bytes }: MemoryEntry): void {
    arena.release();
    this.usedBytes -= bytes;
  }
}
