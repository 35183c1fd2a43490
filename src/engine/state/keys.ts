// The prefix cache's keys. A KV block is named `b-HASH`, and a snapshot `l-LENGTH-HASH` if it has logits or else
// `p-LENGTH-HASH`. Each hash covers every token up to the end of the block or snapshot.

import { KV_BLOCK_TOKENS } from "../../util/prefix.ts";
import { range } from "../../util/units.ts";

/** Raise it when the layout of a cached file changes. Older files are then never found, and in time are evicted. */
const CACHE_FORMAT = 2;

export interface SnapshotKey {
  /** Empty for a prefix that is restored from KV blocks alone. */
  name: string;
  length: number;
  hasLogits: boolean;
}

/** The number of tokens in the snapshot with this name, or 0 for a KV block. */
export const lengthOf = (name: string): number => (name.startsWith("b-") ? 0 : Number(name.split("-")[1]));

/** The keys of every prefix of one sequence of tokens. */
export class PrefixKeys {
  /** The hash before each block, and after the last. */
  private readonly hashes: string[];

  constructor(
    seed: string,
    private readonly tokens: readonly number[],
  ) {
    this.hashes = [`${CACHE_FORMAT} ${seed}`];
    for (let end = KV_BLOCK_TOKENS; end <= tokens.length; end += KV_BLOCK_TOKENS)
      this.hashes.push(this.hash(end / KV_BLOCK_TOKENS - 1, end));
  }

  /** The names of the whole KV blocks within the first `length` tokens. */
  blocks(length: number): string[] {
    const count = Math.min(Math.floor(length / KV_BLOCK_TOKENS), this.hashes.length - 1);
    return range(count).map((index) => `b-${this.hashes[index + 1]}`);
  }

  snapshot(length: number, hasLogits: boolean): SnapshotKey {
    const hash = this.hash(Math.floor(length / KV_BLOCK_TOKENS), length);
    return { name: `${hasLogits ? "l" : "p"}-${length}-${hash}`, length, hasLogits };
  }

  private hash(block: number, end: number): string {
    const tokens = Float64Array.from(this.tokens.slice(block * KV_BLOCK_TOKENS, end));
    return new Bun.CryptoHasher("sha256").update(this.hashes[block]).update(tokens).digest("hex").slice(0, 40);
  }
}
