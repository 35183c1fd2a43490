// Which experts are worth keeping: a decaying count of uses for every expert, cached or not.

/** In tokens. */
const HALF_LIFE = 16;

export class UsePolicy {
  /** Rather than shrink every score for each token, later uses count for more. */
  readonly scores: Float64Array;
  private weight = 1;

  constructor(experts: number) {
    this.scores = new Float64Array(experts);
  }

  /** Moves time on by a batch. */
  advance(tokens: number): void {
    const growth = 2 ** Math.min(tokens / HALF_LIFE, 400);
    if (this.weight * growth > 2 ** 500) {
      for (let key = 0; key < this.scores.length; key++) this.scores[key] /= this.weight;
      this.weight = 1;
    }
    this.weight *= growth;
  }

  /** `age` counts tokens back from the end of the batch. */
  use(key: number, age: number): void {
    this.scores[key] += age === 0 ? this.weight : this.weight * 2 ** (-age / HALF_LIFE);
  }
}
