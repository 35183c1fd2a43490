// Drives the scheduler on the engine's thread, and lets messages in between its steps.

import { stayAwake } from "../native/os/awake.ts";
import { type CallOptions, cancellation, pause } from "../util/progress.ts";
import type { Goal, Request, Scheduler } from "./scheduler.ts";

/** How long work goes on before the thread looks at its messages. */
export const PAUSE_EVERY_MILLISECONDS = 100;

/** The machine is kept awake for a prompt with this many new tokens, or once any work has gone on for this long. */
const LONG_PROMPT_TOKENS = 512;
const LONG_WORK_MILLISECONDS = 10_000;
/** A shorter gap, such as that between two tokens of a reply, does not end the work. */
const IDLE_MILLISECONDS = 2000;

export class Runner {
  private readonly callers = new Map<Request, CallOptions>();
  private ended = 0;
  private running: Promise<void> | undefined;
  private busySince: number | undefined;
  private idleTimer: Timer | undefined;
  /** Empty where the system offers no way to stay awake. */
  private wakeLock: DisposableStack | undefined;

  /** `upkeep` is called now and then, between two steps. */
  constructor(
    private readonly scheduler: Scheduler,
    private readonly upkeep: () => void,
  ) {}

  /** `use` runs before anything else can touch the sequence, with the number of tokens that were not computed. */
  computeTo<T>(caller: CallOptions, goal: Omit<Goal, "done">, use?: (reused: number) => T): Promise<T> {
    const { promise, resolve, reject } = Promise.withResolvers<T>();
    const cancel = (): void => this.scheduler.end(request, cancellation());
    const request = this.scheduler.add({
      ...goal,
      done: (error) => {
        caller.signal?.removeEventListener("abort", cancel);
        this.callers.delete(request);
        this.ended++;
        if (error) reject(error);
        else resolve(Promise.try(() => use?.(request.reused ?? 0) as T));
      },
    });
    this.callers.set(request, caller);
    caller.signal?.addEventListener("abort", cancel);
    if (caller.signal?.aborted) cancel();
    this.running ??= this.run();
    return promise;
  }

  async stop(): Promise<void> {
    for (const request of [...this.callers.keys()]) this.scheduler.end(request, cancellation());
    await this.running;
    this.allowSleep();
  }

  private preventSleepIfLong(): void {
    const { scheduler } = this;
    this.busySince ??= performance.now();
    if (this.wakeLock) return;
    const hasLongPrompt = scheduler.requests.some(
      (request) =>
        request.marks && request.reused !== undefined && scheduler.progress(request).total >= LONG_PROMPT_TOKENS,
    );
    if (!hasLongPrompt && performance.now() - this.busySince < LONG_WORK_MILLISECONDS) return;
    this.wakeLock = new DisposableStack();
    this.wakeLock.use(stayAwake());
  }

  private allowSleep(): void {
    clearTimeout(this.idleTimer);
    this.wakeLock?.dispose();
    this.wakeLock = this.busySince = undefined;
  }

  /** The pause after a request ends lets every reply of a pass pick its token, so they all join the next. */
  private async run(): Promise<void> {
    const { scheduler } = this;
    clearTimeout(this.idleTimer);
    for (await pause(); scheduler.requests.length > 0; await pause()) {
      const [before, due] = [this.ended, performance.now() + PAUSE_EVERY_MILLISECONDS];
      try {
        scheduler.step();
        this.preventSleepIfLong();
        while (this.ended === before && !scheduler.isWaiting && performance.now() < due) scheduler.step();
      } catch (error) {
        scheduler.dropPass();
        for (const request of [...scheduler.requests]) scheduler.end(request, error);
      }
      if (scheduler.isWaiting) await Bun.sleep(2);
      this.upkeep();
      for (const [request, caller] of performance.now() >= due ? this.callers : [])
        if (!request.continues) caller.onProgress?.(scheduler.progress(request));
    }
    this.running = undefined;
    this.idleTimer = setTimeout(() => this.allowSleep(), IDLE_MILLISECONDS);
  }
}
