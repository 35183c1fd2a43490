// The compute thread pool. Its main thread, the one that made it, launches jobs, which run one after another, and takes
// tasks like any other thread while it waits for them.

import { KIB, MIB, range, roundUp } from "../../util/units.ts";
import { type Helper, startHelper } from "../../util/workers.ts";
import type { KernelName, Kernels } from "../build/link.ts";
import type { Arena, Block } from "../memory.ts";
import { system } from "../os/os.ts";
import { Args } from "./args.ts";
import { allocateQueue, JobQueue, type PoolSetup } from "./job-queue.ts";
import { PHASES, type Phase, phaseOf } from "./phases.ts";
import type { TaskLog } from "./task-log.ts";
import { AdaptiveThreadCount } from "./thread-count.ts";

/** Each thread's own scratch, as in c/base.h. */
export const SCRATCH_BYTES = MIB;
const ARGS_BYTES = 64 * KIB;
/** Room for the arguments that are being written, followed by a copy for each queued job. */
const ALL_ARGS_BYTES = 3 * ARGS_BYTES;

export const poolBytes = (threads: number): number => ALL_ARGS_BYTES + ARGS_BYTES + threads * SCRATCH_BYTES;

export interface PoolOptions {
  threads: number;
  /** The CPUs for the pool's own threads. */
  cpus?: readonly number[];
  /** With a log, every task runs on the main thread and is timed. */
  log?: TaskLog;
}

export class Pool {
  readonly args: Args;
  private readonly allArgs: Block;
  private readonly queue: JobQueue;
  private readonly helpers: Helper[];
  private readonly threadCount: AdaptiveThreadCount;
  private readonly phases = new Map<KernelName, Phase>();
  private readonly log: TaskLog | undefined;
  private nextCopy = ARGS_BYTES;
  private isFinished = true;

  constructor(
    arena: Arena,
    private readonly kernels: Kernels,
    { threads, cpus, log }: PoolOptions,
  ) {
    const memory = allocateQueue(arena, kernels.entry, threads);
    const scratch = (): number => arena.allocate(SCRATCH_BYTES).address;
    this.allArgs = arena.allocate(ALL_ARGS_BYTES);
    this.args = new Args(this.allArgs.slice(0, ARGS_BYTES), this);
    this.queue = new JobQueue(memory, scratch());
    this.threadCount = new AdaptiveThreadCount(threads);
    this.log = log;
    system().preferSpeed?.();
    this.helpers = range(threads - 1).map((i) =>
      startHelper("pool", { ...memory, number: i + 1, scratch: scratch(), cpus } satisfies PoolSetup),
    );
    for (const { done } of this.helpers) void done.then(() => this.queue.reportDeath());
  }

  async ready(): Promise<void> {
    await Promise.all(this.helpers.map((helper) => helper.ready));
  }

  /** Starts a kernel on what `args` holds, after all earlier jobs. */
  launch(kernel: KernelName, tasks: number, phase: Phase = this.phases.getOrInsertComputed(kernel, phaseOf)): void {
    const { queue, log, allArgs } = this;
    const address = this.kernels.addresses[kernel];
    const bytes = this.args.seal();
    if (tasks === 0) return;
    if (log) log.record(kernel, phase, tasks, (task) => queue.runTask(address, allArgs.address, task));
    else if ((tasks === 1 || this.threadCount.active === 1) && queue.isEmpty)
      queue.runInline(address, allArgs.address, tasks, PHASES.indexOf(phase));
    else {
      if (queue.isFull || this.nextCopy + bytes > ALL_ARGS_BYTES) this.finish();
      allArgs.bytes.copyWithin(this.nextCopy, 0, bytes);
      queue.add(address, allArgs.address + this.nextCopy, tasks, PHASES.indexOf(phase));
      this.nextCopy += roundUp(bytes, 64);
    }
    this.isFinished = false;
  }

  /** Takes tasks until every job has ended. */
  finish(): void {
    const { queue, threadCount } = this;
    if (this.isFinished) return;
    this.isFinished = true;
    this.nextCopy = ARGS_BYTES;
    this.log?.waitForJobs();
    queue.finish(threadCount);
    if (queue.hasDeadThread) for (const helper of this.helpers) helper.assertAlive();
  }

  awaitDisk(wait: () => void, isNearlyOver: boolean): void {
    this.finish();
    const started = performance.now();
    this.queue.setParked(!isNearlyOver);
    wait();
    const waited = performance.now() - started;
    this.queue.phaseTimes[PHASES.indexOf("disk")] += waited;
    this.log?.skip(waited);
  }

  seconds(): Record<Phase, number> {
    const entries = PHASES.map((phase, i) => [phase, this.queue.phaseTimes[i] / 1000]);
    return Object.fromEntries(entries);
  }

  async close(): Promise<void> {
    this.queue.stop();
    await Promise.all(this.helpers.map((helper) => helper.done));
  }
}
