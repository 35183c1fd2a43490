// Drives the scheduler on the engine's thread, and lets messages in between its steps.

import { type Notify, WasteError } from "../errors.ts";
import type { Engine } from "./engine.ts";
import type { Goal, Want } from "./scheduler.ts";

export interface Progress {
  /** Positions, which are fractional in mid-pass; or while loading, a share of 1. */
  done: number;
  total: number;
  /** While an image goes through the tower, the share of it that is done. */
  image?: number;
}

/** A request's line back to its caller. */
export interface Caller {
  signal: AbortSignal;
  report(progress: Progress): void;
}

/** How long work goes on before the thread looks at its messages. */
export const PAUSE_EVERY_MILLISECONDS = 100;

export const cancellation = (): WasteError => new WasteError("cancelled", "the call was cancelled");
export const pause = (): Promise<void> => new Promise((resolve) => setImmediate(resolve));

export class Runner {
  private readonly callers = new Map<Want, Caller>();
  private running: Promise<void> | undefined;

  constructor(
    private readonly engine: Engine,
    private readonly notify: Notify,
  ) {}

  /** `use` runs as soon as the sequence is there, with the number of tokens that it did not have to compute. */
  reach<T>(caller: Caller, goal: Omit<Goal, "done">, use: (reused: number) => T): Promise<T> {
    const { scheduler } = this.engine;
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    const cancel = (): void => scheduler.end(want, cancellation());
    const want = scheduler.add({
      ...goal,
      done: (error) => {
        caller.signal.removeEventListener("abort", cancel);
        this.callers.delete(want);
        if (error) reject(error);
        else resolve(Promise.try(use, want.reused ?? 0));
      },
    });
    this.callers.set(want, caller);
    caller.signal.addEventListener("abort", cancel);
    if (caller.signal.aborted) cancel();
    this.running ??= this.run();
    return promise;
  }

  async stop(): Promise<void> {
    for (const want of [...this.callers.keys()]) this.engine.scheduler.end(want, cancellation());
    await this.running;
  }

  private async run(): Promise<void> {
    const { engine } = this;
    const { scheduler } = engine;
    await Promise.resolve(); // lets `running` be set first
    for (let paused = performance.now(); scheduler.wants.length > 0; ) {
      const before = scheduler.wants.length;
      try {
        scheduler.step();
      } catch (error) {
        scheduler.dropPass();
        for (const want of [...scheduler.wants]) scheduler.end(want, error);
      }
      const isDue = performance.now() - paused > PAUSE_EVERY_MILLISECONDS;
      if (!isDue && scheduler.wants.length === before) continue;
      engine.attend(this.notify);
      for (const [want, caller] of isDue ? this.callers : [])
        if (!want.continues) caller.report(scheduler.progress(want));
      if (scheduler.wants.length > 0) await pause();
      paused = performance.now();
    }
    this.running = undefined;
  }
}
