// One sequence of tokens on the engine's thread: what its state holds, and how it gets as near as it can to other tokens
// without computing any.

import type { Network } from "../../models/network.ts";
import { WasteError } from "../../util/errors.ts";
import { alignedCommonLength } from "../../util/prefix.ts";
import { commonLength } from "../../util/units.ts";
import type { DraftBlock } from "../speculation/block.ts";
import type { SnapshotKey } from "./names.ts";
import type { Snapshots } from "./snapshots.ts";
import { State, type StatePlan } from "./state.ts";
import type { SavedState } from "./state-file.ts";

const RESTORE_TRIES = 8;

export interface SequenceContext {
  network: Network;
  plan: StatePlan;
  snapshots: Snapshots;
}

/** Whose computed tokens a sequence may reuse. */
export interface CacheScope {
  /** It finds only the snapshots of sequences with the same salt. */
  cacheSalt?: string;
  /** It serves several callers, so reuse that would end inside a message is rounded down to a whole block. */
  isShared?: boolean;
}

export class Sequence {
  /** The tokens that the state holds. */
  tokens: number[] = [];
  /** Whether the state's logits are those after the last token. */
  hasLogits = false;
  /** Undefined while the sequence is empty and holds no memory. */
  state: State | undefined;
  /** A snapshot between two batches of a prefill, which is needed only until the next. */
  interim: SnapshotKey | undefined;
  /** The length of its system prompt and tools, or 0. */
  opening = 0;
  /** Whether its reader may be about to ask for the next token, and when its last request ended. */
  isReplying = false;
  servedAt = 0;
  /** Drafts after the tokens, or among their last. While there are any, the recurrent state may be behind. */
  block: DraftBlock | undefined;
  private savedLength = 0;
  /** The lengths at which its prompts, and their system prompts, messages and documents, end. */
  private boundaries = new Set<number>();

  constructor(
    private readonly context: SequenceContext,
    readonly scope: CacheScope,
  ) {}

  /** How many of its tokens count as held for `target`. */
  commonLength(target: readonly number[]): number {
    const { tokens, boundaries, scope } = this;
    return scope.isShared ? alignedCommonLength(tokens, boundaries, target) : commonLength(tokens, target);
  }

  /** Call it once the tokens that it holds are the start of the prompt that has these boundaries. */
  addBoundaries(lengths: readonly number[]): void {
    if (!this.scope.isShared) return;
    this.boundaries = new Set([...[...this.boundaries].filter((end) => end <= this.tokens.length), ...lengths]);
  }

  /**
   * Makes the state that of the longest start of `target` that it, or a snapshot, has. What it held is kept as a snapshot
   * first, since a pass cannot be undone. Room must have been made for `target`.
   */
  reuseLongestPrefix(target: readonly number[], mayReuse: boolean): void {
    const { snapshots, network } = this.context;
    this.commit();
    this.state?.freeDraftMemory();
    const held = mayReuse ? this.commonLength(target) : 0;
    const isStart = held === this.tokens.length && (held < target.length || this.hasLogits);
    // One more token is how a caller decodes, and is worth no snapshot.
    if (isStart && held > 0 && target.length - held <= 1) {
      this.reserve(target.length);
      return;
    }
    const usable = isStart ? held : network.states.length > 0 ? 0 : Math.min(held, target.length - 1);
    const names = snapshots.isOn && mayReuse ? snapshots.namesOf(target, this.scope.cacheSalt) : undefined;
    let key = names && snapshots.find(names, target.length, usable, held);
    if (names) snapshots.sparing(names, key, () => this.keep());
    else this.keep();
    this.interim = undefined;
    this.tokens.length = held;
    this.addBoundaries([]);
    const state = this.reserve(target.length);
    if (!names || !key) {
      if (!isStart) this.rewind(usable);
      return;
    }
    // A restore that fails has spoilt the state, so the next ones rely on none of it.
    for (let tries = 0; key && tries < RESTORE_TRIES; tries++) {
      if (snapshots.restore(names, key, state, tries === 0 ? held : 0)) {
        this.become(target.slice(0, key.length), key.hasLogits);
        return;
      }
      key = snapshots.find(names, target.length, 0, 0);
    }
    this.rewind(0);
  }

  /** Takes one more token without a pass, if it is the next of the drafts. */
  accept(token: number): boolean {
    const isDrafted = this.block?.accept(token) === true;
    if (isDrafted) this.tokens.push(token);
    return isDrafted;
  }

  /** Makes all of the state that of the tokens, and drops the drafts that are left. */
  commit(): void {
    this.block?.commit();
    this.block = undefined;
  }

  /** Makes room for this many positions. */
  reserve(positions: number): State {
    this.commit();
    this.state ??= new State(this.context.network, this.context.plan);
    this.state.reserve(positions, this.tokens.length);
    return this.state;
  }

  /** Takes a snapshot, unless there is one. The state must not be in a pass. */
  keep(): SnapshotKey | undefined {
    const { snapshots } = this.context;
    if (!snapshots.isOn || !this.state || this.tokens.length === this.savedLength) return undefined;
    if (this.state.overflowError) return undefined;
    this.commit();
    const names = snapshots.namesOf(this.tokens, this.scope.cacheSalt);
    const key = names.key(this.tokens.length, this.hasLogits);
    snapshots.save(names, key, this.state, this.tokens.length === this.opening);
    this.savedLength = this.tokens.length;
    return key;
  }

  /** Room must have been made for its tokens. */
  load(saved: SavedState): void {
    this.keep();
    this.rewind(0);
    if (saved.tokens.length === 0) return;
    if (!saved.fill(this.reserve(saved.tokens.length))) {
      this.rewind(0);
      throw new WasteError(
        "io",
        "the file changed while it was being read, or holds values that overflow the f16 KV cache",
      );
    }
    this.become(saved.tokens, saved.hasLogits);
    this.savedLength = 0;
  }

  /** Attention caches can be cut anywhere, but a recurrent state only goes back to the start. */
  rewind(length: number): void {
    if (length === 0) this.state?.clear();
    this.become(this.tokens.slice(0, length), false);
  }

  /** After a pass that was given up half way, a recurrent state is of no use. */
  forgetPass(): void {
    this.rewind(this.context.network.states.length > 0 ? 0 : this.tokens.length);
  }

  /** Gives its memory back. */
  release(): void {
    this.state?.release();
    this.state = undefined;
    this.become([], false);
  }

  private become(tokens: number[], hasLogits: boolean): void {
    this.block = undefined;
    this.tokens = tokens;
    this.hasLogits = hasLogits;
    this.savedLength = tokens.length;
  }
}
