// Decides which predicted experts are worth prefetching. The prediction comes from running the next layer's router on
// the input of the current layer's router (`ExpertRunner.forLayer`).
//
// For each layer it tracks how often the router's first, second, ... prediction is correct, and reads the experts whose
// probability over all rows is above a threshold. A prefetch waits behind every demand read and is cancelled when it
// proves wrong, so a busy disk takes few and an idle one many. The threshold adapts so that wasted reads stay a small
// share of all reads.

import { clamp } from "../util/units.ts";

/** The wasted reads that the threshold aims at, for each useful read. */
const TARGET_WASTE_RATIO = 0.07;
/** How far the threshold moves for each wasted read over or under that target. */
const THRESHOLD_STEP = 0.01;
const LEARNING_RATE = 0.06;
/** Probabilities are capped here, so near-certain experts tie and are read in the order in which they are computed. */
const MAX_PROBABILITY = 0.98;

export class Lookahead {
  /** Predictions that were compared with the real routing. */
  predicted = 0;
  /** Those among them that the router did choose. */
  correct = 0;
  /** For each MoE layer and place in the top k, the moving average of how often a prediction of an uncached expert is correct. */
  private readonly precision: Float32Array;
  private readonly probabilities: Float32Array;
  private threshold = 0.7;

  constructor(
    banks: number,
    experts: number,
    private readonly ranks: number,
  ) {
    this.precision = new Float32Array(banks * ranks).map((_, i) => 0.9 - (0.5 * (i % ranks)) / ranks);
    this.probabilities = new Float32Array(experts);
  }

  /**
   * `predictions` has each row's experts, best first. Returns the distinct ones, likeliest first, and how many to read.
   */
  choose(bank: number, predictions: Int32Array): { experts: number[]; readCount: number } {
    const { probabilities, precision, ranks } = this;
    const experts: number[] = [];
    for (let i = 0; i < predictions.length; i++) {
      const before = probabilities[predictions[i]];
      if (before === 0) experts.push(predictions[i]);
      probabilities[predictions[i]] = Math.min(
        MAX_PROBABILITY,
        before + (1 - before) * (precision[bank * ranks + (i % ranks)] + 1e-6),
      );
    }
    experts.sort((a, b) => probabilities[b] - probabilities[a] || a - b);
    let readCount = 0;
    for (const expert of experts) {
      readCount += Number(probabilities[expert] >= this.threshold);
      probabilities[expert] = 0;
    }
    return { experts, readCount };
  }

  /** Compares each row's predictions with its routing. Only experts that were not cached update `precision`. */
  learn(bank: number, predictions: Int32Array, routes: Int32Array, wasCached: (expert: number) => boolean): void {
    const { precision, ranks } = this;
    const rate = LEARNING_RATE / Math.sqrt(predictions.length / ranks);
    for (let i = 0; i < predictions.length; i++) {
      const rank = i % ranks;
      let isCorrect = 0;
      for (let j = i - rank; j < i - rank + ranks; j++) isCorrect |= Number(routes[j] === predictions[i]);
      this.correct += isCorrect;
      if (!wasCached(predictions[i]))
        precision[bank * ranks + rank] += rate * (isCorrect - precision[bank * ranks + rank]);
    }
    this.predicted += predictions.length;
  }

  /** Takes the number of records that a layer needed from the disk, and the number that were prefetched in vain. */
  adjustThreshold(useful: number, wasted: number): void {
    const excess = clamp(wasted - TARGET_WASTE_RATIO * useful, -2, 4);
    this.threshold = clamp(this.threshold + THRESHOLD_STEP * excess, 0.25, MAX_PROBABILITY - 0.01);
  }
}
