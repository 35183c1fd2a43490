// The eviction policy: a blend of LRU and LFU. The cache evicts the unpinned expert with the lowest `worth`.
//
// Every expert, cached or not, has two exponentially decaying counts of its uses: a short one for recency, since a
// token shares a third of its experts with the previous one, and a long one for frequency. A layer's counts decay only
// when the layer runs. Plain LRU would evict the experts of the layer that is about to run, since it ran longest ago.

/** The short count's decay per token: a half-life of 1 token. */
const SHORT_DECAY = 0.5;
/** The long count's decay per token: a half-life of 32 tokens. */
const LONG_DECAY = 2 ** (-1 / 32);
/** The weight of the long count in an expert's worth. The short count's is 1. */
const LONG_WEIGHT = 0.1;
/** A batch counts as at most this many tokens, so that a long prefill does not wipe out what decoding has learnt. */
const MAX_BATCH_TOKENS = 12;
/** Counts from earlier runs start out with the weight of this many tokens. */
const INHERITED_TOKENS = 8;
/** Keeps an unused count clear of subnormal numbers, which are slow. */
const FLOOR = 1e-30;

export class EvictionPolicy {
  /** For each key, its uses without decay, including those of earlier runs. */
  readonly totals: Float64Array;
  private readonly short: Float64Array;
  private readonly long: Float64Array;

  constructor(
    readonly banks: number,
    readonly expertsPerBank: number,
  ) {
    [this.totals, this.short, this.long] = [0, 1, 2].map(() => new Float64Array(banks * expertsPerBank));
  }

  /** How much an expert is worth keeping in the cache. A key is bank * expertsPerBank + expert. */
  worth(key: number): number {
    return this.short[key] + LONG_WEIGHT * this.long[key];
  }

  /** Seeds the long counts from the earlier runs' uses in `totals`. A token makes `usesPerToken` uses. */
  inherit(usesPerToken: number): void {
    const tokens = this.totals.reduce((sum, total) => sum + total, 0) / usesPerToken;
    this.long.set(this.totals.map((total) => total * Math.min(1, INHERITED_TOKENS / tokens)));
  }

  /**
   * Counts a layer's routing. `experts` has the same number for each row, and `ages` each row's distance from the end
   * of its sequence.
   */
  observe(bank: number, experts: ArrayLike<number>, ages: ArrayLike<number>): void {
    const { short, long, totals, expertsPerBank } = this;
    const [first, perRow] = [bank * expertsPerBank, experts.length / ages.length];
    let steps = 1;
    for (let row = 0; row < ages.length; row++) steps = Math.max(steps, ages[row] + 1);
    const share = Math.min(1, MAX_BATCH_TOKENS / steps);
    const [shortDecay, longDecay] = [SHORT_DECAY ** steps, LONG_DECAY ** (steps * share)];
    for (let key = first; key < first + expertsPerBank; key++) {
      short[key] = short[key] * shortDecay + FLOOR;
      long[key] = long[key] * longDecay + FLOOR;
    }
    for (let row = 0; row < ages.length; row++) {
      const [shortUse, longUse] = [SHORT_DECAY ** ages[row], share * LONG_DECAY ** (ages[row] * share)];
      for (let i = row * perRow; i < (row + 1) * perRow; i++) {
        totals[first + experts[i]]++;
        short[first + experts[i]] += shortUse;
        long[first + experts[i]] += longUse;
      }
    }
  }
}
