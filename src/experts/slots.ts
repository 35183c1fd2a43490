// The expert cache's memory: equal slots of one expert each, with pinning, eviction and limits on their number.

import { range } from "../util/units.ts";
import type { EvictionPolicy } from "./eviction-policy.ts";
import { NONE } from "./io/job-lists.ts";
import type { Priority } from "./io/queue-memory.ts";
import type { ReadStatus } from "./io/read-queue.ts";
import type { Readers } from "./io/readers.ts";
import { Ranking } from "./ranking.ts";

const UNEVICTABLE = Number.POSITIVE_INFINITY;

/** Its methods take keys, which are bank * expertsPerBank + expert. */
export class Slots {
  readonly slotOf: Int32Array;
  /** Each expert's pin count. A pinned expert is never evicted. */
  readonly pins: Uint8Array;
  private readonly free: number[];
  /** Slots whose memory has been given back to the system. */
  private readonly retired: number[] = [];
  /** The eviction order. The `stale` banks are updated lazily, at the next eviction. */
  private readonly ranking: Ranking;
  private readonly stale = new Set<number>();
  /** The number of slots that the machine's free memory allows. */
  private memoryLimit: number;
  /** The number of slots that the memory budget allows, after the sessions' share. */
  private budgetLimit = Number.POSITIVE_INFINITY;

  constructor(
    private readonly readers: Readers,
    private readonly policy: EvictionPolicy,
    /** `shrink` leaves at least this many slots. */
    private readonly minimum: number,
  ) {
    const keys = policy.totals.length;
    this.slotOf = new Int32Array(keys).fill(NONE);
    this.pins = new Uint8Array(keys);
    this.ranking = new Ranking(keys);
    this.free = range(readers.slots.length).reverse();
    this.memoryLimit = readers.slots.length;
  }

  /** The slots in service. */
  get count(): number {
    return this.readers.slots.length - this.retired.length;
  }

  /** The slots that the limits allow. */
  get allowed(): number {
    return Math.min(this.memoryLimit, this.budgetLimit);
  }

  get unused(): number {
    return this.free.length;
  }

  has(key: number): boolean {
    return this.slotOf[key] !== NONE;
  }

  /** The readers' job for an expert that has a slot. */
  job(key: number): number {
    return this.readers.jobOf(this.slotOf[key]);
  }

  /** Whether an expert's bytes have arrived. `Readers.poll` verifies them. */
  status(key: number): ReadStatus {
    return this.readers.queue.status(this.job(key));
  }

  pin(key: number): void {
    if (this.pins[key]++ === 0) this.rank(key);
  }

  unpin(key: number): void {
    if (--this.pins[key] === 0) this.rank(key);
  }

  /** Call it when the policy has new worths for a bank. */
  invalidateRanking(bank: number): void {
    this.stale.add(bank);
  }

  /** Queues the read of an expert into its slot, from the start. No reader may be writing to the slot. */
  post(key: number, priority: Priority): void {
    this.readers.post(this.job(key), priority, key);
  }

  /**
   * Allocates a slot for an uncached expert, evicting if need be, and queues its read. False if nothing can be evicted.
   */
  fetch(key: number, priority: Priority): boolean {
    if (this.free.length === 0 && !this.evict()) return false;
    this.slotOf[key] = this.free.pop() as number;
    this.rank(key);
    this.post(key, priority);
    return true;
  }

  /** Cancels an expert's read, and frees its slot unless the expert is complete or a reader is writing to it. */
  cancel(key: number): void {
    if (this.readers.queue.withdraw(this.job(key)) && this.status(key) !== "ready") this.freeSlot(key);
  }

  /** Takes slots into service, or gives their memory back to the system, until there are `count` or the rest are in use. */
  resize(count: number): void {
    while (this.count < count) this.free.push(this.retired.pop() as number);
    while (this.count > count && (this.free.length > 0 || this.evict())) {
      const slot = this.free.pop() as number;
      this.readers.slots[slot].discard();
      this.retired.push(slot);
    }
  }

  /** Caps the number of slots. The memory of unpinned slots over the cap is freed at once. */
  limit(count: number): void {
    this.budgetLimit = count;
    if (count < this.count) this.resize(count);
  }

  /** From the next layer on, keeps only `share` of the occupied slots. Returns the new limit, if it is lower. */
  shrink(share: number): number | undefined {
    const used = Math.min(this.memoryLimit, this.count - this.unused);
    const target = Math.max(this.minimum, Math.floor(share * used));
    if (target >= this.memoryLimit) return undefined;
    this.memoryLimit = target;
    return target;
  }

  /** Takes back up to `count` of the slots that `shrink` gave up. Returns the new limit, if it is higher. */
  grow(count: number): number | undefined {
    const target = Math.min(this.readers.slots.length, this.memoryLimit + count);
    if (target <= this.memoryLimit) return undefined;
    this.memoryLimit = target;
    return target;
  }

  private freeSlot(key: number): void {
    this.free.push(this.slotOf[key]);
    this.slotOf[key] = NONE;
    this.rank(key);
  }

  private worth(key: number): number {
    return this.slotOf[key] === NONE || this.pins[key] > 0 ? UNEVICTABLE : this.policy.worth(key);
  }

  private rank(key: number): void {
    if (!this.stale.has(Math.floor(key / this.policy.expertsPerBank))) this.ranking.set(key, this.worth(key));
  }

  /** Evicts the expert of least worth that is neither pinned nor being written to. False if there is none. */
  private evict(): boolean {
    const { ranking, stale } = this;
    const count = this.policy.expertsPerBank;
    for (const bank of stale) {
      for (let key = bank * count; key < (bank + 1) * count; key++) ranking.worths[key] = this.worth(key);
      ranking.refresh(bank * count, count);
      stale.delete(bank);
    }
    const busy: number[] = [];
    let victim = ranking.least;
    for (; victim !== undefined && !this.readers.queue.withdraw(this.job(victim)); victim = ranking.least) {
      busy.push(victim);
      ranking.set(victim, UNEVICTABLE);
    }
    for (const key of busy) this.rank(key);
    if (victim !== undefined) this.freeSlot(victim);
    return victim !== undefined;
  }
}
