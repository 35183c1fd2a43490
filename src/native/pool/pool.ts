// The compute thread pool. Its main thread, the one that made it, queues jobs, which run one after another, and takes
// tasks like any other thread while it waits for them.

import { MIB, range } from "../../util/units.ts";
import { type Helper, sharedClock, startHelper } from "../../util/workers.ts";
import type { Arena } from "../memory.ts";
import { system } from "../os/os.ts";
import { PHASES } from "./phases.ts";
import {
  ACTIVE_THREADS,
  ARGS,
  CONTROL_BYTES,
  CURRENT_JOB,
  FIRST_PHASE,
  JOB_FIELDS,
  KERNEL,
  MAIN_ASLEEP,
  PARKED,
  PENDING_JOBS,
  PHASE,
  type PoolMemory,
  type PoolSetup,
  SPENT,
  STALLED,
  STOPPED,
  TASKS,
  TaskRunner,
  THREAD_DIED,
  WAKE_SIGNAL,
} from "./pool-protocol.ts";
import { AdaptiveThreadCount } from "./thread-count.ts";

/** As in c/base.h. */
export const SCRATCH_BYTES = MIB;
const MAX_JOBS = 128;
/**
 * The main thread spins this long before it sleeps. By then an unfinished task's thread was preempted, and needs a
 * core.
 */
const SPIN_MILLISECONDS = 0.3;
/** The main thread sleeps no longer than this, since a thread that dies may leave tickets that nobody takes. */
const SLEEP_MILLISECONDS = 20;

export class Pool {
  /** For each phase, the milliseconds of its jobs. The main thread may add to them while the pool is idle. */
  readonly phaseTimes: Float64Array;
  private readonly memory: PoolMemory;
  private readonly runner: TaskRunner;
  private readonly helpers: Helper[];
  private readonly threadCount: AdaptiveThreadCount;
  /** Jobs since the last `finish`. */
  private added = 0;

  constructor(
    arena: Arena,
    entry: number,
    readonly threads: number,
    cpus?: readonly number[],
  ) {
    const control = arena.allocate(CONTROL_BYTES, 128).ints();
    const doubles = (count: number): Float64Array => arena.allocate(8 * count, 128).doubles();
    const scratch = (): number => arena.allocate(SCRATCH_BYTES).address;
    this.memory = { control, entry, jobs: doubles(MAX_JOBS * JOB_FIELDS), times: doubles(FIRST_PHASE + PHASES.length) };
    this.phaseTimes = this.memory.times.subarray(FIRST_PHASE);
    this.runner = new TaskRunner(this.memory, scratch());
    this.threadCount = new AdaptiveThreadCount(threads);
    system().preferSpeed?.();
    control[ACTIVE_THREADS] = threads;
    control[CURRENT_JOB] = -1;
    this.helpers = range(threads - 1).map((i) =>
      startHelper("pool", { ...this.memory, number: i + 1, scratch: scratch(), cpus } satisfies PoolSetup),
    );
    for (const { done } of this.helpers) void done.then(() => Atomics.store(control, THREAD_DIED, 1));
  }

  async ready(): Promise<void> {
    await Promise.all(this.helpers.map((helper) => helper.ready));
  }

  /** Whether a job of this many tasks gains nothing from the pool, and can run at once on the main thread. */
  shouldRunInline(tasks: number): boolean {
    return (tasks === 1 || this.threadCount.active === 1) && Atomics.load(this.memory.control, PENDING_JOBS) === 0;
  }

  get isFull(): boolean {
    return this.added === MAX_JOBS;
  }

  runTask(kernel: number, args: number, task: number): void {
    this.runner.call(kernel, args, task, this.runner.scratch);
  }

  /** Runs a whole job on the main thread. No other job may be pending. */
  runInline(kernel: number, args: number, tasks: number, phase: number): void {
    const started = performance.now();
    for (let task = 0; task < tasks; task++) this.runTask(kernel, args, task);
    const spent = performance.now() - started;
    this.phaseTimes[phase] += spent;
    this.memory.times[SPENT] += spent;
  }

  /** The job's arguments must stay as they are until `finish`. */
  add(kernel: number, args: number, tasks: number, phase: number): void {
    const { control, jobs } = this.memory;
    const job = JOB_FIELDS * this.added++;
    jobs[job + KERNEL] = kernel;
    jobs[job + ARGS] = args;
    jobs[job + TASKS] = tasks;
    jobs[job + PHASE] = phase;
    if (control[PARKED]) Atomics.store(control, PARKED, 0);
    if (Atomics.add(control, PENDING_JOBS, 1) === 0) this.runner.beginNext(sharedClock(), 0);
  }

  /** Takes tasks until every job has ended. */
  finish(): void {
    const { runner, threadCount } = this;
    const { control, times } = this.memory;
    while (Atomics.load(control, PENDING_JOBS) > 0) {
      if (runner.spin(SPIN_MILLISECONDS, true)) runner.drain();
      else this.sleep();
    }
    this.added = 0;
    control[CURRENT_JOB] = -1;
    if (Atomics.load(control, THREAD_DIED)) for (const helper of this.helpers) helper.assertAlive();
    threadCount.observe(times[SPENT], times[STALLED]);
    times[SPENT] = times[STALLED] = 0;
    if (control[ACTIVE_THREADS] !== threadCount.active) this.setActiveThreads(threadCount.active);
  }

  /** Makes idle threads sleep until the next job, where they would otherwise spin. */
  park(): void {
    Atomics.store(this.memory.control, PARKED, 1);
  }

  /** Wakes the threads, so that they are spinning when the next job comes. */
  unpark(): void {
    Atomics.store(this.memory.control, PARKED, 0);
    this.runner.wake(this.helpers.length);
  }

  async close(): Promise<void> {
    const { control } = this.memory;
    Atomics.store(control, STOPPED, 1);
    this.setActiveThreads(this.threads);
    Atomics.add(control, WAKE_SIGNAL, 1);
    Atomics.notify(control, WAKE_SIGNAL);
    await Promise.all(this.helpers.map((helper) => helper.done));
  }

  /** Blocks the main thread until the current job ends. */
  private sleep(): void {
    const { control } = this.memory;
    Atomics.store(control, MAIN_ASLEEP, 1);
    const pending = Atomics.load(control, PENDING_JOBS);
    if (pending > 0 && !this.runner.spin(0, true)) Atomics.wait(control, PENDING_JOBS, pending, SLEEP_MILLISECONDS);
    Atomics.store(control, MAIN_ASLEEP, 0);
  }

  private setActiveThreads(threads: number): void {
    Atomics.store(this.memory.control, ACTIVE_THREADS, threads);
    Atomics.notify(this.memory.control, ACTIVE_THREADS);
  }
}
