// Sampling by the Gumbel-max trick: the largest of logit + temperature * noise is a sample of the softmax. A token's noise
// depends only on one random number and its id, so the winner can be found without knowing the logits of the losers.

import type { Compute } from "../native/compute.ts";
import { GUMBEL_BLOCK, gumbelBlocks } from "../native/ops/rowwise.ts";
import type { Tensor } from "../native/tensor.ts";

/** MurmurHash3's finaliser, over a Weyl sequence, as in c/gumbel.c. */
function hash(key: number, id: number): number {
  let bits = (key + Math.imul(id, 0x9e3779b9)) | 0;
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}

/** By a hash's leading zeros, a bound on its noise, which spares nearly all tokens two logarithms. */
const NOISE_BOUNDS = Float64Array.from({ length: 33 }, (_, zeros) => (zeros + 1) * Math.LN2);

/** Its methods take one row of logits. */
export class GumbelNoise {
  private readonly key: number;

  /** `draw` lies in 0..1. At a temperature of 0 there is no noise. */
  constructor(
    private readonly cpu: Compute,
    private readonly temperature: number = 0,
    draw: number = 0,
  ) {
    this.key = (draw * 2 ** 32) | 0;
  }

  score(values: Float32Array, id: number): number {
    const uniform = ((hash(this.key, id) >>> 0) + 0.5) / 2 ** 32;
    return values[id] - this.temperature * Math.log(-Math.log1p(-uniform));
  }

  /** The id with the best score. The first of the largest logits wins ties. Ids of weight 0 take no part. */
  winner(logits: Tensor, weights?: Float32Array): number {
    const blocks = gumbelBlocks(this.cpu, logits, this.key);
    const { largest } = blocks;
    const values = logits.row(0);
    let top = 0;
    for (let block = 1; block < largest.length; block++) if (largest[block] > largest[top]) top = block;
    let winner = values.indexOf(largest[top], top * GUMBEL_BLOCK);
    if (this.temperature === 0) return winner;
    let best = this.score(values, winner);
    this.scan(values, blocks, best, (id, score) => {
      if (score > best && weights?.[id] !== 0) [winner, best] = [id, score];
      return best;
    });
    return winner;
  }

  /** The ids, ascending, whose score is at least `floor`. */
  reaching(logits: Tensor, floor: number): number[] {
    const ids: number[] = [];
    this.scan(logits.row(0), gumbelBlocks(this.cpu, logits, this.key), floor, (id) => {
      ids.push(id);
      return floor;
    });
    return ids;
  }

  /** Visits, in order, the ids whose score reaches the floor. `visit` gives the floor for the ids after its own. */
  private scan(
    values: Float32Array,
    { largest, leastHashes }: ReturnType<typeof gumbelBlocks>,
    floor: number,
    visit: (id: number, score: number) => number,
  ): void {
    const { key, temperature } = this;
    for (let block = 0; block < largest.length; block++) {
      if (largest[block] + temperature * NOISE_BOUNDS[Math.clz32(leastHashes[block])] < floor) continue;
      for (let id = block * GUMBEL_BLOCK, end = Math.min(values.length, id + GUMBEL_BLOCK); id < end; id++) {
        if (values[id] + temperature * NOISE_BOUNDS[Math.clz32(hash(key, id))] < floor) continue;
        const score = this.score(values, id);
        if (score >= floor) floor = visit(id, score);
      }
    }
  }
}
