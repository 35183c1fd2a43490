// A pass through the model that has been started, for one sequence or several. In mid-pass the layers stand at different
// positions, so it must be finished, or its sequences lose their recurrent state.

import type { Decoder, Segment } from "../models/forward/decoder.ts";
import type { Steps } from "../models/forward/expert-runner.ts";
import { type BlockParts, DraftBlock } from "./speculation/block.ts";
import type { Sequence } from "./state/sequence.ts";
import type { Capture, Snapshots } from "./state/snapshots.ts";
import type { State } from "./state/state.ts";
import type { Tracer } from "./tracer.ts";

export type LogitsListener = (position: number, logits: Float32Array) => void;

/** The tokens that a pass adds to one sequence. */
export interface BatchEntry {
  sequence: Sequence;
  tokens: number[];
  /** Lengths at which to take a snapshot, ascending, after the first of the tokens and before the last. */
  stops: number[];
  /** Gets the logits of every position. */
  listener?: LogitsListener;
  /** Draft tokens to verify after `tokens`. Only a reply that has the pass to itself has them. */
  drafts?: number[];
}

export interface PassParts extends BlockParts {
  decoder: Decoder;
  snapshots: Snapshots;
  tracer: Tracer | undefined;
}

interface Member extends BatchEntry {
  segment: Segment;
  captures: Capture[];
  block: DraftBlock | undefined;
}

export class Pass {
  readonly members = new Map<Sequence, Member>();
  readonly steps: Steps;

  constructor(
    private readonly parts: PassParts,
    entries: BatchEntry[],
  ) {
    for (const entry of entries) this.members.set(entry.sequence, this.enrol(entry));
    const segments = [...this.members.values()].map(({ segment }) => segment);
    // A pass with draft tokens is batch-invariant, so speculation changes no bit of a reply, in any precision.
    this.steps = parts.decoder.pass(segments, entries[0].drafts !== undefined);
  }

  /** Whether the sequence will hold a prefix of `target` when the pass is over. */
  leadsTo(sequence: Sequence, target: readonly number[]): boolean {
    const starts = (part: readonly number[], at: number): boolean => part.every((token, i) => token === target[at + i]);
    return starts(sequence.tokens, 0) && starts(this.members.get(sequence)?.tokens ?? [], sequence.tokens.length);
  }

  finish(): void {
    this.parts.tracer?.write(this.members.values());
    for (const { sequence, tokens, captures, block } of this.members.values()) {
      for (const token of tokens) sequence.tokens.push(token);
      sequence.hasLogits = true;
      sequence.block = block;
      for (const capture of captures) {
        if (sequence.state?.overflowError) capture.abort();
        else capture.finish();
      }
    }
    this.parts.cache.abandon();
  }

  /** Takes a sequence out. The decoder lets go of its state at the next layer. */
  evict(sequence: Sequence): void {
    const member = this.members.get(sequence);
    if (member) member.segment.isLeaving = true;
  }

  /** Settles the sequences that the decoder has let go of, or all of them if the pass is given up. */
  dismiss(all: boolean, isUntouched: boolean = false): void {
    for (const { sequence, segment, captures } of this.members.values()) {
      if (!all && !segment.hasLeft) continue;
      for (const capture of captures) capture.abort();
      if (!isUntouched) sequence.forgetPass();
      this.members.delete(sequence);
    }
    if (all) this.parts.cache.abandon();
  }

  private enrol(entry: BatchEntry): Member {
    const { snapshots } = this.parts;
    const { sequence, tokens, stops, listener, drafts = [] } = entry;
    sequence.commit();
    const state = sequence.state as State;
    const position = sequence.tokens.length;
    const keys =
      stops.length > 0 ? snapshots.keysOf([...sequence.tokens, ...tokens], sequence.scope.cacheSalt) : undefined;
    const captures = keys
      ? stops.map((length) => snapshots.capture(keys, keys.snapshot(length, false), state, sequence.breakpoints))
      : [];
    this.parts.tracer?.clear(state);
    state.stops = stops;
    state.onStop = (index, slot) => captures[index].take(slot);
    const end = position + tokens.length;
    const block = drafts.length > 0 ? new DraftBlock(this.parts, state, end, drafts) : undefined;
    state.drafted = block;
    const onLogits: Segment["onLogits"] = (at, logits) => {
      listener?.(at, logits);
      if (at >= end - 1) (block && at >= end ? block.logits.row(at - end) : state.logits.row(0)).set(logits);
    };
    const outputs = listener ? tokens.length : 1 + drafts.length;
    return {
      ...entry,
      captures,
      block,
      segment: { state, position, tokens: block ? tokens.concat(drafts) : tokens, outputs, onLogits },
    };
  }
}
