// When to ask the draft model for tokens. Unlike the other sources it takes time, even to find out that it is of no use,
// so after its first few drafts it may only spend a small share of the time that replies take, unless it pays.

import { MOST_DRAFTS } from "../../models/network.ts";
import type { Gate } from "./gate.ts";
import { AcceptanceRate } from "./sources.ts";

/** The share of the main model's time that may go to trials of a draft model that is not paying. */
const TRIAL_SHARE = 0.01;
/** The most time that can be saved up for trials, in passes of the main model. */
const MAX_CREDIT_PASSES = 64;
/** The draft model's acceptance rate counts as unknown until this many of its tokens have been checked. */
const MIN_TRIAL_TOKENS = 5;
/** The draft model is not tried if it would not pay even at this acceptance rate. */
const OPTIMISTIC_ACCEPTANCE = 0.9;
/** The draft model's time to prefill a token, as a share of its time to decode one. */
const PREFILL_COST = 0.25;
const LEARNING_RATE = 0.2;

export class ModelPacing {
  readonly acceptance = new AcceptanceRate(0.5);
  private credit = 0;
  private isTrial = false;
  /** The moving average of the time to draft one token. */
  private milliseconds: number | undefined;

  /** `size` is the draft model's active weights over the main model's. */
  constructor(
    private readonly gate: Gate,
    private readonly size: number,
  ) {}

  /**
   * How many tokens to draft, if `unread` tokens need a prefill first and another source promises the speedup `rival`.
   */
  wanted(unread: number, rival: number): number {
    const { gate, acceptance } = this;
    const pass = gate.passMilliseconds;
    if (pass === undefined) return 0;
    const each = this.milliseconds === undefined ? this.size * gate.computeShare : this.milliseconds / pass;
    const choose = (chance: number) => gate.choose({ chances: Array(MOST_DRAFTS).fill(chance) }, each);
    const { count, gain } = choose(acceptance.chance);
    this.isTrial = acceptance.tries < MIN_TRIAL_TOKENS || count === 0;
    if (!this.isTrial) return gain > rival ? count : 0;
    const isAffordable = acceptance.tries < MIN_TRIAL_TOKENS || this.credit >= each * (1 + PREFILL_COST * unread);
    return isAffordable && choose(OPTIMISTIC_ACCEPTANCE).gain > rival ? 1 : 0;
  }

  /** Takes what the last request for `count` tokens cost. */
  spend(milliseconds: number, count: number, unread: number): void {
    const each = milliseconds / (count + PREFILL_COST * Math.max(0, unread - 1));
    this.milliseconds = (1 - LEARNING_RATE) * (this.milliseconds ?? each) + LEARNING_RATE * each;
    if (this.isTrial) this.credit -= milliseconds / (this.gate.passMilliseconds as number);
  }

  /** Takes the time of the main model's own work, in plain passes. */
  earn(passes: number): void {
    this.credit = Math.min(MAX_CREDIT_PASSES, this.credit + TRIAL_SHARE * passes);
  }
}
