// Memory that kernels and threads share: slabs of SharedArrayBuffer, handed out in blocks that never move.

import { ptr } from "bun:ffi";
import { WasteError } from "../util/errors.ts";
import { clamp, formatBytes, GIB, MIB, PAGE, roundUp } from "../util/units.ts";
import { system } from "./os/os.ts";

/** A SharedArrayBuffer holds at most 4 GiB, and no block crosses a slab. */
export const MAX_BLOCK = 4 * GIB - MIB;

/** A multiple of every page size in use. */
const ANY_PAGE = 65536;

/** Calls `use` on the whole pages that lie inside a block. */
function withPages({ address, length }: Block, use: ((address: number, length: number) => void) | undefined): void {
  const [start, end] = [roundUp(address, ANY_PAGE), Math.floor((address + length) / ANY_PAGE) * ANY_PAGE];
  if (end > start) use?.(start, end - start);
}

/** Guards some memory, usually a slab, against TypeScript using its values while asynchronous kernels still do. */
export class Fence {
  /** The queue that was last given a tensor in the memory. */
  queue: { finish(jobs: number): void } | undefined;
  /** How many of that queue's jobs, counted from its start, have to end. Later ones go on meanwhile. */
  jobs = 0;

  wait(): void {
    if (!this.queue) return;
    this.queue.finish(this.jobs);
    this.queue = undefined;
  }
}

export class Block {
  private intView: Int32Array | undefined;

  /** `address` is for src/native alone. */
  constructor(
    readonly bytes: Uint8Array<SharedArrayBuffer>,
    readonly address: number,
    readonly fence: Fence = new Fence(),
  ) {}

  get length(): number {
    return this.bytes.length;
  }

  slice(offset: number, length: number = this.length - offset): Block {
    if (!(offset >= 0 && length >= 0 && offset + length <= this.length)) {
      throw new RangeError(`bytes ${offset}+${length} lie outside a block of ${this.length}`);
    }
    return new Block(this.bytes.subarray(offset, offset + length), this.address + offset, this.fence);
  }

  /** The same memory, whose reader does not wait for kernels on the rest of the slab. Use it only through the result. */
  withOwnFence(): Block {
    return new Block(this.bytes, this.address);
  }

  floats(): Float32Array {
    return new Float32Array(this.bytes.buffer, this.bytes.byteOffset, Math.floor(this.length / 4));
  }

  ints(): Int32Array {
    this.intView ??= new Int32Array(this.bytes.buffer, this.bytes.byteOffset, Math.floor(this.length / 4));
    return this.intView;
  }

  doubles(): Float64Array {
    return new Float64Array(this.bytes.buffer, this.bytes.byteOffset, Math.floor(this.length / 8));
  }

  /** Keeps the block in RAM until its arena is released, and gives whether the system allowed that. */
  lock(): boolean {
    return system().lockPages?.(this.address, this.length) ?? false;
  }

  /** Gives the pages back to the system, and leaves the content undefined. */
  discard(): void {
    withPages(this, system().discardPages);
  }
}

/** Blocks start as zeros, and pages that are never touched cost nothing. */
export class Arena implements Disposable {
  private slabs: Block[] = [];
  private used = 0;

  /** `expected` is about how much will be asked for. Huge pages suit memory that will all be used. */
  constructor(
    private expected: number = MIB,
    private readonly hugePages: boolean = false,
  ) {}

  allocate(length: number, alignment: number = 64): Block {
    if (length > MAX_BLOCK)
      throw new WasteError("unsupported", `a tensor of ${formatBytes(length)} is over the limit of 4 GiB`);
    let slab = this.slabs.at(-1);
    let start = slab ? roundUp(slab.address + this.used, alignment) - slab.address : 0;
    if (!slab || start + length > slab.length) {
      slab = this.addSlab(clamp(Math.max(this.expected, length), 16 * PAGE, MAX_BLOCK) + alignment);
      start = roundUp(slab.address, alignment) - slab.address;
    }
    this.used = start + length;
    this.expected -= length;
    return slab.slice(start, length);
  }

  /** Call it only when no thread can be using the blocks. */
  release(): void {
    for (const slab of this.slabs) {
      system().unlockPages?.(slab.address, slab.length);
      slab.discard();
    }
    this.slabs = [];
  }

  [Symbol.dispose](): void {
    this.release();
  }

  private addSlab(length: number): Block {
    let bytes: Uint8Array<SharedArrayBuffer>;
    try {
      bytes = new Uint8Array(new SharedArrayBuffer(length));
    } catch {
      throw new WasteError("budget", `the system refused ${formatBytes(length)} more memory: lower --budget or --ctx`);
    }
    const slab = new Block(bytes, ptr(bytes));
    if (this.hugePages) withPages(slab, system().preferHugePages);
    this.slabs.push(slab);
    return slab;
  }
}

/** One block that is replaced by a larger one when needed, for work whose size is not known ahead. */
export class Staging {
  private block: Block | undefined;

  /** The content is undefined. */
  take(length: number): Block {
    if (!this.block || this.block.length < length) {
      this.block?.fence.wait();
      this.block?.discard();
      this.block = new Arena(length).allocate(length);
    }
    return this.block.slice(0, length);
  }
}
