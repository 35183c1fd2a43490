// The queue of jobs that a pool's threads share. Each thread has a JobQueue of its own over the same memory.
//
// A job is one kernel call, cut into tasks, with a ticket for each. Whoever takes a ticket runs that task, so a slow or
// absent thread holds nobody up unless it is in the middle of one. Whoever ends a job's last task begins the next job,
// so the main thread can queue jobs without waiting. The current job cannot change while a ticket is out, so it is safe
// to read after taking one.

import { CFunction, type Pointer } from "bun:ffi";
import { KIB, roundUp } from "../../util/units.ts";
import { sharedClock } from "../../util/workers.ts";
import type { Arena, Block } from "../memory.ts";
import { PHASES } from "./phases.ts";
import { type AdaptiveThreadCount, stallMilliseconds } from "./thread-count.ts";

// Indices into `control`. Words that different threads write lie in different cache lines.
/** The current job's tasks that no thread has taken. */
const TICKETS = 0;
/** The index in `jobs` of the job that began last. */
const CURRENT_JOB = 1;
const UNFINISHED_TASKS = 32;
/** The jobs that have not ended. */
const PENDING_JOBS = 64;
const SLEEPERS = 96;
/** Sleeping threads wait on this word. */
const WAKE_SIGNAL = 97;
const STOPPED = 98;
const MAIN_ASLEEP = 99;
/** Set while no job will come soon, so that spinning would only take a core from the readers. */
const PARKED = 100;
/** How many threads may take tasks, the main thread included. The others wait on this word. */
const ACTIVE_THREADS = 101;
/** Set by a thread that dies. */
const THREAD_DIED = 102;
const CONTROL_BYTES = 512;

// Indices into `times`, which holds milliseconds.
/** When the current job began. */
const BEGAN = 0;
/** When its last ticket was taken. */
const LAST_TAKEN = 1;
/** The total time in jobs since the last `adaptThreads`. */
const SPENT = 2;
/** The part of that total that was lost to stalls. */
const STALLED = 3;
/** The totals for each phase start here. */
const FIRST_PHASE = 4;

/** The fields of a job in `jobs`. The first two are addresses. */
const KERNEL = 0;
const ARGS = 1;
const TASKS = 2;
const PHASE = 3;
const JOB_FIELDS = 4;
/** `jobs` is a ring of this many. */
const MAX_JOBS = 128;
/** The most that one job's arguments take. Two buffers of this size follow them, which take turns to hold the queued jobs' copies. */
export const ARGS_BYTES = 64 * KIB;
/** A count of active threads that leaves none waiting. */
const ALL_THREADS = 2 ** 30;

/** An idle worker spins for longer than the gaps between the jobs of a token, since waking it costs more than most. */
const WORKER_SPIN_MILLISECONDS = 1;
/** When the main thread has spun this long, an unfinished task's thread was preempted, and needs a core. */
const MAIN_SPIN_MILLISECONDS = 0.3;
/** The main thread sleeps no longer than this, since a thread that dies may leave tickets that nobody takes. */
const MAIN_SLEEP_MILLISECONDS = 20;

interface QueueMemory {
  control: Int32Array;
  jobs: Float64Array;
  times: Float64Array;
  /** The arguments that are being written, and then the copies. */
  args: Pick<Block, "bytes" | "address">;
  /** The address of `waste_call`. */
  entry: number;
}

export interface PoolSetup extends QueueMemory {
  /** The thread's number, from 1. The main thread is 0. */
  number: number;
  scratch: number;
  cpus: readonly number[] | undefined;
}

export function allocateQueue(arena: Arena, entry: number, threads: number): QueueMemory {
  const control = arena.allocate(CONTROL_BYTES, 128).ints();
  const doubles = (count: number): Float64Array => arena.allocate(8 * count, 128).doubles();
  control[ACTIVE_THREADS] = threads;
  control[CURRENT_JOB] = -1;
  const { bytes, address } = arena.allocate(3 * ARGS_BYTES);
  const args = { bytes, address };
  return { control, entry, args, jobs: doubles(MAX_JOBS * JOB_FIELDS), times: doubles(FIRST_PHASE + PHASES.length) };
}

export class JobQueue {
  /** For each phase, the milliseconds of its jobs. The main thread may add to them while the queue is empty. */
  readonly phaseTimes: Float64Array;
  /** On the main thread, the jobs that have been queued since the start. */
  added = 0;
  private readonly call: (kernel: number, args: number, task: number, scratch: number) => void;
  private readonly control: Int32Array;
  private readonly jobs: Float64Array;
  private readonly times: Float64Array;
  private readonly args: QueueMemory["args"];
  private hasTicket = false;
  /** On the main thread: the buffer that is taking copies of arguments, its bytes in use, and `added` when its turn began. */
  private readonly copies = { offset: ARGS_BYTES, used: 0, firstJob: 0 };

  constructor(
    { control, jobs, times, args, entry }: QueueMemory,
    private readonly scratch: number,
  ) {
    this.call = CFunction({ ptr: entry as Pointer, args: ["ptr", "ptr", "i32", "ptr"], returns: "void" }) as never;
    this.control = control;
    this.jobs = jobs;
    this.times = times;
    this.args = args;
    this.phaseTimes = times.subarray(FIRST_PHASE);
  }

  get isEmpty(): boolean {
    return Atomics.load(this.control, PENDING_JOBS) === 0;
  }

  /** How many jobs, counted from the start, must have ended before one with these arguments can be added. */
  jobsInTheWay(argsBytes: number): number {
    const { used, firstJob } = this.copies;
    return Math.max(this.added + 1 - MAX_JOBS, used + argsBytes > ARGS_BYTES ? firstJob : 0);
  }

  get hasDeadThread(): boolean {
    return Atomics.load(this.control, THREAD_DIED) !== 0 && !Atomics.load(this.control, STOPPED);
  }

  runTask(kernel: number, task: number): void {
    this.call(kernel, this.args.address, task, this.scratch);
  }

  /** Runs a job of one task on the main thread. The queue must be empty. */
  runInline(kernel: number, phase: number): void {
    const started = performance.now();
    this.runTask(kernel, 0);
    const spent = performance.now() - started;
    this.phaseTimes[phase] += spent;
    this.times[SPENT] += spent;
  }

  /** The `jobsInTheWay` must have ended. */
  add(kernel: number, argsBytes: number, tasks: number, phase: number): void {
    const { control, jobs, copies } = this;
    if (copies.used + argsBytes > ARGS_BYTES)
      Object.assign(copies, { offset: 3 * ARGS_BYTES - copies.offset, used: 0, firstJob: this.added });
    const job = JOB_FIELDS * (this.added++ % MAX_JOBS);
    jobs[job + KERNEL] = kernel;
    jobs[job + ARGS] = this.args.address + copies.offset + copies.used;
    jobs[job + TASKS] = tasks;
    jobs[job + PHASE] = phase;
    this.args.bytes.copyWithin(copies.offset + copies.used, 0, argsBytes);
    copies.used += roundUp(argsBytes, 64);
    if (control[PARKED]) Atomics.store(control, PARKED, 0);
    if (Atomics.add(control, PENDING_JOBS, 1) === 0) this.beginNext(sharedClock(), 0);
  }

  /** The main thread takes tasks until the first `count` jobs have ended. */
  awaitJobs(count: number): void {
    const pendingJobs = this.added - count;
    while (Atomics.load(this.control, PENDING_JOBS) > pendingJobs) {
      if (!this.spin(MAIN_SPIN_MILLISECONDS, pendingJobs)) this.sleepUntilJobEnds(pendingJobs);
      else if (this.control[PENDING_JOBS] > pendingJobs) this.drain(pendingJobs);
    }
    // If this thread began the next job, it counted on taking a task of it.
    if (pendingJobs > 0) this.wake(1);
  }

  /** Lets `threadCount` set the active threads, from the jobs since the last call. The queue must be empty. */
  adaptThreads(threadCount: AdaptiveThreadCount): void {
    const { control, times } = this;
    threadCount.observe(times[SPENT], times[STALLED]);
    times[SPENT] = times[STALLED] = 0;
    if (control[ACTIVE_THREADS] !== threadCount.active) this.setActiveThreads(threadCount.active);
  }

  /** Parked threads sleep until the next job. Unparking wakes them, so that they are spinning when it comes. */
  setParked(isParked: boolean): void {
    Atomics.store(this.control, PARKED, Number(isParked));
    if (!isParked) this.wake(Number.POSITIVE_INFINITY);
  }

  /** A worker's loop, until `stop`: it spins briefly between jobs, then sleeps. */
  serve(number: number): void {
    const { control } = this;
    while (!control[STOPPED]) {
      const active = control[ACTIVE_THREADS];
      if (number >= active) Atomics.wait(control, ACTIVE_THREADS, active);
      else if (this.spin(WORKER_SPIN_MILLISECONDS)) this.drain();
      else this.sleepUntilWoken();
    }
  }

  stop(): void {
    Atomics.store(this.control, STOPPED, 1);
    this.setActiveThreads(ALL_THREADS);
    Atomics.add(this.control, WAKE_SIGNAL, 1);
    Atomics.notify(this.control, WAKE_SIGNAL);
  }

  /** On the dying thread itself, this also gives up its task, which the main thread must not wait for. */
  reportDeath(): void {
    Atomics.store(this.control, THREAD_DIED, 1);
    this.finishTask();
  }

  /** Puts out the tickets of the next job. `helping` is 1 if the caller is about to take one. */
  private beginNext(now: number, helping: number): void {
    const { control } = this;
    control[CURRENT_JOB] = (control[CURRENT_JOB] + 1) % MAX_JOBS;
    const tasks = this.jobs[JOB_FIELDS * control[CURRENT_JOB] + TASKS];
    this.times[BEGAN] = now;
    Atomics.store(control, UNFINISHED_TASKS, tasks);
    Atomics.store(control, TICKETS, tasks);
    if (tasks > helping) this.wake(tasks - helping);
  }

  /** Runs tasks until no ticket is left, or only `pendingJobs` have not ended. */
  private drain(pendingJobs: number = 0): void {
    const { control, jobs } = this;
    for (let ticket = Atomics.sub(control, TICKETS, 1); ticket > 0; ticket = Atomics.sub(control, TICKETS, 1)) {
      const job = JOB_FIELDS * control[CURRENT_JOB];
      this.hasTicket = true;
      if (ticket === 1) this.times[LAST_TAKEN] = sharedClock();
      this.call(jobs[job + KERNEL], jobs[job + ARGS], jobs[job + TASKS] - ticket, this.scratch);
      this.finishTask();
      if (pendingJobs > 0 && control[PENDING_JOBS] <= pendingJobs) return;
    }
  }

  /** Counts this thread's task as finished, if it has one. */
  private finishTask(): void {
    if (!this.hasTicket) return;
    this.hasTicket = false;
    if (Atomics.sub(this.control, UNFINISHED_TASKS, 1) === 1) this.endJob();
  }

  /**
   * Spins until there is a ticket or, on the main thread, until only `pendingJobs` have not ended. Returns false if it is time to
   * sleep. It uses plain reads, because JavaScriptCore compiles `Atomics.load` as a write, which takes the cache line
   * from every other spinning thread. They are only hints: the caller's next atomic operation decides.
   */
  private spin(milliseconds: number, pendingJobs: number = -1): boolean {
    const { control } = this;
    for (let deadline = 0; ; ) {
      for (let i = 0; i < 64; i++) {
        if (control[TICKETS] > 0 || control[PENDING_JOBS] <= pendingJobs) return true;
        Atomics.pause();
      }
      const now = performance.now();
      deadline ||= now + milliseconds;
      if (now > deadline || control[PARKED]) return false;
    }
  }

  private wake(count: number): void {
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

  private sleepUntilJobEnds(pendingJobs: number): void {
    const { control } = this;
    Atomics.store(control, MAIN_ASLEEP, 1);
    const pending = Atomics.load(control, PENDING_JOBS);
    if (pending > pendingJobs && !this.spin(0, pendingJobs))
      Atomics.wait(control, PENDING_JOBS, pending, MAIN_SLEEP_MILLISECONDS);
    Atomics.store(control, MAIN_ASLEEP, 0);
  }

  private sleepUntilWoken(): void {
    const { control } = this;
    const signal = Atomics.load(control, WAKE_SIGNAL);
    Atomics.add(control, SLEEPERS, 1);
    if (Atomics.load(control, TICKETS) <= 0 && !Atomics.load(control, STOPPED))
      Atomics.wait(control, WAKE_SIGNAL, signal);
    Atomics.sub(control, SLEEPERS, 1);
  }

  private setActiveThreads(threads: number): void {
    Atomics.store(this.control, ACTIVE_THREADS, threads);
    Atomics.notify(this.control, ACTIVE_THREADS);
  }
}
