// The cache's memory: which expert each slot holds, and which gives way when one is needed.

import type { Block } from "../native/memory.ts";
import type { Outcome } from "./read-queue.ts";
import type { Readers, Urgency } from "./readers.ts";

export const NONE = -1;

export class Slots {
  /** By key, which is bank * experts + expert. */
  readonly slotOf: Int32Array;
  /** How many holders each slot has. A held slot is never evicted. */
  readonly pins: Uint8Array;
  private readonly keyOf: Int32Array;
  private readonly free: number[];
  private readonly retired: number[] = [];

  constructor(
    readonly blocks: Block[],
    private readonly readers: Readers,
    private readonly scores: Float64Array,
  ) {
    this.slotOf = new Int32Array(scores.length).fill(NONE);
    this.keyOf = new Int32Array(blocks.length).fill(NONE);
    this.pins = new Uint8Array(blocks.length);
    this.free = blocks.map((_, slot) => blocks.length - 1 - slot);
  }

  /** The slots in service. */
  get count(): number {
    return this.blocks.length - this.retired.length;
  }

  get unused(): number {
    return this.free.length;
  }

  outcome(slot: number): Outcome {
    return this.readers.outcome(this.readers.firstSlot + slot);
  }

  /** Asks for the slot's record, again or more urgently. No reader may have it. */
  post(slot: number, urgency: Urgency): void {
    this.readers.postRecord(slot, this.keyOf[slot], urgency);
  }

  /** Takes back a read, and gives false if it has begun or ended. The slot must then be posted or emptied. */
  withdraw(slot: number): boolean {
    return this.readers.withdraw(this.readers.firstSlot + slot);
  }

  /** Starts reading an expert that has no slot, and gives its slot, or NONE if all are in use. */
  fetch(key: number, urgency: Urgency): number {
    if (this.free.length === 0 && !this.evict()) return NONE;
    const slot = this.free.pop() as number;
    this.slotOf[key] = slot;
    this.keyOf[slot] = key;
    this.post(slot, urgency);
    return slot;
  }

  empty(slot: number): void {
    this.slotOf[this.keyOf[slot]] = NONE;
    this.keyOf[slot] = NONE;
    this.free.push(slot);
  }

  /** Takes slots into service, or gives their memory back to the system, until there are `count` or the rest are in use. */
  resize(count: number): void {
    while (this.count < count) this.free.push(this.retired.pop() as number);
    while (this.count > count && (this.free.length > 0 || this.evict())) {
      const slot = this.free.pop() as number;
      this.blocks[slot].discard();
      this.retired.push(slot);
    }
  }

  pendingReads(): number {
    return this.keyOf.reduce((count, key, slot) => count + Number(key !== NONE && this.outcome(slot) === "pending"), 0);
  }

  /** Empties the least useful slot that is neither held nor being written to. */
  private evict(): boolean {
    const { scores, keyOf, pins, readers } = this;
    for (;;) {
      let victim = NONE;
      let lowest = Number.POSITIVE_INFINITY;
      for (let slot = 0; slot < keyOf.length; slot++) {
        if (keyOf[slot] === NONE || scores[keyOf[slot]] >= lowest || pins[slot]) continue;
        if (readers.isBeingRead(readers.firstSlot + slot)) continue;
        victim = slot;
        lowest = scores[keyOf[slot]];
      }
      if (victim === NONE) return false;
      if (this.withdraw(victim) || this.outcome(victim) !== "pending") {
        this.empty(victim);
        return true;
      }
    }
  }
}
