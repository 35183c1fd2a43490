// The expert cache: a fixed number of slots, filled by the readers. It decides what is read and when, never a result.

import path from "node:path";
import { type Expert, expertIn, type RecordLayout } from "../container/record.ts";
import { WasteError } from "../errors.ts";
import type { Codebooks } from "../native/codebooks.ts";
import type { Block } from "../native/memory.ts";
import { UsePolicy } from "./policy.ts";
import type { BankFile } from "./read-queue.ts";
import { FAULTS, type Readers, type Urgency } from "./readers.ts";

/** Records being read or waiting to be used. More would only push useful ones out during a prefill. */
const READ_AHEAD = 32;
const NONE = -1;

// What has become of each expert in the demand.
const WAITING = 0;
const HELD = 1;
const FETCHED = 2;
const RELEASED = 3;

export interface CacheParts {
  readers: Readers;
  slots: Block[];
  banks: BankFile[];
  /** For each bank, its three kinds' codebooks. */
  books: Codebooks[][];
  expertsPerBank: number;
  layout: RecordLayout;
}

export class ExpertCache {
  readonly policy: UsePolicy;
  hits = 0;
  misses = 0;

  private readonly readers: Readers;
  private readonly slotOf: Int32Array;
  private readonly keyOf: Int32Array;
  private readonly pinned: Uint8Array;
  private readonly views: (Expert | undefined)[] = [];
  /** Slots that have never held anything come last, and are used first. */
  private filled = 0;

  // The demand: the experts that the current layer needs.
  private readonly wanted: Int32Array;
  private readonly progress: Uint8Array;
  private wantedCount = 0;
  private frontier = 0;
  private fetched = 0;

  constructor(private readonly parts: CacheParts) {
    const experts = parts.banks.length * parts.expertsPerBank;
    this.readers = parts.readers;
    this.policy = new UsePolicy(experts);
    this.slotOf = new Int32Array(experts).fill(NONE);
    this.keyOf = new Int32Array(parts.slots.length).fill(NONE);
    this.pinned = new Uint8Array(parts.slots.length);
    this.wanted = new Int32Array(parts.expertsPerBank);
    this.progress = new Uint8Array(parts.expertsPerBank);
  }

  get bytesRead(): number {
    return this.readers.recordsRead * this.parts.layout.bytes;
  }

  key(bank: number, expert: number): number {
    return bank * this.parts.expertsPerBank + expert;
  }

  /**
   * Starts on a layer's experts, which are then known by their index in `experts`. The caller must not wait for one
   * while it leaves an earlier one unreleased for ever, since slots are given out in this order.
   */
  demand(bank: number, experts: Int32Array, count: number): void {
    this.abandon();
    this.wantedCount = count;
    // Hold what is cached, so that the misses do not evict it, but leave the misses room.
    let holdable =
      this.parts.slots.length - (count <= this.parts.slots.length ? 0 : Math.ceil(this.parts.slots.length / 2));
    for (let i = 0; i < count; i++) {
      this.wanted[i] = this.key(bank, experts[i]);
      this.progress[i] = WAITING;
      if (holdable > 0 && this.hold(i)) holdable--;
    }
    this.advance();
  }

  /** The expert, if it has arrived. */
  arrived(index: number): Expert | undefined {
    const slot = this.slotOf[this.wanted[index]];
    if (this.progress[index] === WAITING || this.outcome(slot) !== "ready") return undefined;
    const { slots, layout, books, expertsPerBank } = this.parts;
    this.views[slot] ??= expertIn(slots[slot], layout, books[Math.floor(this.wanted[index] / expertsPerBank)]);
    return this.views[slot];
  }

  release(index: number): void {
    if (this.progress[index] === FETCHED) this.fetched--;
    this.pinned[this.slotOf[this.wanted[index]]] = 0;
    this.progress[index] = RELEASED;
    this.advance();
  }

  /** Blocks until some read ends, or the time is up. */
  wait(milliseconds: number): void {
    this.readers.wait(milliseconds);
    this.advance();
  }

  /** Why an expert will not arrive, if its read failed twice. `retry` asks for it again. */
  failure(index: number): WasteError | undefined {
    const key = this.wanted[index];
    const outcome = this.progress[index] === WAITING ? "pending" : this.outcome(this.slotOf[key]);
    if (outcome === "pending" || outcome === "ready") return undefined;
    const { banks, expertsPerBank } = this.parts;
    const bank = banks[Math.floor(key / expertsPerBank)];
    const what = `expert ${key % expertsPerBank} of layer ${bank.layer} (${path.basename(bank.path)})`;
    return new WasteError("io", `${what} ${FAULTS[outcome]}: restore the file, or convert the model again`);
  }

  retry(index: number): void {
    this.readers.post(this.job(this.slotOf[this.wanted[index]]), "demand");
  }

  /** Lets go of what is left of the demand. */
  abandon(): void {
    for (let i = 0; i < this.wantedCount; i++) {
      if (this.progress[i] === HELD || this.progress[i] === FETCHED) this.pinned[this.slotOf[this.wanted[i]]] = 0;
    }
    this.wantedCount = this.frontier = this.fetched = 0;
  }

  /** If every expert fits, reads them all whenever the disk has nothing else to do. */
  warm(): void {
    if (this.parts.slots.length < this.slotOf.length) return;
    for (let key = 0; key < this.slotOf.length; key++) if (this.slotOf[key] === NONE) this.fetch(key, "warm");
  }

  pendingReads(): number {
    let count = 0;
    for (let slot = 0; slot < this.filled; slot++) count += Number(this.outcome(slot) === "pending");
    return count;
  }

  private job(slot: number): number {
    return this.readers.firstSlot + slot;
  }

  private outcome(slot: number): ReturnType<Readers["outcome"]> {
    return this.readers.outcome(this.job(slot));
  }

  /** Pins a wanted expert if it has a slot. One whose read has not begun, or has failed, is asked for anew. */
  private hold(index: number): boolean {
    const slot = this.slotOf[this.wanted[index]];
    if (slot === NONE) return false;
    const waiting = this.readers.withdraw(this.job(slot));
    const outcome = this.outcome(slot);
    if (waiting || (outcome !== "ready" && outcome !== "pending")) {
      this.readers.post(this.job(slot), "demand");
      this.misses++;
    } else {
      this.hits++;
    }
    this.pinned[slot] = 1;
    this.progress[index] = HELD;
    return true;
  }

  /** Starts as many of the demand's reads as there is room for, in order. */
  private advance(): void {
    for (; this.frontier < this.wantedCount; this.frontier++) {
      const index = this.frontier;
      if (this.progress[index] !== WAITING || this.hold(index)) continue;
      const slot = this.fetched < READ_AHEAD ? this.fetch(this.wanted[index], "demand") : NONE;
      if (slot === NONE) return;
      this.pinned[slot] = 1;
      this.progress[index] = FETCHED;
      this.fetched++;
      this.misses++;
    }
  }

  private fetch(key: number, urgency: Urgency): number {
    const slot = this.filled < this.keyOf.length ? this.filled++ : this.evict();
    if (slot === NONE) return NONE;
    this.slotOf[key] = slot;
    this.keyOf[slot] = key;
    this.views[slot] = undefined;
    Atomics.store(this.readers.queue.keys, slot, key);
    this.readers.post(this.job(slot), urgency);
    return slot;
  }

  /** Empties the least useful slot that is neither pinned nor being written to. */
  private evict(): number {
    const { scores } = this.policy;
    const { order } = this.readers.queue;
    for (;;) {
      let victim = NONE;
      let lowest = Number.POSITIVE_INFINITY;
      for (let slot = 0; slot < this.keyOf.length; slot++) {
        const score = scores[this.keyOf[slot]];
        if (score >= lowest || this.pinned[slot]) continue;
        if (this.outcome(slot) === "pending" && order[this.job(slot)] === 0) continue;
        victim = slot;
        lowest = score;
      }
      if (victim === NONE) return NONE;
      if (this.readers.withdraw(this.job(victim)) || this.outcome(victim) !== "pending") {
        this.slotOf[this.keyOf[victim]] = NONE;
        return victim;
      }
    }
  }
}
