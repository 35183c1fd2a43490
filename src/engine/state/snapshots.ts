// Snapshots of sequences, found again by their tokens.
//
// The attention caches are stored in blocks of positions, each named by a hash of every token up to its end, so a
// conversation's snapshots share them. Under a snapshot's own key is the rest of a state at one length: the recurrent
// state, the caches after the last whole block, and the logits if they were computed.

import { BLOCK } from "../../util/prefix.ts";
import { idOf, lengthOf, Names, type SnapshotKey } from "./names.ts";
import { sizesOf } from "./pieces.ts";
import type { Draft, SnapshotStore } from "./snapshot-store.ts";
import type { State } from "./state.ts";
import type { Note } from "./worth.ts";

/** Of the kept starts of a snapshot, those that its note lists. An opening may come after a long prompt's intervals. */
const [FIRST_ANCESTORS, LAST_ANCESTORS] = [10, 6];

/** A snapshot whose recurrent state is handed over layer by layer, in the middle of a pass. */
export interface Capture {
  take(slot: number): void;
  /** Call it when the pass is over. */
  finish(): void;
  abort(): void;
}

export class Snapshots {
  /** Nothing here is dropped to make room. */
  private spared = new Set<string>();

  /** A blob goes to every store that has room, and comes from the first that has it. */
  constructor(
    private readonly stores: SnapshotStore[],
    private readonly identity: string,
    private readonly isRecurrent: boolean,
    /** The weights that a token meets. */
    private readonly cost: number,
  ) {}

  get isOn(): boolean {
    return this.stores.length > 0;
  }

  /** Tokens with different salts have different names, so neither finds the other's snapshots. */
  namesOf(tokens: readonly number[], cacheSalt: string = ""): Names {
    return new Names(this.identity + cacheSalt, tokens);
  }

  /**
   * The longest start of a sequence of `length` tokens that can be restored, if it is longer than `beyond`. The caches
   * of the first `held` positions are at hand already. Without recurrent state, blocks alone will do.
   */
  find(names: Names, length: number, beyond: number, held: number): SnapshotKey | undefined {
    const present = this.present();
    const blocks = names.blocks(length);
    const missing = blocks.findIndex((name, index) => (index + 1) * BLOCK > held && !present.has(name));
    const covered = BLOCK * (missing < 0 ? blocks.length : missing);
    const lengths = new Set([...present].map(lengthOf));
    const candidates = [...lengths].filter((at) => at > beyond && at <= length && at < covered + BLOCK);
    for (const at of candidates.sort((a, b) => b - a)) {
      const key = [true, false].map((logits) => names.key(at, logits)).find(({ name }) => present.has(name));
      if (key && (key.hasLogits || at < length) && (this.isRecurrent || at >= covered)) return key;
    }
    const bare = Math.min(covered, length - 1);
    return !this.isRecurrent && bare > beyond ? { name: "", length: bare, hasLogits: false } : undefined;
  }

  /** Runs `work`, and meanwhile drops nothing that `key` needs. */
  sparing(names: Names, key: SnapshotKey | undefined, work: () => void): void {
    const before = this.spared;
    this.spared = new Set([...before, ...(key ? [key.name, ...names.blocks(key.length + BLOCK - 1)] : [])]);
    try {
      work();
    } finally {
      this.spared = before;
    }
  }

  /** False if something was missing or damaged, in which case the state past `held` is lost. */
  restore(names: Names, key: SnapshotKey, state: State, held: number): boolean {
    const blocks = names.blocks(key.name ? key.length : key.length + BLOCK - 1);
    const read = (name: string, into: Uint8Array[]): boolean => this.stores.some((store) => store.read(name, into));
    const whole =
      blocks.every((name, i) => (i + 1) * BLOCK <= held || read(name, state.cacheBytes(i * BLOCK, (i + 1) * BLOCK))) &&
      (!key.name || read(key.name, piecesOf(state, key)));
    if (!whole) {
      this.remove(key);
      return false;
    }
    for (const store of this.stores) store.countUse(key.name || blocks[blocks.length - 1]);
    this.use([key.name, ...blocks.toReversed()]);
    return true;
  }

  /** Keeps the state as it stands. */
  save(names: Names, key: SnapshotKey, state: State, isOpening: boolean): void {
    const capture = this.capture(names, key, state, isOpening);
    for (const slot of state.recurrentBytes.keys()) capture.take(slot);
    capture.finish();
  }

  capture(names: Names, key: SnapshotKey, state: State, isOpening: boolean): Capture {
    const better = key.hasLogits ? undefined : names.key(key.length, true).name;
    const drafts = new Map<SnapshotStore, Draft>();
    const refusing = new Set<SnapshotStore>();
    const block = names.blocks(key.length).at(-1);
    const note: Note = { cost: this.cost, uses: 0, isOpening, ancestors: this.ancestors(names, key.length), block };
    this.sparing(names, key, () => {
      for (const store of this.stores) {
        if (store.touch(key.name) || (better && store.touch(better))) continue;
        const draft = store.create(key.name, sizesOf(piecesOf(state, key)), { ...note }, this.spared);
        if (draft) drafts.set(store, draft);
        else if (this.isRecurrent) refusing.add(store);
      }
    });
    return {
      take(slot) {
        for (const draft of drafts.values()) draft.write(slot, state.recurrentBytes[slot]);
      },
      finish: () => {
        for (const [store, draft] of drafts) {
          for (const [index, piece] of piecesOf(state, key).entries())
            if (index >= state.recurrentBytes.length) draft.write(index, piece);
          draft.commit();
          if (key.hasLogits) store.remove(names.key(key.length, false).name);
        }
        const stores = this.stores.filter((store) => !refusing.has(store));
        this.sparing(names, key, () => this.saveBlocks(stores, names, key.length, state));
      },
      abort() {
        for (const draft of drafts.values()) draft.abort();
      },
    };
  }

  remove({ name }: SnapshotKey): void {
    for (const store of name ? this.stores : []) store.remove(name);
  }

  close(): void {
    for (const store of this.stores) store.close();
  }

  private present(): Set<string> {
    return new Set(this.stores.flatMap((store) => store.names()));
  }

  private ancestors(names: Names, length: number): string[] {
    const all = [...this.present()];
    const present = new Set(all.map(idOf));
    const lengths = [...new Set(all.map(lengthOf))].filter((at) => at > 0 && at < length);
    const ids = lengths
      .sort((a, b) => a - b)
      .map((at) => idOf(names.key(at, false).name))
      .filter((id) => present.has(id));
    return ids.filter((_, i) => i < FIRST_ANCESTORS || i >= ids.length - LAST_ANCESTORS);
  }

  private saveBlocks(stores: SnapshotStore[], names: Names, length: number, state: State): void {
    const blocks = names.blocks(length);
    const cost = this.isRecurrent ? 0 : this.cost;
    for (const store of stores) {
      for (const [index, name] of blocks.entries()) {
        if (store.touch(name)) continue;
        const pieces = state.cacheBytes(index * BLOCK, (index + 1) * BLOCK);
        const draft = store.create(
          name,
          sizesOf(pieces),
          { cost, uses: 0, isOpening: false, ancestors: [], block: blocks[index - 1] },
          this.spared,
        );
        if (!draft) break;
        for (const [at, piece] of pieces.entries()) draft.write(at, piece);
        draft.commit();
      }
    }
    this.use(blocks.toReversed());
  }

  private use(names: string[]): void {
    for (const store of this.stores) for (const name of names) if (name) store.touch(name);
  }
}

function piecesOf(state: State, { length, hasLogits }: SnapshotKey): Uint8Array[] {
  const tail = state.cacheBytes(length - (length % BLOCK), length);
  return [...state.recurrentBytes, ...tail, ...(hasLogits ? [state.logitBytes] : [])];
}
