// Drafts for one reply: asks each source, and takes the draft from which the gate expects the greatest speedup.

import { MOST_DRAFTS } from "../../models/network.ts";
import { Copies } from "./copies.ts";
import type { Gate } from "./gate.ts";
import type { ModelPacing } from "./model-pacing.ts";
import { AcceptanceRate, type DraftSource, ExternalDrafts } from "./sources.ts";

/** Draft tokens that come from the caller's thread. */
export interface CallerDrafts {
  /** The text that a grammar forces next. Its tokenization is a guess, as is the order of an object's keys. */
  grammarDraft?: readonly number[];
  /** The draft model's tokens, and the time that it took to write them. */
  modelDraft?: { tokens: readonly number[]; milliseconds: number };
}

/** A draft never goes past the end of its reply. */
export interface ReplyLimits {
  /** The tokens that may end the reply. */
  stopTokens: ReadonlySet<number>;
  /** The greatest length of the prompt and the reply together. */
  maxLength: number;
}

const GRAMMAR_ACCEPTANCE_PRIOR = 0.85;
/** The time to prefill a token, as a share of the time to decode one. */
const PREFILL_COST = 0.1;

export class Drafter {
  private readonly grammar = new ExternalDrafts(new AcceptanceRate(GRAMMAR_ACCEPTANCE_PRIOR));
  private readonly draftModel: ExternalDrafts | undefined;
  private readonly sources: DraftSource[];
  /** The length of the text that the draft model has already computed. */
  private read: number;
  /** How many tokens the draft model was last asked for. */
  private asked = 0;

  /** The owner appends each new token to `tokens` before it calls `see`. The first `cachedTokens` are of an earlier turn. */
  constructor(
    private readonly tokens: readonly number[],
    cachedTokens: number,
    private readonly limits: ReplyLimits,
    private readonly gate: Gate,
    private readonly pacing: ModelPacing | undefined,
  ) {
    this.draftModel = pacing && new ExternalDrafts(pacing.acceptance);
    this.sources = [new Copies(tokens), this.grammar, ...(this.draftModel ? [this.draftModel] : [])];
    this.read = cachedTokens;
    pacing?.earn(PREFILL_COST * (tokens.length - cachedTokens));
  }

  see(token: number): void {
    // What a grammar forces says nothing of how well the other sources guess.
    const counts = this.grammar.propose(1).tokens[0] !== token;
    for (const source of this.sources) source.see(token, counts || source === this.grammar);
    this.pacing?.earn(1);
  }

  offer({ grammarDraft, modelDraft }: CallerDrafts): void {
    if (grammarDraft) this.grammar.offer(grammarDraft);
    if (!modelDraft) return;
    this.draftModel?.offer(modelDraft.tokens);
    this.pacing?.spend(modelDraft.milliseconds, this.asked, this.tokens.length - this.read);
    this.read = this.tokens.length + modelDraft.tokens.length - 1;
  }

  /** How many tokens the draft model should write now. */
  wantedFromDraftModel(): number {
    const unread = Math.max(1, this.tokens.length - this.read);
    this.asked = Math.min(this.room(), this.pacing?.wanted(unread, this.best(MOST_DRAFTS).gain) ?? 0);
    return this.asked;
  }

  draft(most: number): number[] {
    return this.best(most).tokens;
  }

  /** The most draft tokens that can be of use, given that no pass follows a reply's last token. */
  private room(): number {
    return Math.max(0, this.limits.maxLength - 1 - this.tokens.length);
  }

  private best(most: number): { tokens: number[]; gain: number } {
    const choices = this.sources.map((source) => {
      const { tokens, chances } = source.propose(Math.min(most, this.room()));
      // A negative number is a part of an image.
      const end = tokens.findIndex((token) => token < 0 || this.limits.stopTokens.has(token));
      const { count, gain } = this.gate.choose({ chances: end < 0 ? chances : chances.slice(0, end) });
      return { tokens: tokens.slice(0, count), gain };
    });
    return choices.reduce((a, b) => (b.gain > a.gain ? b : a));
  }
}
