// Decides how many draft tokens are worth verifying, from their chances of acceptance and the cost of longer passes.
// Costs are in plain passes, which decode one token with no drafts.
//
// A first estimate of the cost follows from the model's shape: each draft adds arithmetic, and the reads of the experts
// that it does not share with the others. Timed passes then correct it, for each number of drafts.

import { type ExpertShape, MOST_DRAFTS } from "../../models/network.ts";
import { expertsUsed } from "../../plan/expert-reuse.ts";
import { clamp } from "../../util/units.ts";
import type { Draft } from "./sources.ts";

/** The compute that each draft token adds to a pass, as a share of a single-token pass. */
const COMPUTE_SHARE = 0.5;
/** A block has to promise this much more than plain decoding, since its estimates are uncertain. */
const MIN_SPEEDUP = 1.08;
/** How far one timed pass without drafts moves the estimates. */
const PLAIN_LEARNING_RATE = 0.15;
/** How far one timed pass with drafts moves the corrections. */
const DRAFT_LEARNING_RATE = 0.35;
/** Each pass without drafts multiplies the corrections by this, so that none lasts for ever. */
const CORRECTION_DECAY = 0.998;
/** A pass that takes over twice its estimate has probably met a stall. */
const MAX_LOG_ERROR = Math.LN2;

const sizeClass = (drafts: number): number => Math.round(Math.log2(drafts));

export interface Choice {
  count: number;
  /** Tokens for each unit of time, against plain decoding. */
  gain: number;
}

export class Gate {
  /** The logarithm of a plain pass's milliseconds. */
  private logPassMilliseconds: number | undefined;
  /** The share of a plain pass that is spent waiting for the disk. */
  private diskShare: number;
  /** By size class, the logarithm of what drafts add to a pass over its first estimate. */
  private readonly corrections = new Float64Array(sizeClass(MOST_DRAFTS) + 1);

  constructor(
    private readonly experts: ExpertShape,
    isCached: boolean,
  ) {
    this.diskShare = isCached ? 0 : 0.5;
  }

  /** Undefined until a plain pass has been timed. */
  get passMilliseconds(): number | undefined {
    return this.logPassMilliseconds === undefined ? undefined : Math.exp(this.logPassMilliseconds);
  }

  get computeShare(): number {
    return 1 - this.diskShare;
  }

  /** The time of a pass with this many drafts, in plain passes. */
  cost(drafts: number): number {
    if (drafts === 0) return 1;
    const { count, perToken } = this.experts;
    const reads = count > 0 ? (expertsUsed(perToken / count, 1 + drafts) * count) / perToken : 1;
    const estimate = (1 - this.diskShare) * (1 + COMPUTE_SHARE * drafts) + this.diskShare * reads;
    return 1 + (estimate - 1) * Math.exp(this.corrections[sizeClass(drafts)]);
  }

  /** `overhead` is the time that it takes to make each draft, in plain passes. */
  choose({ chances }: Pick<Draft, "chances">, overhead: number = 0): Choice {
    let best: Choice = { count: 0, gain: MIN_SPEEDUP };
    for (let [count, reach, tokens] = [1, 1, 1]; count <= chances.length; count++) {
      reach *= chances[count - 1];
      tokens += reach;
      const gain = tokens / (this.cost(count) + overhead * count);
      if (gain > best.gain) best = { count, gain };
    }
    return best;
  }

  /** Takes the time of a pass over one token and some drafts, and the part of it that was a wait for the disk. */
  time(drafts: number, milliseconds: number, waited: number): void {
    const measured = Math.log(Math.max(milliseconds, 1e-3) / this.cost(drafts));
    if (drafts === 0) this.logPassMilliseconds ??= measured;
    if (this.logPassMilliseconds === undefined) return;
    const error = clamp(measured - this.logPassMilliseconds, -MAX_LOG_ERROR, MAX_LOG_ERROR);
    if (drafts > 0) {
      // The other sizes follow by half, or one that is never tried could never come to look better.
      for (let i = 0; i < this.corrections.length; i++)
        this.corrections[i] += (i === sizeClass(drafts) ? 1 : 0.5) * DRAFT_LEARNING_RATE * error;
      return;
    }
    this.logPassMilliseconds += PLAIN_LEARNING_RATE * error;
    this.diskShare += PLAIN_LEARNING_RATE * (clamp(waited / milliseconds || 0, 0, 1) - this.diskShare);
    for (let i = 0; i < this.corrections.length; i++) this.corrections[i] *= CORRECTION_DECAY;
  }
}
