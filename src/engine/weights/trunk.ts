// The trunk in memory. Layers that the budget has no room for share two buffers, and are prefetched for each pass.

import type { Readers } from "../../experts/io/readers.ts";
import type { Steps } from "../../models/forward/expert-runner.ts";
import type { Compute } from "../../native/compute.ts";
import type { Arena, Block } from "../../native/memory.ts";
import { allowedZeros, type ResolvedModel } from "../../plan/resolved-model.ts";
import { LAYER_BUFFERS, type Streaming, streamingLayer } from "../../plan/trunk-layout.ts";
import { bufferBytes, planRead, type TensorRead, tensorError } from "../../tensors/tensor-reader.ts";
import type { WasteError } from "../../util/errors.ts";
import { PAGE, range } from "../../util/units.ts";

export class Trunk {
  /** One for each weight. They are the readers' first jobs. */
  readonly reads: TensorRead[];
  private readonly residentBlocks: Block[] = [];
  /** The jobs of the tensors that are read only once. */
  private readonly loadJobs: number[] = [];
  /** The jobs of each streamed layer. A layer's index in this list is its turn. */
  private readonly streamedJobs: number[][];
  /** For each buffer: the turn that it holds or is being filled with, and the jobs that may be writing to it. */
  private readonly buffers: { turn?: number; jobs: number[] }[] = range(LAYER_BUFFERS).map(() => ({ jobs: [] }));

  constructor(
    private readonly resolved: ResolvedModel,
    private readonly streaming: Streaming,
    arena: Arena,
  ) {
    const buffers = range(LAYER_BUFFERS).map(() => arena.allocate(streaming.buffer, PAGE));
    const used = streaming.layers.map(() => 0);
    this.streamedJobs = streaming.layers.map(() => []);
    this.reads = resolved.weights.map((stored, job) => {
      const { weight, entry, resident } = stored;
      const [turn, bytes] = [streaming.layers.indexOf(streamingLayer(stored) ?? -1), bufferBytes(entry)];
      let buffer: Block | undefined;
      if (turn >= 0) {
        buffer = buffers[turn % LAYER_BUFFERS].slice(used[turn], bytes);
        used[turn] += bytes;
      } else if (resident) {
        buffer = arena.allocate(bytes, PAGE);
        this.residentBlocks.push(buffer);
      }
      (turn < 0 ? this.loadJobs : this.streamedJobs[turn]).push(job);
      return planRead(entry, allowedZeros(weight), weight.matrix, buffer);
    });
  }

  /** Reads and checks every tensor, and locks what stays in memory if the system allows. `pause` may throw to give up. */
  async load(cpu: Compute, readers: Readers, pause: (progress: number) => Promise<void>): Promise<void> {
    const { weights } = this.resolved;
    const jobs = this.loadJobs.toSorted((a, b) => weights[a].entry.offset - weights[b].entry.offset);
    for (const job of jobs) readers.post(job, "demand");
    await readers.start();
    for (const [done, job] of jobs.entries()) {
      while (readers.poll(job) === "pending") {
        readers.wait();
        await pause(done / weights.length);
      }
      const failure = this.failure(readers, job);
      if (failure) throw failure;
    }
    for (const [turn, layer] of this.streaming.layers.entries()) {
      for (const failure of this.enter(cpu, readers, layer)) {
        if (failure) throw failure;
        await pause(
          (jobs.length + ((weights.length - jobs.length) * turn) / this.streamedJobs.length) / weights.length,
        );
      }
    }
    this.residentBlocks.every((block) => block.lock());
  }

  /** Waits until a layer is in memory, and prefetches the next streamed layers. The layer after the last is the head. */
  *enter(cpu: Compute, readers: Readers, layer: number): Steps {
    const { layers } = this.streaming;
    const turn = Math.max(
      0,
      layers.findIndex((streamed) => streamed >= layer),
    );
    const following = (turn + 1) % layers.length;
    const isStreamed = layers[turn] === layer;
    for (;;) {
      const isPosted = this.post(readers, turn);
      if ((isPosted || !isStreamed) && following % LAYER_BUFFERS !== turn % LAYER_BUFFERS)
        this.post(readers, following);
      if (!isStreamed) return;
      const job = isPosted ? this.streamedJobs[turn].find((job) => readers.poll(job) !== "ready") : undefined;
      if (isPosted && job === undefined) return;
      const failure = job === undefined ? undefined : this.failure(readers, job);
      if (!failure) cpu.awaitDisk(() => readers.wait());
      // The layer is read afresh when it is next asked for.
      else this.buffers[turn % LAYER_BUFFERS].turn = undefined;
      yield failure;
    }
  }

  /** Starts reading a streamed layer, unless a read for another is still writing to its buffer. */
  private post(readers: Readers, turn: number): boolean {
    const buffer = this.buffers[turn % LAYER_BUFFERS];
    if (buffer.turn === turn) return true;
    buffer.turn = undefined;
    buffer.jobs = buffer.jobs.filter((job) => !readers.queue.withdraw(job));
    if (buffer.jobs.length > 0) return false;
    buffer.turn = turn;
    buffer.jobs = this.streamedJobs[turn];
    for (const job of buffer.jobs) readers.post(job, "trunk");
    return true;
  }

  private failure(readers: Readers, job: number): WasteError | undefined {
    const outcome = readers.poll(job);
    if (outcome === "pending" || outcome === "ready") return undefined;
    return tensorError(this.resolved.weights[job].entry, outcome);
  }
}
