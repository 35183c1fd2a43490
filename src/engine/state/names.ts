// The names of snapshots and of their blocks, which come from hashes of their tokens.

import { BLOCK } from "../../util/prefix.ts";
import { range } from "../../util/units.ts";

export interface SnapshotKey {
  name: string;
  length: number;
  hasLogits: boolean;
}

/** The positions of a snapshot. A block's name does not tell. */
export const lengthOf = (name: string): number => (name.startsWith("b-") ? 0 : Number(name.split("-")[1]));

/** The same for a snapshot with logits and without. */
export const idOf = (name: string): string => (name.startsWith("b-") ? name : name.slice(-16));

/** The names that a sequence of tokens gives. */
export class Names {
  /** The hash before each block, and after the last. */
  private readonly hashes: string[];

  constructor(
    identity: string,
    private readonly tokens: readonly number[],
  ) {
    this.hashes = [identity];
    for (let end = BLOCK; end <= tokens.length; end += BLOCK) this.hashes.push(this.hash(end / BLOCK - 1, end));
  }

  /** The whole blocks within a length. */
  blocks(length: number): string[] {
    return range(Math.min(Math.floor(length / BLOCK), this.hashes.length - 1)).map(
      (index) => `b-${this.hashes[index + 1]}`,
    );
  }

  key(length: number, hasLogits: boolean): SnapshotKey {
    return {
      name: `${hasLogits ? "l" : "p"}-${length}-${this.hash(Math.floor(length / BLOCK), length)}`,
      length,
      hasLogits,
    };
  }

  private hash(block: number, end: number): string {
    const hasher = new Bun.CryptoHasher("sha256").update(this.hashes[block]);
    return hasher
      .update(Float64Array.from(this.tokens.slice(block * BLOCK, end)))
      .digest("hex")
      .slice(0, 40);
  }
}
