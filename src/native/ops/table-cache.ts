// Memory for the lookup tables of RVQ matmuls, each found by the addresses of the activations and codebooks that it is
// built from.

import type { Block } from "../memory.ts";

export class TableCache {
  /** By codebooks, and then by activations. */
  private readonly addresses = new Map<number, Map<number, number>>();
  private usedBytes = 0;
  private key: symbol | undefined;

  constructor(private readonly memory: Block) {}

  /** Keeps the tables only if they were added under the same key, which stands for the activations' values. */
  keyedBy(key: symbol): this {
    if (key !== this.key) this.clear();
    this.key = key;
    return this;
  }

  find(input: number, books: number): number | undefined {
    return this.addresses.get(books)?.get(input);
  }

  hasRoom(bytes: number): boolean {
    return this.usedBytes + bytes <= this.memory.length;
  }

  /** Gives the address at which the caller must build the tables. */
  add(input: number, books: number, bytes: number): number {
    const address = this.memory.address + this.usedBytes;
    this.usedBytes += bytes;
    this.addresses.getOrInsertComputed(books, () => new Map()).set(input, address);
    return address;
  }

  clear(): void {
    this.addresses.clear();
    this.usedBytes = 0;
  }
}
