// Limits how many requests run at once, and how many more may wait. They start in the order in which they came.

import { WasteError } from "../index.ts";
import { crowded } from "./errors.ts";

export interface Ticket extends Disposable {
  /** Settles when the request may run. */
  turn(signal: AbortSignal): Promise<void>;
}

export class Queue {
  running = 0;
  /** The requests that have a ticket. */
  admitted = 0;
  private readonly waiting: { number: number; start(): void }[] = [];
  private tickets = 0;
  /** A running average of how long a request runs. */
  private seconds = 1;

  constructor(
    private readonly parallel: number,
    private readonly length: number,
  ) {}

  /** Throws if the queue is full. */
  checkRoom(): void {
    if (this.admitted >= this.parallel + this.length)
      throw crowded(`the queue is full, with ${this.admitted} requests`, this.seconds / this.parallel);
  }

  admit(): Ticket {
    this.checkRoom();
    this.admitted++;
    const number = this.tickets++;
    let started: number | undefined;
    return {
      turn: (signal) =>
        new Promise((resolve, reject) => {
          const leave = (): void => {
            this.waiting.splice(this.waiting.indexOf(waiter), 1);
            reject(new WasteError("cancelled", "the call was cancelled"));
          };
          const start = (): void => {
            signal.removeEventListener("abort", leave);
            started = performance.now();
            resolve();
          };
          const waiter = { number, start };
          this.waiting.splice(this.waiting.findLastIndex((other) => other.number < number) + 1, 0, waiter);
          if (signal.aborted) leave();
          else signal.addEventListener("abort", leave);
          this.advance();
        }),
      [Symbol.dispose]: () => {
        this.admitted--;
        if (started === undefined) return;
        this.running--;
        this.seconds += ((performance.now() - started) / 1000 - this.seconds) / 4;
        this.advance();
      },
    };
  }

  private advance(): void {
    for (; this.running < this.parallel && this.waiting.length > 0; this.running++) this.waiting.shift()?.start();
  }
}
