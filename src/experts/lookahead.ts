// Decides which of a layer's guessed experts are worth reading before its router has run.
//
// It tracks how often a guess of each rank comes true in each layer, and reads those over a threshold. A guess waits
// behind every demand and is withdrawn if it has not begun in time, so a busy disk takes few and an idle one many. The
// threshold moves so that the wrong ones that were read stay a small share of all reads.

const WASTE_SHARE = 0.07;
const THRESHOLD_STEP = 0.01;
const LEARNING_RATE = 0.06;

export class Lookahead {
  private readonly precision: Float32Array;
  private threshold = 0.7;

  constructor(
    banks: number,
    private readonly ranks: number,
  ) {
    this.precision = new Float32Array(banks * ranks).map((_, i) => 0.9 - (0.5 * (i % ranks)) / ranks);
  }

  worthReading(bank: number, rank: number): boolean {
    return this.precision[bank * this.ranks + rank] >= this.threshold;
  }

  /** For a guess that was not cached, whether it was read or not. */
  observe(bank: number, rank: number, right: boolean): void {
    const at = bank * this.ranks + rank;
    this.precision[at] += LEARNING_RATE * (Number(right) - this.precision[at]);
  }

  /** Takes a layer's count of reads that were used, and of those that were not. */
  account(useful: number, wasted: number): void {
    this.threshold = Math.max(0.25, Math.min(1, this.threshold + THRESHOLD_STEP * (wasted - WASTE_SHARE * useful)));
  }
}
