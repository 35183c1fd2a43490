// Runs a layer's routed experts over a batch: each is read once, and computed as it arrives.
//
// A pair is one position sent to one expert. Pairs are sorted by expert and cut into waves. Within a wave the experts
// may finish in any order, but their outputs are added in the pairs' order, so the sum never depends on the disk.

import type { ExpertKind } from "../../container/record.ts";
import { Demand, type ExpertCache } from "../../experts/cache.ts";
import type { Compute } from "../../native/compute.ts";
import type { Arena, Block } from "../../native/memory.ts";
import { Picks } from "../../native/ops/product.ts";
import { gatedUnit, scatterAdd } from "../../native/ops/rowwise.ts";
import { Tensor } from "../../native/tensor.ts";
import type { WasteError } from "../../util/errors.ts";
import type { Drafted, ExpertShape, Moe, Routes } from "../network.ts";

/** Work that can pause at each `yield`. It yields an error when it cannot go on, and tries again if it is resumed. */
export type Steps = Generator<WasteError | undefined, void, void>;

const WAVE_PAIRS = 512;
const WAVE_PIECES = 32;
/** A larger batch reads most experts whatever each row chooses. */
const FAVOURING_ROWS = 32;

/** Consecutive pairs of one expert. */
class Piece {
  /** The expert's index in the cache's demand. */
  index = 0;
  first = 0;
  pairs = 0;
  isLast = false;
  done = false;
  /** The reading of the expert from which its gated rows were computed, or 0. */
  front = 0;
}

/** In a small batch few positions share an expert, so a wave runs out of pieces before it needs many pairs. */
const wavePairs = (shape: ExpertShape, batch: number): number =>
  Math.min(WAVE_PAIRS, batch * shape.perToken, Math.max(2 * WAVE_PIECES, 4 * batch));

export class ExpertRunner {
  /** The batch's, a row each. */
  readonly tokens: Float64Array;
  readonly routes: Routes;
  /** The experts' input, and their weighted sum: a row for each position. */
  readonly input: Tensor;
  readonly output: Tensor;
  /** The share of the current layer's pairs that is done. */
  progress = 0;

  private readonly guesses: Routes;
  private readonly positions: Picks;
  private readonly weights: Block;
  private readonly weightValues: Float32Array;
  private readonly gate: Tensor;
  private readonly up: Tensor;
  private readonly results: Tensor;
  /** The experts in use, and where each expert's pairs end. */
  private readonly demand: Demand;
  private readonly ends: Int32Array;
  private readonly pieces: Piece[] = Array.from({ length: WAVE_PIECES }, () => new Piece());
  /** For one job: where each run of its rows starts and ends, and its pieces. */
  private readonly spans: number[] = [];
  private readonly working: Piece[] = [];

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
    this.guesses = routes();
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
    routes.favours = rows <= FAVOURING_ROWS ? this.cache.favours(moe.bank) : undefined;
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
    cache.leave(demand);
    ends.fill(0);
    for (let i = 0; i < pairs; i++) ends[routes.experts[i]]++;
    demand.bank = bank;
    demand.count = 0;
    for (let expert = 0, start = 0; expert < count; expert++) {
      const own = ends[expert];
      if (own > 0) demand.experts[demand.count++] = expert;
      ends[expert] = start;
      start += own;
    }
    for (let i = 0; i < pairs; i++) {
      const pair = ends[routes.experts[i]]++;
      this.positions.values[pair] = Math.floor(i / perToken);
      this.weightValues[pair] = routes.weights[i];
    }
    if (drafted) drafted.routes[bank] = routes.experts.slice(pairs - drafted.inputs.rows * perToken, pairs);
    cache.begin(demand, routes.experts.subarray(0, pairs), ages);
  }

  /** Runs the next layer's router on some rows of this layer's input, which is close to its own. */
  guess(next: Moe, first: number, x: Tensor, rows: number): void {
    this.route(next, first, x, rows, this.guesses);
  }

  /** Starts the likely reads, once `guess` has had all the rows. */
  readAhead(next: Moe, rows: number): void {
    this.cache.guess(next.bank, this.guesses.experts.slice(0, rows * this.shape.perToken));
  }

  /** output = the weighted sum of the experts on `input`, for the positions given to `begin`. */
  *run(moe: Moe, rows: number): Steps {
    const { cache, pieces, demand } = this;
    const total = rows * this.shape.perToken;
    const output = this.output.view(0, rows);
    this.cpu.matmuls.lookups.keepTables(this.cache.holdsAll ? undefined : this.input);
    for (let start = 0, index = 0; start < total; ) {
      const count = this.cutWave(start, index, total);
      for (let left = count; left > 0; ) {
        cache.serve(demand);
        const begun = this.gateArrived(moe, start, count);
        const finished = this.finishArrived(moe, start, count);
        left -= finished;
        if (begun + finished > 0) continue;
        this.cpu.awaitDisk(this.waitForReads, cache.isNearlyDone);
        const failed = this.failedPiece(count);
        yield failed && cache.failure(demand, failed.index);
        // What mended one read has probably mended all that failed beside it.
        for (let i = 0; failed && i < demand.count; i++) cache.retry(demand, i);
      }
      const last = pieces[count - 1];
      const end = last.first + last.pairs;
      scatterAdd(this.cpu, output, this.results.view(0, end - start), this.positions, this.weights, start);
      start = end;
      index = last.index + Number(last.isLast);
      this.progress = start / total;
      if (rows > 1) yield;
    }
  }

  /** Fills `pieces` from the pair `start`, which belongs to the expert `index`, and gives their number. */
  private cutWave(start: number, index: number, total: number): number {
    let count = 0;
    for (let first = start; count < WAVE_PIECES && first < total; index++) {
      const end = this.ends[this.demand.experts[index]];
      if (count > 0 && end - start > this.results.rows) break;
      const piece = this.pieces[count++];
      piece.index = index;
      piece.first = first;
      piece.pairs = Math.min(end - first, this.results.rows);
      piece.isLast = first + piece.pairs === end;
      piece.done = false;
      piece.front = 0;
      if (!piece.isLast) break;
      first = end;
    }
    return count;
  }

  private readonly waitForReads = (): void => this.cache.wait();

  private failedPiece(count: number): Piece | undefined {
    return this.pieces.find((piece, i) => i < count && !piece.done && this.cache.failure(this.demand, piece.index));
  }

  /** Computes, together, the gated rows of the pieces whose gate and up have come. Gives their number. */
  private gateArrived(moe: Moe, start: number, count: number): number {
    const { cpu, cache, demand, pieces, gate, up, input, positions, spans, working } = this;
    spans.length = working.length = 0;
    for (let i = 0; i < count; i++) {
      const piece = pieces[i];
      const front = piece.done ? 0 : cache.front(demand, piece.index);
      if (front === 0 || front === piece.front) continue;
      const [expert, row] = [cache.expert(demand, piece.index), piece.first - start];
      cpu.matmuls.add(gate, row, expert.gate, input, piece.first, piece.pairs, positions);
      cpu.matmuls.add(up, row, expert.up, input, piece.first, piece.pairs, positions);
      piece.front = front;
      if (spans.at(-1) === row) spans.pop();
      else spans.push(row);
      spans.push(row + piece.pairs);
      working.push(piece);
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

  /** Computes, together, the results of the pieces whose experts have come whole and good. Gives their number. */
  private finishArrived(moe: Moe, start: number, count: number): number {
    const { cpu, cache, demand, pieces, working } = this;
    working.length = 0;
    for (let i = 0; i < count; i++) {
      const piece = pieces[i];
      const { index, first, pairs, done, front } = piece;
      if (done || front === 0 || cache.front(demand, index) !== front || !cache.isReady(demand, index)) continue;
      // The readers may have started again between the two looks.
      if (cache.front(demand, index) !== front) continue;
      cpu.matmuls.add(this.results, first - start, cache.expert(demand, index).down, this.gate, first - start, pairs);
      working.push(piece);
    }
    if (working.length === 0) return 0;
    cpu.phase = "experts";
    cpu.matmuls.run();
    this.addBiases(moe, this.results, "down", start);
    cpu.phase = undefined;
    // A slot that is released may be read into at once.
    if (!cache.evictsNothing) cpu.finish();
    for (const piece of working) {
      piece.done = true;
      if (piece.isLast) cache.release(demand, piece.index);
    }
    return working.length;
  }

  private addBiases({ addBias }: Moe, x: Tensor, kind: ExpertKind, start: number): void {
    if (!addBias) return;
    for (const { index, first, pairs } of this.working)
      addBias(this.cpu, x.view(first - start, pairs), this.demand.experts[index], kind);
  }
}
