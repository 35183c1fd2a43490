// The prefix cache: snapshots of sequences' states, found again by their tokens.
//
// The KV cache is stored in blocks of positions, each named by a hash of every token up to its end, so sequences with a
// common prefix share them. A snapshot is the rest of the state at one length: the recurrent state, the KV cache after the
// last whole block, and the logits if they were computed.

import { KV_BLOCK_TOKENS } from "../../util/prefix.ts";
import { type PrefixPart, prioritize } from "./eviction.ts";
import { lengthOf, PrefixKeys, type SnapshotKey } from "./keys.ts";
import { sizesOf } from "./pieces.ts";
import type { EntryWriter, SnapshotStore } from "./snapshot-store.ts";
import type { State } from "./state.ts";

/** Two uses within a millisecond are told apart by this much. */
const TICK_MILLISECONDS = 0.01;

/** A snapshot that is taken in the middle of a pass, as each layer's recurrent state reaches its position. */
export interface Capture {
  saveRecurrent(stateIndex: number): void;
  /** Call it when the pass is over. */
  finish(): void;
  abort(): void;
}

export class PrefixCache {
  /** The entries that must not be evicted for now. */
  private pinned = new Set<string>();
  private lastUse = 0;

  /** An entry is written to every store that admits it, and read from the first that has it. */
  constructor(
    private readonly stores: SnapshotStore[],
    private readonly identity: string,
    private readonly isRecurrent: boolean,
    private readonly activeParameters: number,
  ) {}

  get isOn(): boolean {
    return this.stores.length > 0;
  }

  /** Sequences with different salts have different keys, so neither finds the other's snapshots. */
  keysOf(tokens: readonly number[], cacheSalt: string = ""): PrefixKeys {
    return new PrefixKeys(this.identity + cacheSalt, tokens);
  }

  /**
   * The longest cached prefix of a sequence of `length` tokens, if it is longer than `beyond`. The caller already has the
   * KV cache of the first `residentLength` positions. A model without recurrent state can be restored from KV blocks alone.
   */
  find(keys: PrefixKeys, length: number, beyond: number, residentLength: number): SnapshotKey | undefined {
    const cached = this.cachedNames();
    const blocks = keys.blocks(length);
    const missing = blocks.findIndex(
      (name, index) => (index + 1) * KV_BLOCK_TOKENS > residentLength && !cached.has(name),
    );
    const covered = KV_BLOCK_TOKENS * (missing < 0 ? blocks.length : missing);
    const key = snapshotsAmong(cached, keys, beyond, Math.min(length, covered + KV_BLOCK_TOKENS - 1)).findLast(
      (key) => (key.hasLogits || key.length < length) && (this.isRecurrent || key.length >= covered),
    );
    if (key || this.isRecurrent) return key;
    const fromBlocks = Math.min(covered, length - 1);
    return fromBlocks > beyond ? { name: "", length: fromBlocks, hasLogits: false } : undefined;
  }

  /** Runs `work`, and meanwhile evicts neither the snapshot nor its KV blocks. */
  whilePinned(keys: PrefixKeys, key: SnapshotKey | undefined, work: () => void): void {
    const before = this.pinned;
    this.pinned = new Set([...before, ...(key ? [key.name, ...blocksOf(keys, key)] : [])]);
    try {
      work();
    } finally {
      this.pinned = before;
    }
  }

  /** False if an entry was missing or damaged, in which case the state past `residentLength` is lost. */
  restore(keys: PrefixKeys, key: SnapshotKey, state: State, residentLength: number): boolean {
    const read = (name: string, into: Uint8Array[]): boolean => this.stores.some((store) => store.read(name, into));
    const isRestored =
      blocksOf(keys, key).every(
        (name, index) => (index + 1) * KV_BLOCK_TOKENS <= residentLength || read(name, blockPieces(state, index)),
      ) &&
      (!key.name || read(key.name, snapshotPieces(state, key)));
    if (isRestored) this.markUsed(partsOf(keys, key, [], []), []);
    else this.remove(key);
    return isRestored;
  }

  /** Takes a snapshot of a state that is not in a pass. `breakpoints` are those of the sequence's latest prompt. */
  save(keys: PrefixKeys, key: SnapshotKey, state: State, breakpoints: readonly number[]): void {
    const capture = this.capture(keys, key, state, breakpoints);
    for (const stateIndex of state.recurrentBytes.keys()) capture.saveRecurrent(stateIndex);
    capture.finish();
  }

  capture(keys: PrefixKeys, key: SnapshotKey, state: State, breakpoints: readonly number[]): Capture {
    const withLogits = keys.snapshot(key.length, true).name;
    const priority = this.prioritize(partsOf(keys, key, [], breakpoints), breakpoints).get(key.name) as number;
    const writers = new Map<SnapshotStore, EntryWriter>();
    const storesForBlocks = new Set(this.stores);
    this.whilePinned(keys, key, () => {
      for (const store of this.stores) {
        if (has(store, key.name) || has(store, withLogits)) continue;
        const writer = store.create(key.name, sizesOf(snapshotPieces(state, key)), priority, this.pinned);
        if (writer) writers.set(store, writer);
        // A recurrent model's KV blocks are of no use without the snapshot.
        else if (this.isRecurrent) storesForBlocks.delete(store);
      }
    });
    return {
      saveRecurrent(stateIndex) {
        for (const writer of writers.values()) writer.write(stateIndex, state.recurrentBytes[stateIndex]);
      },
      finish: () => {
        for (const [store, writer] of writers) {
          for (const [index, piece] of snapshotPieces(state, key).entries())
            if (index >= state.recurrentBytes.length) writer.write(index, piece);
          writer.commit();
          if (key.hasLogits) store.remove(keys.snapshot(key.length, false).name);
        }
        // Earlier turns are demoted first, so that they are the ones to make room for the new blocks.
        const earlier = snapshotsAmong(this.cachedNames(), keys, 0, key.length).filter(({ name }) => name !== key.name);
        const priorities = this.markUsed(partsOf(keys, key, earlier, breakpoints), breakpoints);
        this.whilePinned(keys, key, () => {
          for (const store of storesForBlocks) this.saveBlocks(store, keys.blocks(key.length), state, priorities);
        });
      },
      abort() {
        for (const writer of writers.values()) writer.abort();
      },
    };
  }

  remove({ name }: SnapshotKey): void {
    for (const store of name ? this.stores : []) store.remove(name);
  }

  close(): void {
    for (const store of this.stores) store.close();
  }

  private saveBlocks(store: SnapshotStore, blocks: string[], state: State, priorities: Map<string, number>): void {
    for (const [index, name] of blocks.entries()) {
      if (has(store, name)) continue;
      const pieces = blockPieces(state, index);
      const writer = store.create(name, sizesOf(pieces), priorities.get(name) as number, this.pinned);
      if (!writer) return;
      for (const [at, piece] of pieces.entries()) writer.write(at, piece);
      writer.commit();
    }
  }

  private cachedNames(): Set<string> {
    return new Set(this.stores.flatMap((store) => store.names()));
  }

  private prioritize(parts: PrefixPart[], breakpoints: readonly number[]): Map<string, number> {
    this.lastUse = Math.max(Date.now(), this.lastUse + TICK_MILLISECONDS);
    return prioritize(parts, breakpoints, this.activeParameters, this.lastUse);
  }

  /** Only the priority of an earlier snapshot may fall, since other sequences may depend on the blocks and breakpoints. */
  private markUsed(parts: PrefixPart[], breakpoints: readonly number[]): Map<string, number> {
    const priorities = this.prioritize(parts, breakpoints);
    for (const { name, kind } of parts) {
      const priority = priorities.get(name) as number;
      for (const store of this.stores) {
        const before = store.priorityOf(name);
        if (before !== undefined && (kind === "earlier" || priority > before)) store.setPriority(name, priority);
      }
    }
    return priorities;
  }
}

const has = (store: SnapshotStore, name: string): boolean => store.priorityOf(name) !== undefined;

/** A sequence's cached snapshots with more than `above` tokens and at most `most`, from the shortest. */
function snapshotsAmong(cached: Set<string>, keys: PrefixKeys, above: number, most: number): SnapshotKey[] {
  const lengths = [...new Set([...cached].map(lengthOf))].filter((length) => length > above && length <= most);
  return lengths
    .sort((a, b) => a - b)
    .flatMap((length) => [keys.snapshot(length, false), keys.snapshot(length, true)])
    .filter(({ name }) => cached.has(name));
}

/** The KV blocks that a prefix is restored from. Without a snapshot, the last of them may be needed only in part. */
const blocksOf = (keys: PrefixKeys, { name, length }: SnapshotKey): string[] =>
  keys.blocks(name ? length : length + KV_BLOCK_TOKENS - 1);

function partsOf(
  keys: PrefixKeys,
  latest: SnapshotKey,
  others: SnapshotKey[],
  breakpoints: readonly number[],
): PrefixPart[] {
  const snapshots = [...others, latest].map(({ name, length }): PrefixPart => {
    const isLatestOrBreakpoint = length === latest.length || breakpoints.includes(length);
    return { name, position: length, kind: isLatestOrBreakpoint ? "latestOrBreakpoint" : "earlier" };
  });
  const blocks = blocksOf(keys, latest).map(
    (name, i): PrefixPart => ({ name, position: i * KV_BLOCK_TOKENS, kind: "block" }),
  );
  return [...snapshots, ...blocks].sort((a, b) => a.position - b.position);
}

const blockPieces = (state: State, index: number): Uint8Array[] =>
  state.cacheBytes(index * KV_BLOCK_TOKENS, (index + 1) * KV_BLOCK_TOKENS);

function snapshotPieces(state: State, { length, hasLogits }: SnapshotKey): Uint8Array[] {
  const tail = state.cacheBytes(length - (length % KV_BLOCK_TOKENS), length);
  return [...state.recurrentBytes, ...tail, ...(hasLogits ? [state.logitBytes] : [])];
}
