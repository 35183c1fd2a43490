// The expert cache: what the current layer needs, and what the next one may. It decides what is read and when, and
// unless cached experts are preferred, never a result.

import { FAULTS } from "../container/faults.ts";
import { type Expert, expertIn } from "../container/record.ts";
import type { Codebooks } from "../native/formats/codebooks.ts";
import type { Block } from "../native/memory.ts";
import { WasteError } from "../util/errors.ts";
import { range } from "../util/units.ts";
import { Guesses } from "./guesses.ts";
import { UsePolicy } from "./policy.ts";
import type { Checking, Readers } from "./readers.ts";
import { Slots } from "./slots.ts";

/** Records being read or waiting to be used, and their share of the slots. More would push useful ones out in a prefill. */
const [READ_AHEAD, READ_AHEAD_SHARE] = [48, 1 / 4];

// What has become of each expert in a demand.
const [WAITING, HELD, FETCHED, RELEASED] = [0, 1, 2, 3];

export interface CacheParts extends Checking {
  readers: Readers;
  slots: Block[];
  /** For each bank, its three kinds' codebooks. */
  books: Codebooks[][];
  expertsPerBank: number;
  expertsPerToken: number;
}

/** A layer's experts, ascending, which are known by their index here. Each pass has its own. */
export class Demand {
  bank = 0;
  count = 0;
  readonly experts: Int32Array;
  readonly states: Uint8Array;
  /** Whether each is in the statistics yet. */
  readonly counted: Uint8Array;

  constructor(most: number) {
    this.experts = new Int32Array(most);
    this.states = new Uint8Array(most);
    this.counted = new Uint8Array(most);
  }
}

export class ExpertCache {
  readonly policy: UsePolicy;
  readonly slots: Slots;
  readonly guesses: Guesses;
  hits = 0;
  misses = 0;
  /** The share by which a cached expert's score counts for more in a router's choice. */
  preference = 0;

  private readonly factors: Float64Array;
  /** The one demand that holds slots. */
  private wanted: Demand | undefined;
  /** For each slot, the matrices in it, and the bank whose codebooks they have. */
  private readonly views: ({ bank: number; expert: Expert } | undefined)[] = [];
  /** For each slot, the last reading that was found good. */
  private readonly checked: Int32Array;
  /** The first wanted expert that has no slot yet, and how many were fetched and are not yet released. */
  private frontier = 0;
  private fetched = 0;
  /** The slots that the machine's free memory allows, and those that the sessions' share of the budget does. */
  private targetSlots: number;
  private budgetSlots = Number.POSITIVE_INFINITY;

  constructor(private readonly parts: CacheParts) {
    this.policy = new UsePolicy(parts.books.length, parts.expertsPerBank);
    this.slots = new Slots(parts.slots, parts.readers, this.policy);
    this.guesses = new Guesses(this.slots, parts.readers.queue, this.policy, parts.expertsPerToken);
    this.factors = new Float64Array(parts.expertsPerBank);
    this.checked = new Int32Array(parts.slots.length);
    this.targetSlots = this.slots.count;
  }

  get holdsAll(): boolean {
    return Math.min(this.targetSlots, this.budgetSlots) >= this.policy.totals.length;
  }

  /** Whether a released slot keeps its expert. Slots that `holdsAll` counts may not be back in service yet. */
  get evictsNothing(): boolean {
    return this.holdsAll && this.slots.count >= this.policy.totals.length;
  }

  /** Whether every piece that is demanded is being read, so that a wait is nearly over. */
  get isNearlyDone(): boolean {
    return this.parts.readers.queue.demandsWaiting === 0;
  }

  key(bank: number, expert: number): number {
    return bank * this.parts.expertsPerBank + expert;
  }

  /**
   * Starts on a layer's experts, which `demand` lists, and which `routes` has for each row of these `ages`. Drafts
   * come last, have negative ages and count as no use. Slots are given out in the demand's order, so the caller must
   * release the earlier ones that arrive before it waits for later.
   */
  begin(demand: Demand, routes: Int32Array, ages: Int32Array): void {
    this.letGo();
    this.slots.rerank(demand.bank);
    const certain = ages.subarray(0, ages.findLastIndex((age) => age >= 0) + 1);
    this.policy.observe(demand.bank, routes.subarray(0, (routes.length / ages.length) * certain.length), certain);
    demand.states.fill(WAITING, 0, demand.count);
    demand.counted.fill(0, 0, demand.count);
    this.guesses.settle(demand.bank, routes, demand.experts.subarray(0, demand.count));
    this.serve(demand);
  }

  /** Counts the uses of the first rows of some that `begin` did not count, one row after another. */
  observeLate(bank: number, routes: Int32Array, rows: number): void {
    const { expertsPerToken } = this.parts;
    this.slots.rerank(bank);
    for (let row = 0; row < rows; row++)
      this.policy.observe(bank, routes.subarray(row * expertsPerToken, (row + 1) * expertsPerToken), [0]);
  }

  /** If cached experts are preferred: a factor for each of a bank's. It lasts until the next call. */
  favours(bank: number): Float64Array | undefined {
    const { factors, preference } = this;
    if (preference === 0 || this.holdsAll) return undefined;
    // One that a guess has fetched is a read like any other.
    for (let expert = 0, key = this.key(bank, 0); expert < factors.length; expert++, key++)
      factors[expert] = this.slots.has(key) && !this.guesses.hasFetched(key) ? 1 + preference : 1;
    return factors;
  }

  /** Call it before changing what a demand lists. */
  leave(demand: Demand): void {
    if (this.wanted === demand) this.letGo();
  }

  /** Goes back to a demand, if another pass has had the cache since. */
  serve(demand: Demand): void {
    if (this.wanted === demand) return;
    const { slots } = this;
    this.abandon();
    this.wanted = demand;
    slots.resize(Math.min(this.targetSlots, this.budgetSlots));
    // Hold what is cached, so that the misses do not evict it, but leave the misses room.
    let holdable = demand.count <= slots.count ? demand.count : Math.ceil(slots.count / 2);
    for (let i = 0; i < demand.count && holdable > 0; i++)
      if (demand.states[i] === WAITING && this.hold(demand, i)) holdable--;
    this.advance();
  }

  /** Takes the experts that each row will probably need in a later bank, from the likeliest down. */
  guess(bank: number, experts: Int32Array): void {
    this.guesses.make(bank, experts);
    this.advance();
  }

  /**
   * Zero until an expert's gate and up are here. They are not checked yet: whatever is computed from them counts only if
   * this gives the same number once the expert `isReady`.
   */
  front(demand: Demand, index: number): number {
    const { queue } = this.parts.readers;
    return demand.states[index] === WAITING ? 0 : queue.usable(this.slots.job(this.keyAt(demand, index)));
  }

  /** Whether all of an expert is here, and good. It is checked the first time. */
  isReady(demand: Demand, index: number): boolean {
    const { slots, parts, checked } = this;
    const key = this.keyAt(demand, index);
    if (demand.states[index] === WAITING || slots.outcome(key) !== "ready") return false;
    const [slot, reading] = [slots.slotOf[key], this.front(demand, index)];
    if (checked[slot] !== reading && parts.readers.check(slot, key, slots.blocks[slot], parts)) checked[slot] = reading;
    return checked[slot] === reading;
  }

  /** The matrices in the slot of an expert whose front is here. */
  expert(demand: Demand, index: number): Expert {
    const { bank } = demand;
    const slot = this.slots.slotOf[this.keyAt(demand, index)];
    if (this.views[slot]?.bank !== bank) {
      this.views[slot] = { bank, expert: expertIn(this.slots.blocks[slot], this.parts.layout, this.parts.books[bank]) };
    }
    return this.views[slot].expert;
  }

  release(demand: Demand, index: number): void {
    if (demand.states[index] === FETCHED) this.fetched--;
    this.slots.unpin(this.keyAt(demand, index));
    demand.states[index] = RELEASED;
    this.advance();
  }

  /** Blocks until some read has come further, or for a short while. */
  wait(): void {
    this.parts.readers.wait();
    this.advance();
  }

  /** Why an expert will not arrive, if no drive has a good copy. `retry` asks for it again. */
  failure(demand: Demand, index: number): WasteError | undefined {
    const key = this.keyAt(demand, index);
    const outcome = demand.states[index] === WAITING ? "pending" : this.slots.outcome(key);
    if (outcome === "pending" || outcome === "ready") return undefined;
    const advice = outcome === "foreign" ? "run waste verify, and open the model again" : "run waste verify";
    const message = `${this.parts.readers.describe(key)} ${FAULTS[outcome]}: ${advice}`;
    return new WasteError(outcome === "format" ? "unsupported" : "io", message);
  }

  retry(demand: Demand, index: number): void {
    if (demand.states[index] !== RELEASED && this.failure(demand, index))
      this.slots.post(this.keyAt(demand, index), "demand");
  }

  /** Lets go of what is left of the demand and the guesses. */
  abandon(): void {
    this.letGo();
    this.guesses.withdraw();
  }

  /** Fills unused slots whenever the disk has nothing else to do: with the most used experts, then with any if `all`. */
  warm(all: boolean): void {
    const { slots, policy } = this;
    const keys = range(policy.totals.length).filter((key) => !slots.has(key) && (all || policy.totals[key] > 0));
    keys.sort((a, b) => policy.worth(b) - policy.worth(a) || a - b);
    for (const key of keys.slice(0, slots.unused)) slots.fetch(key, "warm");
  }

  /** Uses no more than this many slots. Those that are not in use are given back at once. */
  limit(count: number): void {
    this.budgetSlots = count;
    if (count < this.slots.count) this.slots.resize(count);
  }

  /** From the next layer on, keeps only `share` of what is in use. Gives the slots that are left, if that is fewer. */
  shrink(share: number): number | undefined {
    const used = Math.min(this.targetSlots, this.slots.count - this.slots.unused);
    const target = Math.max(2 * this.parts.expertsPerToken, Math.floor(share * used));
    if (target >= this.targetSlots) return undefined;
    this.targetSlots = target;
    return target;
  }

  /** Takes back up to `count` of the slots that `shrink` gave up. Gives the slots in all, if that is more. */
  grow(count: number): number | undefined {
    const target = Math.min(this.slots.blocks.length, this.targetSlots + count);
    if (target <= this.targetSlots) return undefined;
    this.targetSlots = target;
    return target;
  }

  private keyAt({ bank, experts }: Demand, index: number): number {
    return this.key(bank, experts[index]);
  }

  private letGo(): void {
    const { wanted } = this;
    for (let i = 0; wanted && i < wanted.count; i++) {
      if (wanted.states[i] !== HELD && wanted.states[i] !== FETCHED) continue;
      this.slots.unpin(this.keyAt(wanted, i));
      this.parts.readers.queue.withdraw(this.slots.job(this.keyAt(wanted, i)));
      wanted.states[i] = WAITING;
    }
    this.wanted = undefined;
    this.frontier = this.fetched = 0;
  }

  /** Pins a wanted expert if it has a slot. One that is still to come is hurried, and one that failed is asked for anew. */
  private hold(demand: Demand, index: number): boolean {
    const { slots } = this;
    const { queue } = this.parts.readers;
    const key = this.keyAt(demand, index);
    if (!slots.has(key)) return false;
    let isHit = queue.shareBegun(slots.job(key)) > 0;
    if (slots.outcome(key) === "pending") queue.resume(slots.job(key), "demand");
    else if (slots.outcome(key) !== "ready") {
      slots.post(key, "demand");
      isHit = false;
    }
    this.take(demand, index, HELD, isHit);
    return true;
  }

  private take(demand: Demand, index: number, state: number, isHit: boolean): void {
    this.slots.pin(this.keyAt(demand, index));
    demand.states[index] = state;
    if (demand.counted[index]) return;
    demand.counted[index] = 1;
    this.guesses.count(this.keyAt(demand, index), isHit);
    if (isHit) this.hits++;
    else this.misses++;
  }

  /** Starts as many of the demand's reads as there is room for, in order, and after the last of them the guesses. */
  private advance(): void {
    const { wanted } = this;
    const most = Math.max(2 * this.parts.expertsPerToken, Math.min(READ_AHEAD, READ_AHEAD_SHARE * this.slots.count));
    for (; wanted && this.frontier < wanted.count; this.frontier++) {
      const index = this.frontier;
      if (wanted.states[index] !== WAITING || this.hold(wanted, index)) continue;
      if (this.fetched >= most || !this.slots.fetch(this.keyAt(wanted, index), "demand")) return;
      this.fetched++;
      this.take(wanted, index, FETCHED, false);
    }
    this.guesses.advance();
  }
}
