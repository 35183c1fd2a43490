// What a reader thread does: take the most urgent job, read it, check it, and say so.

import type { WeightFile } from "../container/direct-file.ts";
import { checkRecord } from "../container/record.ts";
import { type ReadAt, readTensor } from "../container/trunk-reader.ts";
import { FINISHED, OUTCOMES, type Outcome, POSTED, RECORDS_READ, type ReaderSetup, STOPPED } from "./read-queue.ts";

export class Reader {
  constructor(
    private readonly setup: ReaderSetup,
    private readonly readerOf: (file: WeightFile) => ReadAt,
  ) {}

  serve(): void {
    const { signals } = this.setup.queue;
    for (;;) {
      const posted = Atomics.load(signals, POSTED);
      if (this.stopped()) return;
      if (!this.serveOne()) Atomics.wait(signals, POSTED, posted);
    }
  }

  /** Gives false if there was nothing to do. */
  serveOne(): boolean {
    const { signals, status } = this.setup.queue;
    const job = this.claim();
    if (job < 0) return false;
    let outcome = this.read(job);
    if (outcome !== "ready") outcome = this.read(job);
    Atomics.store(status, job, OUTCOMES.indexOf(outcome));
    Atomics.add(signals, FINISHED, 1);
    Atomics.notify(signals, FINISHED);
    return true;
  }

  private readonly stopped = (): boolean => Atomics.load(this.setup.queue.signals, STOPPED) !== 0;

  private claim(): number {
    const { order } = this.setup.queue;
    for (;;) {
      let job = -1;
      let lowest = 0x7fffffff;
      for (let i = 0; i < order.length; i++) {
        const place = order[i];
        if (place !== 0 && place < lowest) {
          job = i;
          lowest = place;
        }
      }
      if (job < 0 || Atomics.compareExchange(order, job, lowest, 0) === lowest) return job;
    }
  }

  private read(job: number): Outcome {
    const { tensors, trunk, spare } = this.setup;
    try {
      if (job >= tensors.length) return this.readRecord(job - tensors.length);
      return readTensor(this.readerOf(trunk), tensors[job], spare, this.stopped) ?? "ready";
    } catch {
      return "io";
    }
  }

  private readRecord(slot: number): Outcome {
    const { queue, banks, expertsPerBank, layout, slabs, verify } = this.setup;
    const perSlab = slabs[0].length / layout.bytes;
    const start = (slot % perSlab) * layout.bytes;
    const record = slabs[Math.floor(slot / perSlab)].subarray(start, start + layout.bytes);
    const key = Atomics.load(queue.keys, slot);
    const bank = banks[Math.floor(key / expertsPerBank)];
    const expert = key % expertsPerBank;
    if (this.readerOf(bank)(record, expert * layout.bytes) < layout.bytes) return "short";
    Atomics.add(queue.signals, RECORDS_READ, 1);
    return (
      checkRecord(record, layout, { layer: bank.layer, expert, codebookBase: bank.codebookBase }, verify) ?? "ready"
    );
  }
}
