// The memory of one sequence: its recurrent state, its KV cache, which grows with it, and its last logits.

import type { Screened } from "../../models/forward/decoder.ts";
import type { Network, SequenceState } from "../../models/network.ts";
import { Arena, type Block, MAX_BLOCK } from "../../native/memory.ts";
import { type AttentionCache, cacheValueBytes } from "../../native/ops/attention.ts";
import { Tensor } from "../../native/tensor.ts";
import { type MemoryPlan, stateBytes } from "../../plan/memory-plan.ts";
import type { Refiner } from "../../sampling/sampler.ts";
import { WasteError } from "../../util/errors.ts";
import { range, roundUp } from "../../util/units.ts";
import { F16Piece } from "./pieces.ts";

/** The KV cache grows, and is charged to the budget, in steps of this many positions. */
const GROWTH_POSITIONS = 256;

export const chargedPositions = (positions: number, maxContext: number): number =>
  Math.min(maxContext, roundUp(Math.max(1, positions), GROWTH_POSITIONS));

export type StatePlan = Pick<MemoryPlan, "maxContext" | "exact">;

export class State implements SequenceState {
  readonly recurrent: Tensor[];
  readonly caches: AttentionCache[] = [];
  readonly logits: Tensor;
  readonly logitBytes: Uint8Array;
  /** Set while the logits are only upper bounds. Anything but the sampler calls its `all` before it reads them. */
  refiner: Refiner | undefined;
  readonly recurrentBytes: Uint8Array[];
  snapshotPositions: readonly number[] = [];
  onSnapshotPosition: SequenceState["onSnapshotPosition"] = () => {};
  drafted: SequenceState["drafted"];
  private readonly headInput: Tensor;
  private readonly overflow: Tensor;
  private draftRoom: Block | undefined;
  private readonly arena: Arena;
  private readonly stores: { arena: Arena; block: Block }[] = [];
  private capacity = 0;
  /** The positions that may have been written. Pages past them cost nothing. */
  private touched = 0;

  constructor(
    private readonly network: Network,
    readonly plan: StatePlan,
  ) {
    const { states, vocab, hidden } = network;
    this.arena = new Arena(stateBytes(network, 0, plan.exact) + 4 * (vocab + hidden) + 64 * (states.length + 3), true);
    const blocks = states.map((floats) => this.arena.allocate(4 * floats));
    const logits = this.arena.allocate(4 * vocab);
    this.recurrent = blocks.map((block, slot) => Tensor.over(block, 1, states[slot]));
    this.recurrentBytes = blocks.map(({ bytes }) => bytes);
    this.logits = Tensor.over(logits, 1, vocab);
    this.logitBytes = logits.bytes;
    this.headInput = Tensor.allocate(this.arena, 1, hidden);
    this.overflow = Tensor.allocate(this.arena, 1, 1);
  }

  setLogits(logits: Float32Array, screened: Screened | undefined): void {
    this.logits.row(0).set(logits);
    if (screened) this.headInput.row(0).set(screened.input);
    this.refiner = screened && {
      some: (ids) => screened.head.multiplyRows(this.logits, this.headInput, ids),
      all: () => {
        screened.head.multiply(this.logits, this.headInput);
        this.refiner = undefined;
      },
    };
  }

  /** Set once a key or value has not fitted an f16 cache. The state is then of no use until it is cleared. */
  get overflowError(): WasteError | undefined {
    if (this.overflow.get(0, 0) === 0) return undefined;
    return new WasteError(
      "unsupported",
      "the model's attention keys or values reach 65,504, the limit of the f16 KV cache: run it with --exact, whose cache is f32",
    );
  }

  get bytes(): number {
    return stateBytes(this.network, this.touched, this.plan.exact) + this.draftBytes;
  }

  /** The positions that the KV cache has room for without `reserve`. */
  get positions(): number {
    return this.touched;
  }

  get draftBytes(): number {
    return this.draftRoom?.length ?? 0;
  }

  /** What `bytes` would be after `reserve`, which gives back the memory for drafts if the caches grow. */
  bytesFor(positions: number): number {
    const needed = chargedPositions(positions, this.plan.maxContext);
    if (this.fits(needed) && needed <= this.touched) return this.bytes;
    return stateBytes(this.network, needed, this.plan.exact);
  }

  /** Makes room for `positions`, and keeps the first `kept`. One layer moves at a time, so little is held twice. */
  reserve(positions: number, kept: number): void {
    const needed = chargedPositions(positions, this.plan.maxContext);
    if (needed > this.touched || !this.fits(needed)) this.freeDraftMemory();
    this.touched = Math.max(this.touched, needed);
    if (this.fits(needed)) return;
    const room = Math.min(this.plan.maxContext, 2 * needed);
    const valueBytes = cacheValueBytes(this.plan.exact);
    for (const [slot, { heads, entry, every }] of this.network.caches.entries()) {
      const capacity = Math.ceil(room / every);
      const arena = new Arena(Math.min(MAX_BLOCK, valueBytes * heads * capacity * entry));
      const block = arena.allocate(valueBytes * heads * capacity * entry);
      for (const [head, rows] of (kept > 0 ? this.rowsOf(slot, 0, kept) : []).entries())
        block.bytes.set(rows, valueBytes * head * capacity * entry);
      this.stores[slot]?.arena.release();
      this.stores[slot] = { arena, block };
      this.caches[slot] = { block, heads, capacity, entry, valueBytes, overflow: this.overflow };
    }
    this.capacity = room;
    this.touched = needed;
  }

  /** The KV cache's bytes for a range of positions: a piece for each layer and head. */
  cacheBytes(from: number, to: number): Uint8Array[] {
    return this.stores.flatMap((_, slot) => this.rowsOf(slot, from, to));
  }

  /** Uninitialised scratch memory for verifying draft tokens. */
  draftMemory(rows: number, cols: number): Tensor {
    const bytes = 4 * rows * cols;
    if (bytes > this.draftBytes) this.freeDraftMemory();
    this.draftRoom ??= new Arena(bytes).allocate(bytes);
    return Tensor.over(this.draftRoom, rows, cols);
  }

  freeDraftMemory(): void {
    this.draftRoom?.discard();
    this.draftRoom = undefined;
  }

  clear(): void {
    for (const bytes of this.recurrentBytes) bytes.fill(0);
    this.overflow.zero();
  }

  release(): void {
    this.freeDraftMemory();
    this.arena.release();
    for (const { arena } of this.stores) arena.release();
  }

  /** Also false if the sequence has become much shorter, so that `reserve` frees the excess. */
  private fits(needed: number): boolean {
    return needed <= this.capacity && this.touched <= 2 * needed + 4 * GROWTH_POSITIONS;
  }

  private rowsOf(slot: number, from: number, to: number): Uint8Array[] {
    const { heads, capacity, entry, valueBytes } = this.caches[slot];
    const { every } = this.network.caches[slot];
    const at = (head: number, position: number): number =>
      valueBytes * (head * capacity + Math.floor(position / every)) * entry;
    const { buffer, byteOffset } = this.stores[slot].block.bytes;
    const Piece = valueBytes === 2 ? F16Piece : Uint8Array;
    return range(heads).map((head) => new Piece(buffer, byteOffset + at(head, from), at(0, to) - at(0, from)));
  }
}
