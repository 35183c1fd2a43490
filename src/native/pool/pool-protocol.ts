// The shared memory through which a pool's threads divide a list of jobs, and the loop that each thread runs.
//
// A job is one kernel call, cut into tasks, with a ticket for each. Whoever takes a ticket runs that task, so a slow or
// absent thread holds nobody up unless it is in the middle of one. Whoever ends a job's last task begins the next job,
// so the main thread can queue jobs without waiting. The current job cannot change while a ticket is out, so it is safe
// to read after taking one.

import { CFunction, type Pointer } from "bun:ffi";
import { sharedClock } from "../../util/workers.ts";
import { stallMilliseconds } from "./thread-count.ts";

// Indices into `control`. Words that different threads write lie in different cache lines.
/** The current job's tasks that no thread has taken. */
export const TICKETS = 0;
/** The index of the job that began last. */
export const CURRENT_JOB = 1;
const UNFINISHED_TASKS = 32;
/** The jobs of the list that have not ended. */
export const PENDING_JOBS = 64;
export const SLEEPERS = 96;
/** Sleeping threads wait on this word. */
export const WAKE_SIGNAL = 97;
export const STOPPED = 98;
export const MAIN_ASLEEP = 99;
/** Set while no job will come soon, so that spinning would only take a core from the readers. */
export const PARKED = 100;
/** How many threads may take tasks, the main thread included. The others wait on this word. */
export const ACTIVE_THREADS = 101;
/** Set by a thread that dies. */
export const THREAD_DIED = 102;
export const CONTROL_BYTES = 512;

// Indices into `times`, which holds milliseconds.
/** When the current job began. */
const BEGAN = 0;
/** When its last ticket was taken. */
const LAST_TAKEN = 1;
/** The total time in jobs since the last `Pool.finish`. */
export const SPENT = 2;
/** The part of that total that was lost to stalls. */
export const STALLED = 3;
/** The totals for each phase start here. */
export const FIRST_PHASE = 4;

/** The fields of a job in `jobs`. The first two are addresses. */
export const KERNEL = 0;
export const ARGS = 1;
export const TASKS = 2;
export const PHASE = 3;
export const JOB_FIELDS = 4;

export interface PoolMemory {
  control: Int32Array;
  jobs: Float64Array;
  times: Float64Array;
  /** The address of `waste_call`. */
  entry: number;
}

export interface PoolSetup extends PoolMemory {
  /** The thread's number, from 1. The main thread is 0. */
  number: number;
  scratch: number;
  cpus: readonly number[] | undefined;
}

export class TaskRunner {
  /** Runs one task of a kernel on this thread. */
  readonly call: (kernel: number, args: number, task: number, scratch: number) => void;
  private readonly control: Int32Array;
  private readonly jobs: Float64Array;
  private readonly times: Float64Array;
  private hasTicket = false;

  constructor(
    { control, jobs, times, entry }: PoolMemory,
    readonly scratch: number,
  ) {
    this.call = CFunction({ ptr: entry as Pointer, args: ["ptr", "ptr", "i32", "ptr"], returns: "void" }) as never;
    this.control = control;
    this.jobs = jobs;
    this.times = times;
  }

  /** Puts out the tickets of the list's next job. `helping` is 1 if the caller is about to take one. */
  beginNext(now: number, helping: number): void {
    const { control } = this;
    const tasks = this.jobs[JOB_FIELDS * ++control[CURRENT_JOB] + TASKS];
    this.times[BEGAN] = now;
    Atomics.store(control, UNFINISHED_TASKS, tasks);
    Atomics.store(control, TICKETS, tasks);
    if (tasks > helping) this.wake(tasks - helping);
  }

  /** Runs tasks until no ticket is left. */
  drain(): void {
    const { control, jobs } = this;
    for (let ticket = Atomics.sub(control, TICKETS, 1); ticket > 0; ticket = Atomics.sub(control, TICKETS, 1)) {
      const job = JOB_FIELDS * control[CURRENT_JOB];
      this.hasTicket = true;
      if (ticket === 1) this.times[LAST_TAKEN] = sharedClock();
      this.call(jobs[job + KERNEL], jobs[job + ARGS], jobs[job + TASKS] - ticket, this.scratch);
      this.finishTask();
    }
  }

  /** Counts this thread's task as finished, if it has one. */
  finishTask(): void {
    if (!this.hasTicket) return;
    this.hasTicket = false;
    if (Atomics.sub(this.control, UNFINISHED_TASKS, 1) === 1) this.endJob();
  }

  /**
   * Spins until there is a ticket or, on the main thread, until all jobs have ended. Returns false if it is time to
   * sleep.
   */
  spin(milliseconds: number, isMain: boolean = false): boolean {
    const { control } = this;
    for (let deadline = 0; ; ) {
      for (let i = 0; i < 64; i++) {
        if (Atomics.load(control, TICKETS) > 0 || (isMain && Atomics.load(control, PENDING_JOBS) === 0)) return true;
        Atomics.pause();
      }
      const now = performance.now();
      deadline ||= now + milliseconds;
      if (now > deadline || Atomics.load(control, PARKED)) return false;
    }
  }

  wake(count: number): void {
    if (Atomics.load(this.control, SLEEPERS) === 0) return;
    Atomics.add(this.control, WAKE_SIGNAL, 1);
    Atomics.notify(this.control, WAKE_SIGNAL, count);
  }

  private endJob(): void {
    const { control, jobs, times } = this;
    const job = JOB_FIELDS * control[CURRENT_JOB];
    const now = sharedClock();
    times[SPENT] += now - times[BEGAN];
    times[FIRST_PHASE + jobs[job + PHASE]] += now - times[BEGAN];
    times[STALLED] += stallMilliseconds(
      jobs[job + TASKS],
      control[ACTIVE_THREADS],
      times[LAST_TAKEN] - times[BEGAN],
      now - times[LAST_TAKEN],
    );
    if (Atomics.sub(control, PENDING_JOBS, 1) > 1) this.beginNext(now, 1);
    if (Atomics.load(control, MAIN_ASLEEP)) Atomics.notify(control, PENDING_JOBS);
  }
}
