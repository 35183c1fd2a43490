// The forward pass of every family: a batch of positions, from one sequence or several, goes through layer by layer.
// Decoding is a batch of one. Within a layer the batch is taken in chunks, which bound the scratch and the time
// between two chances to pause; only the routed experts see all of it at once.

import type { ExpertCache } from "../../experts/cache.ts";
import type { Compute } from "../../native/compute.ts";
import type { Arena } from "../../native/memory.ts";
import { matmul } from "../../native/ops/matmul.ts";
import { copy } from "../../native/ops/rowwise.ts";
import { Tensor } from "../../native/tensor.ts";
import type { Layer, Moe, Network, PreNorm, SequenceState, Span, Stream } from "../network.ts";
import { ExpertRunner, type Steps } from "./expert-runner.ts";
import { restoreFirstPosition } from "./first-position.ts";

/** Tokens that continue one sequence. */
export interface Segment {
  state: SequenceState;
  position: number;
  tokens: readonly number[];
  /** How many of the last positions need logits. */
  outputs: number;
  /** The array is reused after the call. */
  onLogits(position: number, logits: Float32Array): void;
  /** Set it to take the segment out of the pass, which sets `hasLeft` at the next layer. */
  isLeaving?: boolean;
  hasLeft?: boolean;
}

export interface PassSizes {
  batch: number;
  chunk: number;
}

/** The weights that a pass has to ask for. */
export interface WeightSource {
  cache: ExpertCache;
  /** Fills each row with a token's embedding. */
  embed(out: Tensor, tokens: readonly number[]): void;
  /** If some layers are not kept in memory: waits for one. The layer after the last is the head. */
  enter?: (layer: number) => Steps;
}

/**
 * A hook that sees each position's experts, best first, in each MoE layer. It is the only way to observe a pass. It may
 * replace the experts, and their weights then follow.
 */
export type RouteTap = (route: {
  layer: number;
  state: SequenceState;
  position: number;
  experts: Int32Array;
  weights: Float32Array;
}) => void;

interface Chunk extends Stream {
  first: number;
  spans: Span[];
}

const LOGIT_ROWS = 16;
const SMALL_DECODER_ROWS = 16;

const smallSizes = ({ batch, chunk }: PassSizes): PassSizes => ({
  batch: Math.min(batch, SMALL_DECODER_ROWS),
  chunk: Math.min(chunk, SMALL_DECODER_ROWS),
});

export class Decoder {
  tap: RouteTap | undefined;
  /** Whether the current pass has changed any state. */
  hasStarted = false;

  private readonly x: Tensor;
  private readonly crossLayerBuffer: Tensor;
  private readonly input: Tensor;
  private readonly output: Tensor;
  private readonly experts: ExpertRunner;
  /** For each row, the positions after it in its segment, not counting drafts. */
  private readonly ages: Int32Array;
  private layersDone = 0;
  /** The layer whose weights the pass needs next. */
  private layer = 0;

  /** The memory that `pair` allocates. */
  static bytes(network: Network, sizes: PassSizes): number {
    const { hidden, vocab, scratch, crossLayerWidth } = network;
    const perDecoder = ({ batch, chunk }: PassSizes): number =>
      4 * (batch * (hidden + crossLayerWidth) + chunk * 2 * hidden) + ExpertRunner.bytes(network.experts, batch);
    const shared = sizes.chunk * scratch.width + Math.min(sizes.batch, LOGIT_ROWS) * vocab;
    return 4 * shared + perDecoder(sizes) + perDecoder(smallSizes(sizes));
  }

  /**
   * Makes the main decoder, and a small one that decodes while the main one is paused in a long prefill. They share the
   * buffers that hold nothing across a pause.
   */
  static pair(cpu: Compute, network: Network, weights: WeightSource, arena: Arena, sizes: PassSizes): Decoder[] {
    network.scratch.block = arena.allocate(4 * sizes.chunk * network.scratch.width);
    const logits = Tensor.allocate(arena, Math.min(sizes.batch, LOGIT_ROWS), network.vocab);
    return [sizes, smallSizes(sizes)].map((each) => new Decoder(cpu, network, weights, arena, each, logits));
  }

  private constructor(
    private readonly cpu: Compute,
    private readonly network: Network,
    private readonly weights: WeightSource,
    arena: Arena,
    readonly sizes: PassSizes,
    private readonly logits: Tensor,
  ) {
    const { hidden, crossLayerWidth } = network;
    const { batch, chunk } = sizes;
    this.input = Tensor.allocate(arena, chunk, hidden);
    this.output = Tensor.allocate(arena, chunk, hidden);
    this.experts = new ExpertRunner(cpu, weights.cache, network.experts, arena, batch);
    this.ages = new Int32Array(batch);
    this.x = Tensor.allocate(arena, batch, hidden);
    this.crossLayerBuffer = Tensor.allocate(arena, batch, crossLayerWidth);
  }

  /** The share of the current pass that is done. */
  get progress(): number {
    return (this.layersDone + this.experts.progress / 2) / this.network.layers.length;
  }

  /** One pass at a time: starting another abandons this one, and leaves its sequences' state unusable. */
  pass(segments: readonly Segment[], batchInvariant: boolean = false): Steps {
    this.hasStarted = false;
    this.layer = this.layersDone = this.experts.progress = 0;
    const steps = this.runAsync(this.run(segments), batchInvariant);
    return this.weights.enter ? this.withStreamedLayers(steps, this.weights.enter) : steps;
  }

  /** Runs each step with asynchronous kernel launches, and waits for its kernels before it pauses. */
  private *runAsync(steps: Steps, batchInvariant: boolean): Steps {
    const next = (): ReturnType<Steps["next"]> => {
      this.cpu.batchInvariant = batchInvariant;
      try {
        return steps.next();
      } finally {
        this.cpu.batchInvariant = false;
      }
    };
    for (let step = this.cpu.ahead(next); !step.done; step = this.cpu.ahead(next)) yield step.value;
  }

  /**
   * Waits for the current layer's streamed weights after every pause, in which the other decoder may have replaced
   * them.
   */
  private *withStreamedLayers(steps: Steps, enter: (layer: number) => Steps): Steps {
    for (const step of steps) {
      yield step;
      yield* enter(this.layer);
    }
  }

  private *run(all: readonly Segment[]): Steps {
    const { cpu, network, weights } = this;
    let segments = all;
    let rows = 0;
    for (const { tokens } of segments) {
      const x = this.x.view(rows, tokens.length);
      weights.embed(x, tokens);
      if (network.scales) copy(cpu, x, x, network.scales.embedding);
      rows += tokens.length;
    }
    this.hasStarted = true;

    let chunks = this.cutChunks(segments, (segment) => segment.tokens.length);
    for (let index = 0; index < network.layers.length; index++) {
      this.experts.progress = 0;
      if (segments.some(({ isLeaving }) => isLeaving)) {
        chunks = this.keepLast(segments, ({ isLeaving, tokens }) => (isLeaving ? 0 : tokens.length));
        for (const segment of segments) segment.hasLeft = segment.isLeaving;
        segments = segments.filter(({ hasLeft }) => !hasLeft);
      }
      this.layer = index;
      if (weights.enter) yield;
      for (let i = 0; i < chunks.length; i++) {
        this.attention(network.layers[index], chunks[i]);
        this.layersDone = index + (i + 1) / chunks.length / 2;
        if (hasManyRows(chunks[i]) || !network.layers[index].moe) yield;
      }
      // After the last attention, nothing reads a position whose logits are not wanted.
      if (index === network.layers.length - 1 && !this.tap) chunks = this.keepOutputs(segments, chunks);
      const keepsRows = index < network.layers.length - 2 || this.tap !== undefined || keepsAll(segments);
      const next = keepsRows && !weights.cache.holdsAll ? network.layers[index + 1]?.moe : undefined;
      if (chunks.length > 0) yield* this.feedForward(network.layers[index], index, chunks, next);
      this.restoreFirstPositions(index, segments, chunks);
    }
    this.layer = network.layers.length;
    if (weights.enter) yield;
    if (this.tap) chunks = this.keepOutputs(segments, chunks);
    yield* this.head(segments, chunks);
  }

  private restoreFirstPositions(layer: number, segments: readonly Segment[], chunks: Chunk[]): void {
    const entries = this.network.firstPositions?.get(layer);
    if (!entries) return;
    for (const chunk of chunks)
      for (const { state, row, position } of chunk.spans) {
        const segment = position === 0 && segments.find((each) => each.state === state);
        if (segment) restoreFirstPosition(chunk, row, segment.tokens[0], entries);
      }
  }

  private attention(layer: Layer, chunk: Chunk): void {
    const output = this.output.view(0, chunk.x.rows);
    layer.attention(this.cpu, output, this.normalize(layer.attentionNorm, chunk), chunk.spans, chunk.crossLayerBuffer);
    this.network.residual.add(this.cpu, chunk, output);
  }

  /** `next` is the following layer's MoE block, if its experts are to be prefetched. */
  private *feedForward({ feedForwardNorm, mlp, moe }: Layer, layer: number, chunks: Chunk[], next?: Moe): Steps {
    const { cpu, network, experts, tap } = this;
    const last = chunks[chunks.length - 1];
    const rows = last.first + last.x.rows;
    for (const chunk of chunks) {
      const input = this.normalize(feedForwardNorm, chunk);
      if (moe) {
        experts.routes.tap =
          tap && ((row, experts, weights) => tap({ layer, ...placeOf(chunk, row), experts, weights }));
        experts.route(moe, chunk.first, input, rows);
        // Start the experts' reads now, so that they overlap with the shared expert's compute.
        if (chunk === last) experts.begin(moe, this.ages.subarray(0, rows), chunk.spans[0].state.drafted);
      }
      if (next) experts.predictExperts(next, chunk.first, input, rows);
      if (next && chunk === last) experts.prefetch(next, rows);
      if (moe && !hasManyRows(chunk)) yield;
      moe?.enter(cpu, experts.input.view(chunk.first, input.rows), input);
      if (mlp) {
        mlp(cpu, this.output.view(0, input.rows), input, chunk.spans, chunk.crossLayerBuffer);
        network.residual.add(cpu, chunk, this.output.view(0, input.rows));
      }
      cpu.matmuls.run();
      if (hasManyRows(chunk)) yield;
    }
    if (!moe) return;
    yield* experts.run(moe, rows);
    for (const chunk of chunks) {
      const output = this.output.view(0, chunk.x.rows);
      moe.leave(cpu, output, experts.output.view(chunk.first, output.rows));
      network.residual.add(cpu, chunk, output);
      if (hasManyRows(chunk)) yield;
    }
  }

  private *head(segments: readonly Segment[], chunks: Chunk[]): Steps {
    const { cpu, network } = this;
    for (const chunk of chunks) {
      const input = this.normalize(network.finalNorm, chunk);
      for (let from = 0; from < input.rows; from += LOGIT_ROWS) {
        if (from > 0) yield;
        const logits = this.logits.view(0, Math.min(LOGIT_ROWS, input.rows - from));
        cpu.phase = "head";
        matmul(cpu, logits, network.head, input.view(from, logits.rows));
        cpu.phase = undefined;
        if (network.scales) copy(cpu, logits, logits, network.scales.logits);
        for (let row = 0; row < logits.rows; row++) {
          const { state, position } = placeOf(chunk, chunk.first + from + row);
          segments.find((segment) => segment.state === state)?.onLogits(position, logits.row(row));
        }
      }
    }
  }

  private normalize(preNorm: PreNorm, chunk: Chunk): Tensor {
    const input = this.input.view(0, chunk.x.rows);
    preNorm(this.cpu, input, chunk);
    return input;
  }

  /** Cuts the last `count` positions of each segment, which lie one after another in the batch, into chunks. */
  private cutChunks(segments: readonly Segment[], count: (segment: Segment) => number): Chunk[] {
    const size = this.sizes.chunk;
    const total = segments.reduce((rows, segment) => rows + count(segment), 0);
    const chunks: Chunk[] = [];
    for (let first = 0; first < total; first += size) {
      const rows = Math.min(size, total - first);
      chunks.push({
        first,
        x: this.x.view(first, rows),
        crossLayerBuffer: this.crossLayerBuffer.view(first, rows),
        spans: [],
      });
    }
    let at = 0;
    for (const segment of segments) {
      const end = segment.position + segment.tokens.length;
      const last = count(segment) - 1 - (segment.state.drafted?.inputs.rows ?? 0);
      for (let row = 0; row < count(segment); row++) this.ages[at + row] = last - row;
      this.experts.tokens.set(segment.tokens.slice(segment.tokens.length - count(segment)), at);
      for (let position = end - count(segment); position < end; ) {
        const tokens = Math.min(end - position, size - (at % size));
        chunks[Math.floor(at / size)].spans.push({ state: segment.state, row: at % size, tokens, position });
        position += tokens;
        at += tokens;
      }
    }
    return chunks;
  }

  private keepOutputs(segments: readonly Segment[], chunks: Chunk[]): Chunk[] {
    return keepsAll(segments) ? chunks : this.keepLast(segments, ({ outputs }) => outputs);
  }

  /** Moves the last `count` rows of each segment to the front. */
  private keepLast(segments: readonly Segment[], count: (segment: Segment) => number): Chunk[] {
    let moved = 0;
    let end = 0;
    for (const segment of segments) {
      end += segment.tokens.length;
      for (let row = end - count(segment); row < end; row++, moved++) {
        this.x.row(moved).set(this.x.row(row));
        this.crossLayerBuffer.row(moved).set(this.crossLayerBuffer.row(row));
      }
    }
    return this.cutChunks(segments, count);
  }
}

/**
 * A pause leaves the threads idle, so a single-token chunk pauses only once in a layer: after the router, where they
 * are idle anyway.
 */
const hasManyRows = ({ x }: Chunk): boolean => x.rows > 1;

const keepsAll = (segments: readonly Segment[]): boolean =>
  segments.every(({ tokens, outputs }) => outputs === tokens.length);

/** The sequence that a row of the batch belongs to, and its position there. */
function placeOf({ first, spans }: Chunk, row: number): Pick<Span, "state" | "position"> {
  const span = spans.findLast((span) => span.row <= row - first) as Span;
  return { state: span.state, position: span.position + row - first - span.row };
}
