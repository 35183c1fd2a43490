// One tier of the prefix cache, in memory or on disk. It holds entries (snapshots and KV blocks) by name, up to a capacity.
// An entry is a list of byte arrays, called pieces, and never changes once it is committed.

/** Fills a new entry. Its pieces may be written in any order, and nobody can find it before `commit`. */
export interface EntryWriter {
  write(index: number, bytes: Uint8Array): void;
  commit(): void;
  abort(): void;
}

export interface SnapshotStore {
  names(): string[];
  /** The entry's eviction priority, or undefined if the store does not have it. */
  priorityOf(name: string): number | undefined;
  setPriority(name: string, priority: number): void;
  /** Evicts other entries to make room, but none in `pinned`. Gives undefined if the new entry is not admitted. */
  create(name: string, sizes: number[], priority: number, pinned: ReadonlySet<string>): EntryWriter | undefined;
  /** False if the entry is missing or damaged, in which case `into` may hold anything. */
  read(name: string, into: Uint8Array[]): boolean;
  remove(name: string): void;
  close(): void;
}
