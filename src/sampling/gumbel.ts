// Sampling by the Gumbel-max trick: the largest of logit + temperature * noise is a sample of the softmax. A token's noise
// depends only on one random number and its id, so the winner can be found without knowing the logits of the losers.

/** MurmurHash3's finaliser, over a Weyl sequence. */
function hash(key: number, id: number): number {
  let bits = (key + Math.imul(id, 0x9e3779b9)) | 0;
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}

/** By a hash's leading zeros, a bound on its noise, which spares nearly all tokens two logarithms. */
const NOISE_BOUNDS = Float64Array.from({ length: 33 }, (_, zeros) => (zeros + 1) * Math.LN2);

export class GumbelNoise {
  private readonly key: number;

  /** `draw` lies in 0..1. At a temperature of 0 there is no noise. */
  constructor(
    private readonly temperature: number,
    draw: number,
  ) {
    this.key = (draw * 2 ** 32) | 0;
  }

  score(values: Float32Array, id: number): number {
    const uniform = ((hash(this.key, id) >>> 0) + 0.5) / 2 ** 32;
    return values[id] - this.temperature * Math.log(-Math.log1p(-uniform));
  }

  /** The id with the best score. `favourite` has the largest value, and wins ties. Ids of weight 0 take no part. */
  winner(values: Float32Array, favourite: number, weights?: Float32Array): number {
    if (this.temperature === 0) return favourite;
    let winner = favourite;
    let best = this.score(values, favourite);
    for (let id = this.next(values, 0, best); id < values.length; id = this.next(values, id + 1, best)) {
      if (weights?.[id] === 0) continue;
      const score = this.score(values, id);
      if (score <= best) continue;
      winner = id;
      best = score;
    }
    return winner;
  }

  /** The ids, ascending, whose score is at least `floor`. */
  reaching(values: Float32Array, floor: number): number[] {
    const ids: number[] = [];
    for (let id = this.next(values, 0, floor); id < values.length; id = this.next(values, id + 1, floor))
      if (this.score(values, id) >= floor) ids.push(id);
    return ids;
  }

  /** The first id from `id` on whose score may reach `floor`, or else the number of values. */
  private next(values: Float32Array, id: number, floor: number): number {
    const { key, temperature } = this;
    const { length } = values;
    if (temperature === 0) while (id < length && values[id] < floor) id++;
    else while (id < length && values[id] + temperature * NOISE_BOUNDS[Math.clz32(hash(key, id))] < floor) id++;
    return id;
  }
}
