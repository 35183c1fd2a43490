// Runs a layer's routed experts over a batch: each expert is read once, and computed as it arrives.
//
// A pair is one token routed to one expert. Pairs are sorted by expert, as for a grouped GEMM, and cut into waves that
// fit the scratch buffers. Within a wave the experts may finish in any order, but their outputs are added in the pairs'
// order, so the sum never depends on the disk's timing.

import { Demand, type ExpertCache } from "../../experts/cache.ts";
import type { Compute } from "../../native/compute.ts";
import type { Arena, Block } from "../../native/memory.ts";
import { Picks } from "../../native/ops/product.ts";
import { gatedUnit, scatterAdd } from "../../native/ops/rowwise.ts";
import { Tensor } from "../../native/tensor.ts";
import type { ExpertKind } from "../../tensors/stored-model.ts";
import type { WasteError } from "../../util/errors.ts";
import type { Drafted, ExpertShape, Moe, Routes } from "../network.ts";

/** Work that can pause at each `yield`. It yields an error when it cannot go on, and tries again if it is resumed. */
export type Steps = Generator<WasteError | undefined, void, void>;

const WAVE_PAIRS = 512;
const WAVE_GROUPS = 32;
/**
 * Cached experts are preferred only in batches up to this size. A larger one reads most experts whatever each row
 * chooses.
 */
const MAX_BOOSTED_ROWS = 32;

/** The pairs of one expert in one wave. */
class Group {
  /** The expert's index in the cache's demand. */
  index = 0;
  first = 0;
  pairs = 0;
  isLast = false;
  done = false;
  /** The `gateUpGeneration` from which the group's gated activations were computed, or 0 if they have not been. */
  generation = 0;
}

/**
 * The most pairs in a wave. In a small batch few tokens share an expert, so a wave runs out of groups before it has
 * many pairs.
 */
const wavePairs = (shape: ExpertShape, batch: number): number =>
  Math.min(WAVE_PAIRS, batch * shape.perToken, Math.max(2 * WAVE_GROUPS, 4 * batch));

export class ExpertRunner {
  /** The token of each row of the batch. */
  readonly tokens: Float64Array;
  readonly routes: Routes;
  /** The experts' input, and their weighted sum: a row for each position. */
  readonly input: Tensor;
  readonly output: Tensor;
  /** The share of the current layer's pairs that is done. */
  progress = 0;

  private readonly predictions: Routes;
  private readonly positions: Picks;
  private readonly weights: Block;
  private readonly weightValues: Float32Array;
  private readonly gate: Tensor;
  private readonly up: Tensor;
  private readonly results: Tensor;
  /** The distinct experts that the batch is routed to. */
  private readonly demand: Demand;
  /** For each expert, where its pairs end in the sorted order. */
  private readonly ends: Int32Array;
  private readonly groups: Group[] = Array.from({ length: WAVE_GROUPS }, () => new Group());
  /** Scratch for `computeGateUp`: the start and end of each run of consecutive rows. */
  private readonly spans: number[] = [];
  /** The groups that are being computed together. */
  private readonly working: Group[] = [];

  static bytes(shape: ExpertShape, batch: number): number {
    return (
      4 * (batch * (2 * shape.outer + 7 * shape.perToken) + wavePairs(shape, batch) * (2 * shape.inner + shape.outer))
    );
  }

  constructor(
    private readonly cpu: Compute,
    private readonly cache: ExpertCache,
    private readonly shape: ExpertShape,
    arena: Arena,
    batch: number,
  ) {
    const pairBytes = 4 * batch * shape.perToken;
    const routes = (): Routes => ({
      tokens: this.tokens,
      experts: arena.allocate(pairBytes).ints(),
      weights: arena.allocate(pairBytes).floats(),
    });
    this.tokens = new Float64Array(batch);
    this.routes = routes();
    this.predictions = routes();
    this.input = Tensor.allocate(arena, batch, shape.outer);
    this.output = Tensor.allocate(arena, batch, shape.outer);
    this.positions = new Picks(arena.allocate(pairBytes));
    this.weights = arena.allocate(pairBytes);
    this.weightValues = this.weights.floats();
    this.gate = Tensor.allocate(arena, wavePairs(shape, batch), shape.inner);
    this.up = Tensor.allocate(arena, wavePairs(shape, batch), shape.inner);
    this.results = Tensor.allocate(arena, wavePairs(shape, batch), shape.outer);
    this.demand = new Demand(shape.count);
    this.ends = new Int32Array(shape.count);
  }

  /** Routes the rows of x, which are those from `first` on in a batch of `rows`. */
  route(moe: Moe, first: number, x: Tensor, rows: number, routes: Routes = this.routes): void {
    routes.boosts = rows <= MAX_BOOSTED_ROWS ? this.cache.routerBoosts(moe.bank) : undefined;
    moe.route(this.cpu, routes, first, x);
  }

  /**
   * Sorts the pairs of the routed rows, which are `ages` positions from their sequences' ends, and starts their reads.
   * The cache does not count the uses of drafts, so the experts that only they need are the first to go again.
   */
  begin({ bank }: Moe, ages: Int32Array, drafted: Drafted | undefined): void {
    const { cache, ends, demand, routes } = this;
    const { count, perToken } = this.shape;
    const pairs = ages.length * perToken;
    this.cpu.finish();
    this.output.view(0, ages.length).zero();
    cache.deactivate(demand);
    ends.fill(0);
    for (let i = 0; i < pairs; i++) ends[routes.experts[i]]++;
    demand.bank = bank;
    demand.count = 0;
    for (let expert = 0, start = 0; expert < count; expert++) {
      const expertPairs = ends[expert];
      if (expertPairs > 0) demand.experts[demand.count++] = expert;
      ends[expert] = start;
      start += expertPairs;
    }
    for (let i = 0; i < pairs; i++) {
      const pair = ends[routes.experts[i]]++;
      this.positions.values[pair] = Math.floor(i / perToken);
      this.weightValues[pair] = routes.weights[i];
    }
    if (drafted) drafted.routes[bank] = routes.experts.slice(pairs - drafted.inputs.rows * perToken, pairs);
    cache.begin(demand, routes.experts.subarray(0, pairs), ages);
  }

  /** Predicts the next layer's experts, by running its router on this layer's input, which is close to its own. */
  predictExperts(next: Moe, first: number, x: Tensor, rows: number): void {
    this.route(next, first, x, rows, this.predictions);
  }

  /** Starts prefetching the predicted experts. Call it once `predictExperts` has seen all the rows. */
  prefetch(next: Moe, rows: number): void {
    this.cache.prefetch(next.bank, this.predictions.experts.slice(0, rows * this.shape.perToken));
  }

  /** output = the weighted sum of the experts on `input`, for the positions given to `begin`. */
  *run(moe: Moe, rows: number): Steps {
    const { cache, groups, demand } = this;
    const total = rows * this.shape.perToken;
    const output = this.output.view(0, rows);
    this.cpu.matmuls.lookups.keepTables(this.cache.holdsAll ? undefined : this.input);
    for (let start = 0, index = 0; start < total; ) {
      const count = this.cutWave(start, index, total);
      for (let left = count; left > 0; ) {
        cache.activate(demand);
        const begun = this.computeGateUp(moe, start, count);
        const finished = this.computeDown(moe, start, count);
        left -= finished;
        if (begun + finished > 0) continue;
        this.cpu.awaitDisk(this.waitForReads, cache.isNearlyDone);
        const failed = this.failedGroup(count);
        yield failed && cache.failure(demand, failed.index);
        // The caller has resumed after an error. Whatever fixed one read has probably fixed the others that failed.
        for (let i = 0; failed && i < demand.count; i++) cache.retry(demand, i);
      }
      const last = groups[count - 1];
      const end = last.first + last.pairs;
      scatterAdd(this.cpu, output, this.results.view(0, end - start), this.positions, this.weights, start);
      start = end;
      index = last.index + Number(last.isLast);
      this.progress = start / total;
      if (rows > 1) yield;
    }
  }

  /** Fills `groups` from the pair `start`, which belongs to the expert `index`, and gives their number. */
  private cutWave(start: number, index: number, total: number): number {
    let count = 0;
    for (let first = start; count < WAVE_GROUPS && first < total; index++) {
      const end = this.ends[this.demand.experts[index]];
      if (count > 0 && end - start > this.results.rows) break;
      const group = this.groups[count++];
      group.index = index;
      group.first = first;
      group.pairs = Math.min(end - first, this.results.rows);
      group.isLast = first + group.pairs === end;
      group.done = false;
      group.generation = 0;
      if (!group.isLast) break;
      first = end;
    }
    return count;
  }

  private readonly waitForReads = (): void => this.cache.wait();

  private failedGroup(count: number): Group | undefined {
    return this.groups.find((group, i) => i < count && !group.done && this.cache.failure(this.demand, group.index));
  }

  /**
   * Computes activation(gate) * up, in one batch, for the groups whose gate and up have arrived. Returns their number.
   */
  private computeGateUp(moe: Moe, start: number, count: number): number {
    const { cpu, cache, demand, groups, gate, up, input, positions, spans, working } = this;
    spans.length = working.length = 0;
    for (let i = 0; i < count; i++) {
      const group = groups[i];
      const generation = group.done ? 0 : cache.gateUpGeneration(demand, group.index);
      if (generation === 0 || generation === group.generation) continue;
      const [expert, row] = [cache.expert(demand, group.index), group.first - start];
      cpu.matmuls.add(gate, row, expert.gate, input, group.first, group.pairs, positions);
      cpu.matmuls.add(up, row, expert.up, input, group.first, group.pairs, positions);
      group.generation = generation;
      if (spans.at(-1) === row) spans.pop();
      else spans.push(row);
      spans.push(row + group.pairs);
      working.push(group);
    }
    if (working.length === 0) return 0;
    cpu.phase = "experts";
    cpu.matmuls.run();
    this.addBiases(moe, gate, "gate", start);
    this.addBiases(moe, up, "up", start);
    for (let i = 0; i < spans.length; i += 2) {
      const rows = spans[i + 1] - spans[i];
      gatedUnit(cpu, gate.view(spans[i], rows), up.view(spans[i], rows), moe.activation);
    }
    cpu.phase = undefined;
    return working.length;
  }

  /**
   * Computes the down projection, in one batch, for the groups whose experts are complete and verified. Returns their
   * number.
   */
  private computeDown(moe: Moe, start: number, count: number): number {
    const { cpu, cache, demand, groups, working } = this;
    working.length = 0;
    for (let i = 0; i < count; i++) {
      const group = groups[i];
      const { index, first, pairs, done, generation } = group;
      if (
        done ||
        generation === 0 ||
        cache.gateUpGeneration(demand, index) !== generation ||
        !cache.isReady(demand, index)
      )
        continue;
      // The record may have been read again between the first look at its generation and `isReady`.
      if (cache.gateUpGeneration(demand, index) !== generation) continue;
      cpu.matmuls.add(this.results, first - start, cache.expert(demand, index).down, this.gate, first - start, pairs);
      working.push(group);
    }
    if (working.length === 0) return 0;
    cpu.phase = "experts";
    cpu.matmuls.run();
    this.addBiases(moe, this.results, "down", start);
    cpu.phase = undefined;
    // A released slot may be overwritten at once, so the kernels that read it must finish first.
    if (!cache.evictsNothing) cpu.finish();
    for (const group of working) {
      group.done = true;
      if (group.isLast) cache.release(demand, group.index);
    }
    return working.length;
  }

  private addBiases({ addBias }: Moe, x: Tensor, kind: ExpertKind, start: number): void {
    if (!addBias) return;
    for (const { index, first, pairs } of this.working)
      addBias(this.cpu, x.view(first - start, pairs), this.demand.experts[index], kind);
  }
}
