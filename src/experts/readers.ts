// The engine's side of the reader threads.

import { PIECE_BYTES } from "../container/trunk-reader.ts";
import type { Arena } from "../native/memory.ts";
import { PAGE, range } from "../units.ts";
import { type Helper, startHelper } from "../workers.ts";
import {
  type Fault,
  FINISHED,
  OUTCOMES,
  type Outcome,
  POSTED,
  RECORDS_READ,
  type ReaderSetup,
  type ReadQueue,
  SIGNALS,
  STOPPED,
} from "./read-queue.ts";

/** Two reads in flight fill an NVMe drive, and a third covers for the one being checked. */
export const READER_THREADS = 3;

/** Reads go in this order, and first come first served within each. */
export const URGENCY = { demand: 0, guess: 1, warm: 2 } as const;
export type Urgency = keyof typeof URGENCY;
const TURNS = 2 ** 29;

export const FAULTS: Record<Fault, string> = {
  short: "is cut short",
  io: "cannot be read, as the drive reports an error",
  header: "is damaged: its header is wrong",
  checksum: "is damaged: its checksum does not match",
  index: "is damaged: an index lies outside its codebook",
  zeroed: "is damaged: it holds zeros",
  "not finite": "is damaged: it holds values that are not finite",
};

export class Readers {
  readonly queue: ReadQueue;
  /** The job of slot 0. */
  readonly firstSlot: number;
  private helpers: Helper[] = [];
  private turn = 0;
  private seen = 0;

  constructor(
    private readonly arena: Arena,
    private readonly work: Omit<ReaderSetup, "queue" | "spare">,
  ) {
    const slots = work.slabs.reduce((total, slab) => total + slab.length / work.layout.bytes, 0);
    const ints = (count: number): Int32Array => arena.allocate(4 * count).ints();
    this.firstSlot = work.tensors.length;
    const jobs = this.firstSlot + slots;
    this.queue = { signals: ints(SIGNALS), order: ints(jobs), status: ints(jobs), keys: ints(slots) };
  }

  /** What one more reader needs. */
  setup(): ReaderSetup {
    return { ...this.work, queue: this.queue, spare: this.arena.allocate(PIECE_BYTES, PAGE).bytes };
  }

  async start(): Promise<void> {
    this.helpers = range(READER_THREADS).map(() => startHelper("reader", this.setup()));
    await Promise.all(this.helpers.map((helper) => helper.ready));
  }

  /** Queues a job that no reader has. */
  post(job: number, urgency: Urgency): void {
    const { signals, order, status } = this.queue;
    Atomics.store(status, job, OUTCOMES.indexOf("pending"));
    this.turn = (this.turn % TURNS) + 1;
    Atomics.store(order, job, URGENCY[urgency] * TURNS + this.turn);
    Atomics.add(signals, POSTED, 1);
    Atomics.notify(signals, POSTED, 1);
  }

  /** Takes a job back, and gives false if it was not waiting. */
  withdraw(job: number): boolean {
    return Atomics.exchange(this.queue.order, job, 0) !== 0;
  }

  outcome(job: number): Outcome {
    return OUTCOMES[Atomics.load(this.queue.status, job)];
  }

  /** Blocks until a job has finished since the last call, or the time is up. */
  wait(milliseconds: number): void {
    const { signals } = this.queue;
    Atomics.wait(signals, FINISHED, this.seen, milliseconds);
    this.seen = Atomics.load(signals, FINISHED);
  }

  get recordsRead(): number {
    return Atomics.load(this.queue.signals, RECORDS_READ) >>> 0;
  }

  async close(): Promise<void> {
    const { signals } = this.queue;
    Atomics.store(signals, STOPPED, 1);
    Atomics.add(signals, POSTED, 1);
    Atomics.notify(signals, POSTED);
    await Promise.all(this.helpers.map((helper) => helper.done));
  }
}
