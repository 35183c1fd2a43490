// Picks the next token: bias and penalties, temperature, then top-k, top-p and min-p. Ties go to the lower id.
// From upper bounds on the logits it picks the same token, and asks for the few logits that could change it.

import type { Compute } from "../native/compute.ts";
import { Arena } from "../native/memory.ts";
import { exponentiate, largest } from "../native/ops/rowwise.ts";
import { Tensor } from "../native/tensor.ts";
import type { Random } from "../util/random.ts";
import { GumbelNoise } from "./gumbel.ts";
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

function totalOf(weights: Float32Array): number {
  let total = 0;
  for (let id = 0; id < weights.length; id++) total += weights[id];
  return total;
}

const isTruncated = ({ temperature, topK, topP, minP }: Sampling): boolean =>
  temperature > 0 && (topK > 0 || topP < 1 || minP > 0);

/** Replaces upper bounds on logits with the logits themselves. */
export interface Refiner {
  some(ids: readonly number[]): void;
  all(): void;
}

/** Beyond this share of the vocabulary, scattered rows of the head cost about as much as all of it. */
const MAX_REFINED_SHARE = 1 / 8;

/** All that turns logits into the values that are sampled from. */
interface Adjustments {
  sampling: Sampling;
  history: TokenHistory;
  allowed: Uint32Array | undefined;
  preferred: Uint32Array | undefined;
}

export class Sampler {
  private readonly adjusted: Tensor;
  private readonly tensor: Tensor;
  private readonly weights: Float32Array;
  private readonly bits: Int32Array;
  private readonly bins = new Float64Array(BINS);
  private readonly border: Int32Array;

  constructor(
    private readonly cpu: Compute,
    vocab: number,
  ) {
    const arena = new Arena(8 * vocab + 64);
    const block = arena.allocate(4 * vocab);
    this.adjusted = Tensor.allocate(arena, 1, vocab);
    this.tensor = Tensor.over(block, 1, vocab);
    this.weights = block.floats();
    this.bits = block.ints();
    this.border = new Int32Array(vocab);
  }

  /** `raw` is one row of finite logits. With a `refiner` they are upper bounds, and the token is the same. */
  sample(
    raw: Tensor,
    sampling: Sampling,
    random: Random,
    history: TokenHistory,
    allowed?: Uint32Array,
    preferred?: Uint32Array,
    refiner?: Refiner,
  ): number {
    const adjustments = { sampling, history, allowed, preferred };
    const noise = new GumbelNoise(this.cpu, sampling.temperature, sampling.temperature > 0 ? random.next() : 0);
    const decided = refiner && this.sampleFromBounds(raw, adjustments, noise, refiner);
    if (decided !== undefined) return decided;
    refiner?.all();
    const logits = this.adjust(raw, adjustments);
    const weights = isTruncated(sampling) ? this.truncate(logits, sampling) : undefined;
    return noise.winner(logits, weights);
  }

  logprobs(logits: Tensor, token: number, count: number): Logprobs {
    const [row, top] = [logits.row(0), largest(this.cpu, logits)];
    exponentiate(this.cpu, this.tensor, logits, top, 1);
    const offset = top + Math.log(totalOf(this.weights));
    return { logprob: row[token] - offset, top: bestOf(row, count).map((id) => ({ id, logprob: row[id] - offset })) };
  }

  /**
   * Finds the winner among all tokens, and then shows that truncation keeps it. Undefined if it cannot show that, or if
   * too many tokens are in doubt. Adjustments keep the order of two values, so an adjusted bound is still a bound.
   */
  private sampleFromBounds(
    raw: Tensor,
    adjustments: Adjustments,
    noise: GumbelNoise,
    refiner: Refiner,
  ): number | undefined {
    const bounds = this.adjust(raw, adjustments);
    const values = bounds.row(0);
    const refine = (ids: number[]): boolean => {
      if (ids.length > MAX_REFINED_SHARE * values.length) return false;
      refiner.some(ids);
      this.adjust(raw, adjustments, ids);
      return true;
    };
    const leader = noise.winner(bounds);
    if (!refine([leader])) return undefined;
    const rivals = noise.reaching(bounds, noise.score(values, leader));
    if (!refine(rivals)) return undefined;
    const winner = rivals.reduce((best, id) => (noise.score(values, id) > noise.score(values, best) ? id : best));
    if (!isTruncated(adjustments.sampling)) return winner;

    // Leaving out tokens that are worse than the winner moves neither top-k nor min-p, and only tightens top-p.
    const better = new GumbelNoise(this.cpu).reaching(bounds, values[winner]);
    if (!refine(better)) return undefined;
    for (const [index, id] of better.entries()) this.weights[index] = values[id];
    const weights = this.truncate(this.tensor.columns(0, better.length), adjustments.sampling);
    return weights[better.indexOf(winner)] === 0 ? undefined : winner;
  }

  /** Computes the weights, and zeroes those that top-k, top-p and min-p drop. */
  private truncate(logits: Tensor, { temperature, topK, topP, minP }: Sampling): Float32Array {
    const tensor = this.tensor.columns(0, logits.cols);
    exponentiate(this.cpu, tensor, logits, largest(this.cpu, logits), temperature);
    const weights = tensor.row(0);
    if (topK > 0 && topK < weights.length) this.keepBest(weights, topK, false);
    if (topP < 1) this.keepBest(weights, topP * totalOf(weights), true);
    for (let id = 0; minP > 0 && id < weights.length; id++) if (weights[id] < minP) weights[id] = 0;
    return weights;
  }

  /** The session's own logits stay as they are, since a snapshot may hold them. With `ids`, only those are updated. */
  private adjust(logits: Tensor, { sampling, history, allowed, preferred }: Adjustments, ids?: number[]): Tensor {
    const { biases, repetitionPenalty: repetition, presencePenalty: presence, frequencyPenalty: frequency } = sampling;
    if (!allowed && biases.length === 0 && repetition === 1 && presence === 0 && frequency === 0) return logits;
    const [values, raw] = [this.adjusted.row(0), logits.row(0)];
    const only = ids && new Set(ids);
    const isUpdated = (id: number): boolean => only?.has(id) ?? id >= 0;
    if (ids) for (const id of ids) values[id] = raw[id];
    else values.set(raw);
    for (const id of repetition === 1 ? [] : history.seen)
      if (isUpdated(id)) values[id] *= values[id] > 0 ? 1 / repetition : repetition;
    for (const [id, count] of history.counts) if (isUpdated(id)) values[id] -= presence + frequency * count;
    for (const [id, bias] of biases) if (isUpdated(id)) values[id] += bias;
    for (let i = 0, count = (ids ?? values).length; allowed && i < count; i++) {
      const id = ids ? ids[i] : i;
      if (!hasToken(allowed, id)) values[id] = RULED_OUT;
      else if (preferred && !hasToken(preferred, id)) values[id] -= UNPREFERRED_PENALTY;
    }
    return this.adjusted;
  }

  /**
   * Zeroes all but the best tokens: as many as it takes for their count, or their weight, to reach `goal`.
   * A histogram finds the bin in which that happens, so only that bin is sorted.
   */
  private keepBest(weights: Float32Array, goal: number, byWeight: boolean): void {
    const { bits, bins, border } = this;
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
