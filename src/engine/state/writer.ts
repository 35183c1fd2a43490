// Writes copies of large states to their files on another thread. A copy's memory is borrowed from the expert cache, and
// a state for which there is none is written by its caller.

import { Arena } from "../../native/memory.ts";
import { MIB, sum } from "../../util/units.ts";
import { Thread } from "../../util/workers.ts";
import { writePieces } from "./pieces.ts";
import { FAILED, QUEUED, WRITING, type WriteJob } from "./write-job.ts";
import type { WriterApi } from "./writer-worker.ts";

/** A smaller state is written faster than it can be handed to another thread. */
const LEAST_BYTES = MIB;

export interface Lender {
  lend(bytes: number): boolean;
  repay(bytes: number): void;
}

export interface Copy {
  pieces: Uint8Array[];
  release(): void;
}

export class Writer {
  private thread: Thread<WriterApi> | undefined;
  private readonly jobs = new Map<WriteJob, (error?: unknown) => void>();
  private idle: PromiseWithResolvers<void> | undefined;

  constructor(private readonly lender: Lender) {}

  /** Memory for a copy of pieces of these sizes. Undefined if they are small, or the budget has none to spare. */
  roomFor(sizes: readonly number[]): Copy | undefined {
    const bytes = sum(sizes);
    if (bytes < LEAST_BYTES) return undefined;
    const arena = new Arena(bytes + 8 * sizes.length, true);
    const pieces = sizes.map((size) => arena.allocate(size, 8).bytes);
    if (!this.lender.lend(bytes)) return undefined;
    return {
      pieces,
      release: () => {
        arena.release();
        this.lender.repay(bytes);
      },
    };
  }

  /** The file must stay open until `done` is called. The copy is released just before. */
  write(copy: Copy, place: Pick<WriteJob, "fd" | "name" | "start">, done: (error?: unknown) => void): void {
    const sent = { ...place, pieces: copy.pieces, status: new Int32Array(new SharedArrayBuffer(4)) };
    this.jobs.set(sent, (error) => {
      copy.release();
      done(error);
    });
    if (!this.thread || this.thread.failure) this.thread = new Thread("writer");
    const end = (): void => this.end(sent);
    this.thread.call("write", [sent]).then(end, end);
  }

  /** Settles when nothing is left to write. */
  async flush(): Promise<void> {
    if (this.jobs.size === 0) return;
    this.idle ??= Promise.withResolvers();
    await this.idle.promise;
  }

  /** Blocks until nothing is left to write, for a caller that needs the copies' memory at once. */
  finish(): void {
    for (const job of this.jobs.keys()) this.end(job);
  }

  async close(): Promise<void> {
    await this.flush();
    this.thread?.terminate();
  }

  /** A job that the thread has not begun, or has failed at, is done here. That also gives the failure's reason. */
  private end(job: WriteJob): void {
    const done = this.jobs.get(job);
    if (!done) return;
    Atomics.compareExchange(job.status, 0, QUEUED, FAILED);
    Atomics.wait(job.status, 0, WRITING);
    let failure: unknown;
    try {
      if (Atomics.load(job.status, 0) === FAILED) writePieces(job.fd, job.name, job.start, job.pieces);
    } catch (error) {
      failure = error;
    }
    this.jobs.delete(job);
    done(failure);
    if (this.jobs.size > 0) return;
    this.idle?.resolve();
    this.idle = undefined;
  }
}
