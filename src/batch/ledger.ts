// A table of a batch's items: a hash of each one's id, its digest, and whether it is done. A batch may have four million
// items, so the table is packed into typed arrays.

const ID_BYTES = 12;
const DIGEST_BYTES = 8;
const BUCKETS_PER_ITEM = 2;

export const LEDGER_BYTES = ID_BYTES + DIGEST_BYTES + 1 + 4 * BUCKETS_PER_ITEM;

export class Ledger {
  doneCount = 0;
  private readonly ids: Buffer;
  private readonly digests: Buffer;
  private readonly done: Uint8Array;
  /** An open-addressing hash table. A bucket holds an item's index plus one, or 0 if it is empty. */
  private readonly buckets: Int32Array;

  constructor(most: number) {
    this.ids = Buffer.alloc(most * ID_BYTES);
    this.digests = Buffer.alloc(most * DIGEST_BYTES);
    this.done = new Uint8Array(most);
    this.buckets = new Int32Array(most * BUCKETS_PER_ITEM + 1);
  }

  /** False if another item has the id. */
  name(item: number, id: string): boolean {
    const { hash, bucket } = this.search(id);
    if (this.buckets[bucket] !== 0) return false;
    hash.copy(this.ids, item * ID_BYTES);
    this.buckets[bucket] = item + 1;
    return true;
  }

  find(id: string): number | undefined {
    const found = this.buckets[this.search(id).bucket];
    return found === 0 ? undefined : found - 1;
  }

  setDigest(item: number, digest: string): void {
    this.digests.write(digest, item * DIGEST_BYTES, DIGEST_BYTES, "hex");
  }

  digestOf(item: number): string {
    return this.digests.toString("hex", item * DIGEST_BYTES, (item + 1) * DIGEST_BYTES);
  }

  isDone(item: number): boolean {
    return this.done[item] === 1;
  }

  markDone(item: number): void {
    this.doneCount += 1 - this.done[item];
    this.done[item] = 1;
  }

  /** The bucket that has the id, or the empty one where it would go. */
  private search(id: string): { hash: Buffer; bucket: number } {
    const { buckets, ids } = this;
    const hash = Bun.CryptoHasher.hash("sha256", JSON.stringify(id)).subarray(0, ID_BYTES);
    let bucket = hash.readUInt32LE() % buckets.length;
    while (
      buckets[bucket] !== 0 &&
      hash.compare(ids, (buckets[bucket] - 1) * ID_BYTES, buckets[bucket] * ID_BYTES) !== 0
    )
      bucket = (bucket + 1) % buckets.length;
    return { hash, bucket };
  }
}
