// Picks the next token: temperature, then top-k, then top-p. Ties go to the lower id.

import type { Compute } from "../native/compute.ts";
import { Arena } from "../native/memory.ts";
import { exponentiate, largest } from "../native/ops/rowwise.ts";
import { Tensor } from "../native/tensor.ts";
import type { Random } from "../random.ts";
import { checkInteger, checkNumber } from "./options.ts";

export interface SamplingOptions {
  /** 0, the default, always takes the best token. */
  temperature?: number;
  /** Keep this many of the best tokens. 0, the default, keeps all. */
  topK?: number;
  /** Keep the best tokens up to the one whose probability takes their sum to this. */
  topP?: number;
  /** The same seed gives the same reply. The default is a new one each time. */
  seed?: number | bigint;
}

export type Sampling = Required<SamplingOptions>;

export function checkSampling(options: SamplingOptions): Sampling {
  const { temperature = 0, topK = 0, topP = 1, seed = Math.floor(Math.random() * 2 ** 53) } = options;
  return {
    temperature: checkNumber("the temperature", temperature, 0, 1000),
    topK: checkInteger("top-k", topK, 0, Number.MAX_SAFE_INTEGER),
    topP: checkNumber("top-p", topP, 0, 1),
    seed:
      typeof seed === "bigint"
        ? seed
        : checkInteger("the seed", seed, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER),
  };
}

/** Weights lie in 0..1, and the top bits of a positive float are in the same order as the float. */
const BIN_SHIFT = 18;
const BINS = (0x3f800000 >> BIN_SHIFT) + 1;

export class Sampler {
  private readonly tensor: Tensor;
  private readonly weights: Float32Array;
  private readonly bits: Int32Array;
  private readonly bins = new Float64Array(BINS);
  private readonly border: Int32Array;

  constructor(
    private readonly cpu: Compute,
    vocab: number,
  ) {
    const block = new Arena(4 * vocab).allocate(4 * vocab);
    this.tensor = Tensor.over(block, 1, vocab);
    this.weights = block.floats();
    this.bits = block.ints();
    this.border = new Int32Array(vocab);
  }

  /** `logits` is one row of finite values. */
  sample(logits: Tensor, { temperature, topK, topP }: Sampling, random: Random): number {
    const top = largest(this.cpu, logits);
    if (temperature === 0) return logits.row(0).indexOf(top);

    exponentiate(this.cpu, this.tensor, logits, top, temperature);
    if (topK > 0 && topK < logits.cols) this.keepBest(topK, false);
    if (topP < 1) this.keepBest(topP * this.total(), true);
    const { weights } = this;
    let left = random.next() * this.total();
    for (let id = 0; id < weights.length; id++) {
      left -= weights[id];
      if (left < 0) return id;
    }
    return logits.row(0).indexOf(top);
  }

  private total(): number {
    const { weights } = this;
    let total = 0;
    for (let id = 0; id < weights.length; id++) total += weights[id];
    return total;
  }

  /**
   * Zeroes all but the best tokens: as many as it takes for their count, or their weight, to reach `goal`.
   * A histogram finds the bin in which that happens, so only that bin is sorted.
   */
  private keepBest(goal: number, byWeight: boolean): void {
    const { weights, bits, bins, border } = this;
    bins.fill(0);
    for (let id = 0; id < weights.length; id++) bins[bits[id] >> BIN_SHIFT] += byWeight ? weights[id] : 1;
    let bin = BINS - 1;
    let reached = 0;
    while (bin > 0 && reached + bins[bin] < goal) reached += bins[bin--];

    let count = 0;
    for (let id = 0; id < weights.length; id++) {
      const own = bits[id] >> BIN_SHIFT;
      if (own < bin) weights[id] = 0;
      else if (own === bin && weights[id] > 0) border[count++] = id;
    }
    const sorted = border.subarray(0, count).sort((a, b) => weights[b] - weights[a] || a - b);
    for (let i = 0; i < count; i++) {
      if (i > 0 && reached >= goal) weights[sorted[i]] = 0;
      else reached += byWeight ? weights[sorted[i]] : 1;
    }
  }
}
