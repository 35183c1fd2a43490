// The part of speculative decoding that an engine's replies share: the cost model, the memory for drafts, and the totals.
//
// Only a reply that has the engine to itself gets drafts. A batch of several replies already shares its reads of
// the weights, which is what drafts would gain.

import type { Decoder } from "../../models/forward/decoder.ts";
import { MOST_DRAFTS } from "../../models/network.ts";
import type { MemoryBudget } from "../memory-budget.ts";
import type { BatchEntry } from "../pass.ts";
import type { ComputeRequest } from "../request.ts";
import type { State } from "../state/state.ts";
import { type BlockParts, blockBytes } from "./block.ts";
import { Drafter, type ReplyLimits } from "./drafter.ts";
import { Gate } from "./gate.ts";
import { ModelPacing } from "./model-pacing.ts";

export interface SpeculationParts extends BlockParts {
  decoder: Decoder;
  memory: MemoryBudget;
  /** The draft model's active weights over this one's, if there is one. */
  draftSize: number | undefined;
}

export class Speculation {
  drafted = 0;
  accepted = 0;
  readonly gate: Gate;
  private readonly pacing: ModelPacing | undefined;
  /** When the current pass began, on the clock and in the time spent waiting for the disk. */
  private began = { at: 0, waited: 0 };

  constructor(private readonly parts: SpeculationParts) {
    this.gate = new Gate(parts.network.experts, parts.cache.holdsAll);
    this.pacing = parts.draftSize === undefined ? undefined : new ModelPacing(this.gate, parts.draftSize);
  }

  drafter(tokens: readonly number[], cachedTokens: number, limits: ReplyLimits): Drafter {
    return new Drafter(tokens, cachedTokens, limits, this.gate, this.pacing);
  }

  /** Adds draft tokens to the only entry of a pass that is about to start. */
  addDrafts(entry: BatchEntry, request: ComputeRequest): void {
    const { network, decoder, memory } = this.parts;
    const { sequence, tokens } = entry;
    const rows = Math.min(MOST_DRAFTS + 1, decoder.sizes.chunk) - tokens.length;
    if (rows < 0 || sequence.tokens.length + tokens.length < request.target.length) return;
    const state = sequence.state as State;
    // Drafts take memory that the expert cache can spare, and do not make the KV cache grow.
    const affordable = Math.floor((memory.spare + state.draftBytes) / blockBytes(network, 1));
    const most = Math.min(rows, affordable, state.positions - request.target.length);
    entry.drafts = most > 0 ? (request.draft?.(most) ?? []) : [];
    const growth = blockBytes(network, entry.drafts.length) - state.draftBytes;
    if (growth > 0) memory.resizeExpertCache(growth);
    this.began = this.now();
  }

  /** Call it when that pass has ended. */
  timePass({ tokens, drafts = [] }: BatchEntry): void {
    const { at, waited } = this.now();
    this.drafted += drafts.length;
    if (drafts.length > 0) this.parts.memory.resizeExpertCache();
    this.gate.time(tokens.length - 1 + drafts.length, at - this.began.at, waited - this.began.waited);
  }

  private now(): { at: number; waited: number } {
    return { at: performance.now(), waited: 1000 * this.parts.cpu.seconds().disk };
  }
}
