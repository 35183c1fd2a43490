// Drafts for one reply: asks each source, and takes the draft from which the gate expects the greatest speedup.

import { MOST_DRAFTS } from "../../models/network.ts";
import { Copies } from "./copies.ts";
import type { Gate } from "./gate.ts";
import type { ModelPacing } from "./model-pacing.ts";
import { AcceptanceRate, type DraftSource, ExternalDrafts } from "./sources.ts";

/** What the caller's thread expects the reply to go on with. */
export interface Expected {
  /** What a grammar forces. Its cut into tokens is a guess, as is the order of an object's keys. */
  forced?: readonly number[];
  /** The draft model's tokens, and what they took. */
  written?: { tokens: readonly number[]; milliseconds: number };
}

/** The tokens that may end a reply, and the length at which the sequence is whole without one. */
export interface Ending {
  tokens: ReadonlySet<number>;
  length: number;
}

const FORCED_PRIOR = 0.85;
/** The time to prefill a token, as a share of the time to decode one. */
const PREFILL_COST = 0.1;

export class Drafter {
  private readonly forced = new ExternalDrafts(new AcceptanceRate(FORCED_PRIOR));
  private readonly written: ExternalDrafts | undefined;
  private readonly sources: DraftSource[];
  /** The length of the text when the draft model last read it, and the tokens that it was last asked for. */
  private read: number;
  private asked = 0;

  /** `tokens` grows by each token before that is seen. The first `reused` are of an earlier turn. */
  constructor(
    private readonly tokens: readonly number[],
    reused: number,
    private readonly ending: Ending,
    private readonly gate: Gate,
    private readonly pacing: ModelPacing | undefined,
  ) {
    this.written = pacing && new ExternalDrafts(pacing.odds);
    this.sources = [new Copies(tokens), this.forced, ...(this.written ? [this.written] : [])];
    this.read = reused;
    pacing?.earn(PREFILL_COST * (tokens.length - reused));
  }

  see(token: number): void {
    // What a grammar forces says nothing of how well the other sources guess.
    const counts = this.forced.propose(1).tokens[0] !== token;
    for (const source of this.sources) source.see(token, counts || source === this.forced);
    this.pacing?.earn(1);
  }

  expect({ forced, written }: Expected): void {
    if (forced) this.forced.offer(forced);
    if (!written) return;
    this.written?.offer(written.tokens);
    this.pacing?.spend(written.milliseconds, this.asked, this.tokens.length - this.read);
    this.read = this.tokens.length + written.tokens.length - 1;
  }

  /** How many tokens the draft model should write now. */
  wanted(): number {
    const unread = Math.max(1, this.tokens.length - this.read);
    this.asked = Math.min(this.room(), this.pacing?.wanted(unread, this.best(MOST_DRAFTS).gain) ?? 0);
    return this.asked;
  }

  draft(most: number): number[] {
    return this.best(most).tokens;
  }

  /** No pass follows a reply's last token. */
  private room(): number {
    return Math.max(0, this.ending.length - 1 - this.tokens.length);
  }

  private best(most: number): { tokens: number[]; gain: number } {
    const choices = this.sources.map((source) => {
      const { tokens, chances } = source.propose(Math.min(most, this.room()));
      // A negative number is a part of an image.
      const end = tokens.findIndex((token) => token < 0 || this.ending.tokens.has(token));
      const { count, gain } = this.gate.choose({ chances: end < 0 ? chances : chances.slice(0, end) });
      return { tokens: tokens.slice(0, count), gain };
    });
    return choices.reduce((a, b) => (b.gain > a.gain ? b : a));
  }
}
