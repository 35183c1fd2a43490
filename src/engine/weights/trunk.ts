// The trunk in memory. Layers that the budget has no room for share two buffers, and are read ahead for each pass.

import type { Readers } from "../../experts/io/readers.ts";
import type { Steps } from "../../models/forward/expert-runner.ts";
import type { Compute } from "../../native/compute.ts";
import type { Arena, Block } from "../../native/memory.ts";
import type { ResolvedModel } from "../../plan/resolved-model.ts";
import { allowedZeros } from "../../plan/resolved-model.ts";
import { LAYER_BUFFERS, roomsOf, type Streaming, streamingLayer } from "../../plan/trunk-layout.ts";
import { type TensorRead, unitCrcsFor } from "../../tensors/tensor-reader.ts";
import type { WasteError } from "../../util/errors.ts";
import { PAGE, range } from "../../util/units.ts";
import { place, tensorError } from "./stored-tensor.ts";

export class Trunk {
  /** One for each weight. They are the readers' first jobs. */
  readonly reads: TensorRead[];
  private readonly kept: Block[] = [];
  private readonly keptJobs: number[] = [];
  /** The jobs of each streamed layer, and for each buffer the streamed layer that was last posted into it. */
  private readonly streamedJobs: number[][];
  private readonly holders: (number | undefined)[] = [];
  /** For each buffer, the withdrawn jobs that a reader is still writing to it. */
  private readonly leftovers = range(LAYER_BUFFERS).map(() => new Set<number>());

  constructor(
    private readonly resolved: ResolvedModel,
    private readonly streaming: Streaming,
    arena: Arena,
  ) {
    const buffers = range(LAYER_BUFFERS).map(() => arena.allocate(streaming.buffer, PAGE));
    const used = streaming.layers.map(() => 0);
    this.streamedJobs = streaming.layers.map(() => []);
    this.reads = resolved.weights.map((stored, job) => {
      const turn = streaming.layers.indexOf(streamingLayer(stored) ?? -1);
      (turn < 0 ? this.keptJobs : this.streamedJobs[turn]).push(job);
      const rooms = (stored.resident ? roomsOf(stored.entry) : []).map((bytes) => {
        if (turn < 0) return this.kept[this.kept.push(arena.allocate(bytes, PAGE)) - 1];
        used[turn] += bytes;
        return buffers[turn % LAYER_BUFFERS].slice(used[turn] - bytes, bytes);
      });
      const read = place(stored.weight.matrix, stored.entry, rooms, allowedZeros(stored.weight));
      for (const extent of stored.resident ? [] : read.extents) extent.unitCrcs = unitCrcsFor(extent);
      return read;
    });
  }

  /** Reads and checks all of it, and locks what stays in memory if the system allows. `pause` may throw to give up. */
  async load(cpu: Compute, readers: Readers, pause: (progress: number) => Promise<void>): Promise<void> {
    const { weights } = this.resolved;
    const jobs = this.keptJobs.toSorted((a, b) => weights[a].entry.offset - weights[b].entry.offset);
    for (const job of jobs) readers.postTensor(job, "demand");
    await readers.start();
    for (const [done, job] of jobs.entries()) {
      while (readers.queue.outcome(job) === "pending") {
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
    this.kept.every((block) => block.lock());
  }

  /** Waits until a layer is in memory, and starts on those after it. The layer after the last is the head. */
  *enter(cpu: Compute, readers: Readers, layer: number): Steps {
    const { layers } = this.streaming;
    const turn = Math.max(
      0,
      layers.findIndex((streamed) => streamed >= layer),
    );
    const following = (turn + 1) % layers.length;
    const isStreamed = layers[turn] === layer;
    // A read that was started earlier may have met a fault that has since passed, so it gets a second try.
    let isFresh = this.holders[turn % LAYER_BUFFERS] !== turn;
    for (;;) {
      const isPosted = this.post(readers, turn);
      if ((isPosted || !isStreamed) && following % LAYER_BUFFERS !== turn % LAYER_BUFFERS)
        this.post(readers, following);
      if (!isStreamed) return;
      const job = isPosted ? this.streamedJobs[turn].find((job) => readers.queue.outcome(job) !== "ready") : undefined;
      if (isPosted && job === undefined) return;
      const failure = job === undefined ? undefined : this.failure(readers, job);
      if (!failure) cpu.awaitDisk(() => readers.wait());
      // The layer is read afresh when it is next asked for.
      else this.evict(turn % LAYER_BUFFERS);
      yield isFresh ? failure : undefined;
      isFresh ||= failure !== undefined;
    }
  }

  private evict(buffer: number): void {
    const holder = this.holders[buffer];
    this.holders[buffer] = undefined;
    for (const job of holder === undefined ? [] : this.streamedJobs[holder]) this.leftovers[buffer].add(job);
  }

  /** Starts reading a streamed layer, unless a read for another is still writing to its buffer. */
  private post(readers: Readers, turn: number): boolean {
    const buffer = turn % LAYER_BUFFERS;
    if (this.holders[buffer] === turn) return true;
    this.evict(buffer);
    for (const job of this.leftovers[buffer]) if (readers.queue.withdraw(job)) this.leftovers[buffer].delete(job);
    if (this.leftovers[buffer].size > 0) return false;
    this.holders[buffer] = turn;
    for (const job of this.streamedJobs[turn]) readers.postTensor(job, "trunk");
    return true;
  }

  private failure(readers: Readers, job: number): WasteError | undefined {
    const outcome = readers.queue.outcome(job);
    if (outcome === "pending" || outcome === "ready") return undefined;
    return tensorError(this.resolved.weights[job].entry, outcome);
  }
}
