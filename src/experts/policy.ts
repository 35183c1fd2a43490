// Which experts are worth keeping: a decaying count of uses for every expert, cached or not.

/** In tokens. */
const HALF_LIFE = 12;
/** A batch counts as at most this many tokens, so that a long prefill does not wipe out what decoding has learnt. */
const LONGEST_BATCH = 12;
/** Counts from earlier runs start out with the weight of this many tokens. */
const INHERITED_TOKENS = 8;

export class UsePolicy {
  /** Rather than shrink every score for each token, later uses count for more. */
  readonly scores: Float64Array;
  /** Uses that never decay, earlier runs' included. */
  readonly totals: Float64Array;
  private weight = 1;
  /** The logarithm of what the scores have been divided by. */
  private shrunk = 0;
  /** What one position of the current batch counts as, in tokens. */
  private share = 1;

  constructor(experts: number) {
    this.scores = new Float64Array(experts);
    this.totals = new Float64Array(experts);
  }

  /** Starts from what `totals` holds. A token makes `usesPerToken` uses. */
  inherit(usesPerToken: number): void {
    const tokens = this.totals.reduce((sum, total) => sum + total, 0) / usesPerToken;
    this.scores.set(this.totals.map((total) => total * Math.min(1, INHERITED_TOKENS / tokens)));
  }

  /** Moves time on by a batch. */
  advance(positions: number): void {
    this.share = Math.min(1, LONGEST_BATCH / positions);
    if (this.weight > 2 ** 500) {
      for (let key = 0; key < this.scores.length; key++) this.scores[key] /= this.weight;
      this.shrunk += Math.log(this.weight);
      this.weight = 1;
    }
    this.weight *= 2 ** ((positions * this.share) / HALF_LIFE);
  }

  /** A score that can be compared with one from another time. */
  level(key: number): number {
    return this.shrunk + Math.log(this.scores[key]);
  }

  /** `age` counts positions back from the end of the batch. */
  use(key: number, age: number): void {
    this.totals[key]++;
    this.scores[key] += this.weight * this.share * (age === 0 ? 1 : 2 ** ((-age * this.share) / HALF_LIFE));
  }
}
