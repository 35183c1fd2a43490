// Prompt lookup decoding: where the latest tokens occurred earlier in the context, what followed them is the draft.

import type { Draft, DraftSource } from "./sources.ts";

/** For matches of at least each length, the chance that the next token is the same, before anything has been learnt. */
const PRIORS = [
  [1, 0.15],
  [2, 0.3],
  [3, 0.45],
  [4, 0.6],
  [6, 0.75],
  [9, 0.88],
  [16, 0.94],
  [32, 0.97],
];
const MAX_MATCH_TOKENS = 32;
/** The learning rate of the log-odds that all matches share, since a reply copies much or little as a whole. */
const SHARED_LEARNING_RATE = 0.3;
/** The learning rate of the log-odds of one kind of match. */
const KIND_LEARNING_RATE = 0.3;
/** The initial penalty, in log-odds, of a match when an equally long one continues differently. */
const DISPUTED = -1;
/** The lengths, in tokens, of the n-grams by which earlier occurrences are looked up. */
const NGRAM_SIZES = [3, 1];
/** How many of the latest occurrences of each n-gram are compared. */
const MAX_CANDIDATES = 24;
/** When an edit interrupts a copy, its continuation is looked for within this many tokens. */
const RESUME_WINDOW_TOKENS = 12;
/** A match in that range counts as this many tokens longer. */
const RESUME_BONUS_TOKENS = 5;

const kindOf = (length: number, isDisputed: boolean): number =>
  2 * PRIORS.findLastIndex(([least]) => length >= least) + Number(isDisputed);

/** The places in a text that end with the same few tokens, latest first. A place is the index after them. */
class NgramIndex {
  private readonly latest = new Map<number, number>();
  readonly earlier: number[] = [0];

  constructor(private readonly order: number) {}

  /** Call it for each place in turn. */
  add(tokens: readonly number[], place: number): void {
    let key = 0;
    for (let i = Math.max(0, place - this.order); i < place; i++) key = (Math.imul(key, 0x9e3779b1) + tokens[i]) | 0;
    this.earlier.push(this.latest.get(key) ?? 0);
    this.latest.set(key, place);
  }
}

export class Copies implements DraftSource {
  private readonly ngrams = NGRAM_SIZES.map((order) => new NgramIndex(order));
  /** By `kindOf`. */
  private readonly logOdds = PRIORS.flatMap(([, prior]) =>
    [0, DISPUTED].map((more) => Math.log(prior / (1 - prior)) + more),
  );
  private sharedLogOdds = 0;
  /** Where the best match goes on, and how good it is. */
  private match = { place: 0, length: 0, isDisputed: false };
  /** Where the last long copy had got to. */
  private anchor = 0;

  /** `tokens` is the prompt, and grows by each token before that is seen. */
  constructor(private readonly tokens: readonly number[]) {
    for (let place = 1; place <= tokens.length; place++) for (const ngrams of this.ngrams) ngrams.add(tokens, place);
    this.findMatch();
  }

  propose(most: number): Draft {
    const { place, length, isDisputed } = this.match;
    const draft: Draft = { tokens: [], chances: [] };
    // A copy may run on into what it has itself written.
    for (let i = 0; i < most && length > 0; i++) {
      draft.tokens.push(this.tokens[place + i] ?? draft.tokens[place + i - this.tokens.length]);
      draft.chances.push(this.chanceOf(kindOf(length + i, isDisputed && i === 0)));
    }
    return draft;
  }

  see(token: number, counts: boolean): void {
    const { place, length, isDisputed } = this.match;
    if (counts && length > 0) {
      const kind = kindOf(length, isDisputed);
      const error = Number(this.tokens[place] === token) - this.chanceOf(kind);
      this.sharedLogOdds += SHARED_LEARNING_RATE * error;
      this.logOdds[kind] += KIND_LEARNING_RATE * error;
    }
    for (const ngrams of this.ngrams) ngrams.add(this.tokens, this.tokens.length);
    this.findMatch();
  }

  private chanceOf(kind: number): number {
    return 1 / (1 + Math.exp(-this.logOdds[kind] - this.sharedLogOdds));
  }

  private findMatch(): void {
    const { tokens, anchor } = this;
    const end = tokens.length;
    let best = { place: 0, length: 0, isDisputed: false };
    const consider = (place: number, bonus: number): void => {
      let length = 0;
      while (length < MAX_MATCH_TOKENS && length < place && tokens[place - 1 - length] === tokens[end - 1 - length])
        length++;
      if (length === 0 || place >= end) return;
      if (length + bonus > best.length) best = { place, length: length + bonus, isDisputed: false };
      else if (length + bonus === best.length && tokens[place] !== tokens[best.place]) best.isDisputed = true;
    };
    consider(this.match.place + 1, 0);
    for (let place = anchor + 1; anchor > 0 && place <= anchor + RESUME_WINDOW_TOKENS; place++)
      consider(place, RESUME_BONUS_TOKENS);
    for (const { earlier } of this.ngrams)
      for (let [place, left] = [earlier[end], MAX_CANDIDATES]; place > 0 && left > 0; place = earlier[place], left--)
        consider(place, 0);
    this.match = best;
    if (best.length >= 2 * RESUME_BONUS_TOKENS) this.anchor = best.place;
  }
}
