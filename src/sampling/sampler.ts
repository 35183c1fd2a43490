// Picks the next token: bias and penalties, temperature, then top-k, top-p and min-p. Ties go to the lower id.

import type { Compute } from "../native/compute.ts";
import { Arena } from "../native/memory.ts";
import { exponentiate, largest } from "../native/ops/rowwise.ts";
import { Tensor } from "../native/tensor.ts";
import type { Random } from "../util/random.ts";
import type { Sampling } from "./options.ts";

export interface Logprobs {
  logprob: number;
  /** From the best down. */
  top: { id: number; logprob: number }[];
}

/** The tokens so far, for the penalties. */
export class TokenHistory {
  readonly seen: Set<number>;
  /** How often each token occurs in the reply. */
  readonly counts = new Map<number, number>();

  constructor(prompt: readonly number[]) {
    this.seen = new Set(prompt);
  }

  add(token: number): void {
    this.seen.add(token);
    this.counts.set(token, (this.counts.get(token) ?? 0) + 1);
  }
}

/** Weights lie in 0..1, and the top bits of a positive float are in the same order as the float. */
const BIN_SHIFT = 18;
const BINS = (0x3f800000 >> BIN_SHIFT) + 1;

/** A logit whose weight is exactly 0 at any temperature. */
const RULED_OUT = -1e30;

/** The ids of the largest logits, from the best down. */
export function bestOf(row: Float32Array, count: number): number[] {
  const best: number[] = [];
  for (let id = 0; count > 0 && id < row.length; id++) {
    if (best.length === count && row[id] <= row[best[count - 1]]) continue;
    best.splice(best.findLastIndex((other) => row[other] >= row[id]) + 1, 0, id);
    best.length = Math.min(best.length, count);
  }
  return best;
}

/** Taken off the logit of a token that a grammar allows and does not prefer. */
const UNPREFERRED_PENALTY = 12;

const hasToken = (mask: Uint32Array, id: number): boolean => ((mask[id >>> 5] >>> (id & 31)) & 1) === 1;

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
  sample(
    raw: Tensor,
    sampling: Sampling,
    random: Random,
    history: TokenHistory,
    allowed?: Uint32Array,
    preferred?: Uint32Array,
  ): number {
    const { temperature, topK, topP, minP } = sampling;
    const logits = this.adjust(raw, sampling, history, allowed, preferred);
    const top = largest(this.cpu, logits);
    const best = logits.row(0).indexOf(top);
    if (temperature === 0) return best;

    const { weights } = this;
    exponentiate(this.cpu, this.tensor, logits, top, temperature);
    if (topK > 0 && topK < logits.cols) this.keepBest(topK, false);
    if (topP < 1) this.keepBest(topP * this.total(), true);
    for (let id = 0; minP > 0 && id < weights.length; id++) if (weights[id] < minP) weights[id] = 0;
    let left = random.next() * this.total();
    for (let id = 0; id < weights.length; id++) {
      left -= weights[id];
      if (left < 0) return id;
    }
    return best;
  }

  logprobs(logits: Tensor, token: number, count: number): Logprobs {
    const [row, top] = [logits.row(0), largest(this.cpu, logits)];
    exponentiate(this.cpu, this.tensor, logits, top, 1);
    const offset = top + Math.log(this.total());
    return { logprob: row[token] - offset, top: bestOf(row, count).map((id) => ({ id, logprob: row[id] - offset })) };
  }

  /** The session's own logits stay as they are, since a snapshot may hold them. */
  private adjust(
    logits: Tensor,
    sampling: Sampling,
    { seen, counts }: TokenHistory,
    allowed: Uint32Array | undefined,
    preferred: Uint32Array | undefined,
  ): Tensor {
    const { biases, repetitionPenalty: repetition, presencePenalty: presence, frequencyPenalty: frequency } = sampling;
    if (!allowed && biases.length === 0 && repetition === 1 && presence === 0 && frequency === 0) return logits;
    const values = this.weights;
    values.set(logits.row(0));
    for (const id of repetition === 1 ? [] : seen)
      if (id >= 0) values[id] *= values[id] > 0 ? 1 / repetition : repetition;
    for (const [id, count] of counts) values[id] -= presence + frequency * count;
    for (const [id, bias] of biases) values[id] += bias;
    for (let id = 0; allowed && id < values.length; id++) {
      if (!hasToken(allowed, id)) values[id] = RULED_OUT;
      else if (preferred && !hasToken(preferred, id)) values[id] -= UNPREFERRED_PENALTY;
    }
    return this.tensor;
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
