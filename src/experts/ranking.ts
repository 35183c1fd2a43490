// Finds the next expert to evict: a tournament tree that gives the key of least worth, and takes O(log n) for an
// update. An infinite worth, which every key starts with, means that the key cannot be evicted.

export class Ranking {
  readonly worths: Float64Array;
  private readonly tree: Int32Array;

  constructor(private readonly keys: number) {
    this.worths = new Float64Array(keys).fill(Number.POSITIVE_INFINITY);
    this.tree = new Int32Array(2 * keys).map((_, node) => Math.max(0, node - keys));
    this.refresh(0, keys);
  }

  /** The key of least worth, or undefined if every worth is infinite. */
  get least(): number | undefined {
    return this.worths[this.tree[1]] < Number.POSITIVE_INFINITY ? this.tree[1] : undefined;
  }

  set(key: number, worth: number): void {
    this.worths[key] = worth;
    this.refresh(key, 1);
  }

  /** Rebuilds the tree over a range of keys. Call it after writing to their `worths` directly. */
  refresh(first: number, count: number): void {
    const { tree, worths, keys } = this;
    for (let low = (keys + first) >> 1, high = (keys + first + count - 1) >> 1; high > 0; low >>= 1, high >>= 1)
      for (let node = high; node >= Math.max(1, low); node--)
        tree[node] = tree[2 * node + Number(worths[tree[2 * node + 1]] < worths[tree[2 * node]])];
  }
}
