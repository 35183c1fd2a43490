// Sequences that go through a model one sublayer at a time, while the model is still being made.

import type { FirstPosition } from "../../container/manifest.ts";
import { LAYER_SLOTS } from "../../models/builder.ts";
import { restoreFirstPosition } from "../../models/forward/first-position.ts";
import type { Moe, Network, PreNorm, Routes, SequenceState, Span, Stream, Sublayer } from "../../models/network.ts";
import type { Compute } from "../../native/compute.ts";
import { Arena, type Block, Staging } from "../../native/memory.ts";
import { Picks } from "../../native/ops/product.ts";
import { copy, gatedUnit, scatterAdd } from "../../native/ops/rowwise.ts";
import { sumSquares } from "../../native/ops/statistics.ts";
import { Tensor, tensorIn } from "../../native/tensor.ts";
import type { Expert } from "../../tensors/stored-model.ts";
import { clamp, range, sum } from "../../util/units.ts";
import { type Corpus, countTokens, LONGEST_SEQUENCE } from "./corpus.ts";
import type { Sample } from "./moments.ts";

/** Lets signals and the network in, and throws if the work was cancelled. */
export type Tick = () => Promise<void>;

/** The share of the layers that count as early. */
export const EARLY_SHARE = 1 / 3;
/** For first positions: the weight of each, the share of them that get more, and the most emphasis. */
const FIRST = { weight: 0.25, weakShare: 0.2, most: 4000 };

/** Whole sequences. */
interface Chunk extends Stream {
  first: number;
  spans: Span[];
}

/** The rows that go to one expert, in order, and their weights. */
export interface Routed {
  rows: number[];
  weights: number[];
}

export class Walk implements Disposable {
  /** One for each row: the probes', the samples' and the firsts'. */
  readonly tokens: number[];
  /** The rows that are still going through, and the probes' among them, which statistics leave out. */
  rows: number;
  readonly probes: Tensor;
  /** One for each of the other rows, for the current layer's statistics. */
  samples: Sample[] = [];
  /** The stream: `x`, and then `crossLayerBuffer`. */
  readonly stream: Block;
  readonly x: Tensor;
  readonly crossLayerBuffer: Tensor;
  /** The routed experts' input, and their weighted sum so far. */
  readonly expertInput: Tensor;
  readonly sums: Block;
  isEarly = true;
  routed: Routed[] = [];
  private readonly arena = new Arena();
  private readonly input: Tensor;
  private readonly output: Tensor;
  private readonly expertOutput: Tensor;
  private chunks: Chunk[] = [];
  private readonly picks: Picks;
  private readonly weights: Block;
  private readonly rooms = { gate: new Staging(), up: new Staging(), results: new Staging() };

  constructor(
    private readonly cpu: Compute,
    private readonly network: Network,
    private readonly corpus: Corpus,
    private readonly tick: Tick,
  ) {
    const { hidden, crossLayerWidth, experts, states, caches } = network;
    const { arena } = this;
    const sequences = [...corpus.probes, ...corpus.samples, ...corpus.firsts.map((token) => [token])];
    this.tokens = sequences.flat();
    const rows = this.tokens.length;
    this.rows = rows;
    this.stream = arena.allocate(4 * rows * (hidden + crossLayerWidth));
    this.x = Tensor.over(this.stream, rows, hidden);
    this.probes = this.x.view(0, countTokens(corpus.probes));
    this.crossLayerBuffer = Tensor.over(this.stream.slice(4 * rows * hidden), rows, crossLayerWidth);
    this.input = Tensor.allocate(arena, rows, hidden);
    this.output = Tensor.allocate(arena, LONGEST_SEQUENCE, hidden);
    this.expertInput = Tensor.allocate(arena, rows, experts.outer);
    this.sums = arena.allocate(4 * rows * experts.outer);
    this.expertOutput = Tensor.over(this.sums, rows, experts.outer);
    this.picks = new Picks(arena.allocate(4 * rows));
    this.weights = arena.allocate(4 * rows);

    // A recurrence takes its sequences in turn, so they can all have the same state if it is cleared at each one's end.
    // Layers take turns too, and share their states and caches.
    const rooms = (floats: number[]): Block[] =>
      range(LAYER_SLOTS).map(() => arena.allocate(4 * Math.max(0, ...floats)));
    const memories = rooms(states);
    const blocks = rooms(caches.map(({ heads, entry }) => LONGEST_SEQUENCE * heads * entry));
    const recurrent = states.map((floats, slot) => Tensor.over(memories[slot % LAYER_SLOTS], 1, floats));
    const stateOf = (row: number, tokens: number): SequenceState => ({
      recurrent,
      caches: caches.map(({ heads, entry }, slot) => {
        const block = blocks[slot % LAYER_SLOTS].slice(4 * row * heads * entry);
        return { block, heads, entry, capacity: tokens, valueBytes: 4 };
      }),
      stops: [tokens],
      onStop: (_, slot) => memories[slot % LAYER_SLOTS].bytes.fill(0, 0, 4 * states[slot]),
    });
    for (let first = 0, next = 0; first < rows; ) {
      const spans: Span[] = [];
      let row = 0;
      for (; next < sequences.length && row + sequences[next].length <= LONGEST_SEQUENCE; next++) {
        const tokens = sequences[next].length;
        spans.push({ state: stateOf(row, tokens), row, tokens, position: 0 });
        row += tokens;
      }
      this.chunks.push({
        first,
        spans,
        x: this.x.view(first, row),
        crossLayerBuffer: this.crossLayerBuffer.view(first, row),
      });
      first += row;
    }
  }

  /**
   * Call it at the start of a layer. In the early ones, a first position builds up to the large activations that later
   * attention depends on. The shorter its stream, the less error it takes to stop that, so the more care it gets.
   */
  weigh(layer: number): void {
    const { corpus, probes } = this;
    this.isEarly = layer < EARLY_SHARE * this.network.layers.length;
    if (!this.isEarly) {
      this.chunks = this.chunks.filter(({ first }) => first < this.tokens.length - corpus.firsts.length);
      this.rows = sum(this.chunks.map(({ x }) => x.rows));
    }
    const squares = sumSquares(this.cpu, this.x.view(0, this.rows), "row");
    const starts = this.chunks.flatMap(({ first, spans }) => spans.map(({ row }) => first + row));
    const ranked = starts.filter((row) => row >= probes.rows).sort((a, b) => squares[a] - squares[b] || a - b);
    this.samples = range(this.rows - probes.rows).map((i) => ({ row: probes.rows + i, weight: 1, emphasis: 1 }));
    for (const [place, row] of ranked.entries()) {
      const emphasis = this.isEarly ? clamp(((FIRST.weakShare * ranked.length) / (place + 1)) ** 3, 1, FIRST.most) : 1;
      this.samples[row - probes.rows] = { row, weight: FIRST.weight, emphasis };
    }
  }

  /** Makes the input of the next sublayer. */
  read(norm: PreNorm): void {
    for (const chunk of this.chunks) norm(this.cpu, part(this.input, chunk), chunk);
  }

  /** Without `adds`, the stream stays as it is. */
  apply(sublayer: Sublayer, adds: boolean): Promise<void> {
    return this.eachChunk(adds, (out, chunk) =>
      sublayer(this.cpu, out, part(this.input, chunk), chunk.spans, chunk.crossLayerBuffer),
    );
  }

  /** Fills `expertInput`. */
  enter(moe: Moe): Promise<void> {
    return this.eachChunk(false, (_, chunk) => {
      moe.enter(this.cpu, part(this.expertInput, chunk), part(this.input, chunk));
      this.cpu.matmuls.run();
    });
  }

  /** Fills `routed`, and clears the sums. */
  route(moe: Moe): void {
    const { count, perToken } = this.network.experts;
    const pairs = this.rows * perToken;
    const routes: Routes = { tokens: this.tokens, experts: new Int32Array(pairs), weights: new Float32Array(pairs) };
    for (const chunk of this.chunks) moe.route(this.cpu, routes, chunk.first, part(this.input, chunk));
    this.routed = range(count).map(() => ({ rows: [], weights: [] }));
    for (const [pair, expert] of routes.experts.entries()) {
      const [{ rows, weights }, row] = [this.routed[expert], Math.floor(pair / perToken)];
      // A routing table may name an expert twice for one token.
      if (rows.at(-1) !== row) weights[rows.push(row) - 1] = 0;
      weights[rows.length - 1] += routes.weights[pair];
    }
    this.expertOutput.zero();
  }

  /** The input of an expert's down, for its routed rows and then for `others`. It lasts until the next call. */
  gate(index: number, expert: Expert, { activation, addBias }: Moe, others: number[] = []): Tensor {
    const { cpu, picks } = this;
    const own = this.routed[index].rows;
    const rows = [...own, ...others];
    const [gate, up] = [this.rooms.gate, this.rooms.up].map((room) => tensorIn(room, rows.length, expert.gate.rows));
    picks.values.set(rows);
    // A product's method depends on its number of rows, and the routed ones' results must not depend on the others.
    const multiply = (first: number, count: number): void => {
      cpu.matmuls.add(gate, first, expert.gate, this.expertInput, first, count, picks);
      cpu.matmuls.add(up, first, expert.up, this.expertInput, first, count, picks);
      cpu.matmuls.run();
    };
    if (own.length > 0) multiply(0, own.length);
    if (others.length > 0) multiply(own.length, others.length);
    addBias?.(cpu, gate, index, "gate");
    addBias?.(cpu, up, index, "up");
    gatedUnit(cpu, gate, up, activation);
    return gate;
  }

  /** Adds an expert's output to the sums, from what `gate` last gave. */
  finish(index: number, { down }: Expert, { addBias }: Moe, gated: Tensor): void {
    const { cpu } = this;
    const { weights } = this.routed[index];
    if (weights.length === 0) return;
    const results = tensorIn(this.rooms.results, weights.length, down.rows);
    cpu.matmuls.add(results, 0, down, gated, 0, results.rows);
    cpu.matmuls.run();
    addBias?.(cpu, results, index, "down");
    this.weights.floats().set(weights);
    scatterAdd(cpu, this.expertOutput, results, this.picks, this.weights, 0);
  }

  /** Turns the sums into the layer's output. */
  leave(moe: Moe, adds: boolean): Promise<void> {
    return this.eachChunk(adds, (out, chunk) => {
      const sums = tensorIn(this.rooms.results, out.rows, this.expertOutput.cols);
      copy(this.cpu, sums, part(this.expertOutput, chunk));
      moe.leave(this.cpu, out, sums);
    });
  }

  /** Call it at the end of a layer, with that layer's entries. */
  restoreFirstPositions(entries: FirstPosition[]): void {
    for (const chunk of this.chunks)
      for (const { row } of chunk.spans) restoreFirstPosition(chunk, row, this.tokens[chunk.first + row], entries);
  }

  [Symbol.dispose](): void {
    this.arena.release();
  }

  private async eachChunk(adds: boolean, work: (out: Tensor, chunk: Chunk) => void): Promise<void> {
    for (const chunk of this.chunks) {
      const out = this.output.view(0, chunk.x.rows);
      work(out, chunk);
      if (adds) this.network.residual.add(this.cpu, chunk, out);
      await this.tick();
    }
  }
}

const part = (tensor: Tensor, { first, x }: Chunk): Tensor => tensor.view(first, x.rows);
