// Launches kernels on the thread pool, and owns the memory for their arguments and packed activations.

import { KIB, MIB, roundUp } from "../../util/units.ts";
import type { KernelName, Kernels } from "../build/link.ts";
import { Arena, type Block } from "../memory.ts";
import { Tensor } from "../tensor.ts";
import { Args } from "./args.ts";
import { raiseFence } from "./fence.ts";
import { PHASES, type Phase, phaseOf } from "./phases.ts";
import { Pool, SCRATCH_BYTES } from "./pool.ts";
import type { TaskLog } from "./task-log.ts";

export const WORKSPACE_BYTES = 16 * MIB;
const ARGS_BYTES = 64 * KIB;
/** Room for the arguments that are being written, followed by a copy for each queued job. */
const ALL_ARGS_BYTES = 3 * ARGS_BYTES;

export interface ComputeOptions {
  threads: number;
  /** The CPUs for the pool's own threads. */
  cpus?: readonly number[];
  /** Keep every product in f32. */
  exact: boolean;
  workspaceBytes?: number;
}

export class Dispatcher implements AsyncDisposable {
  /** While a log is set, every task runs on this thread and is timed. */
  log: TaskLog | undefined;
  readonly exact: boolean;
  readonly args: Args;
  /** Scratch memory, which holds nothing from one operation to the next. */
  readonly workspace: Block;
  /** The output of a kernel that computes a single number. */
  readonly result: Tensor;
  /** Holds RVQ tables from one job to the next. */
  readonly keptTables: Block;
  /** While set, every job's time is charged to this phase instead of its kernel's. */
  phase: Phase | undefined;
  /** While set, every matmul uses the single-token kernel, so a row's result is bit-identical in any batch. */
  batchInvariant = false;
  private readonly phases: Record<string, Phase>;
  private readonly arena: Arena;
  private readonly pool: Pool;
  private readonly allArgs: Block;
  private readonly argsBytes: Uint8Array;
  private nextCopy = ARGS_BYTES;
  private isAsync = false;

  constructor(
    readonly kernels: Kernels,
    { threads, cpus, exact, workspaceBytes = WORKSPACE_BYTES }: ComputeOptions,
  ) {
    this.exact = exact;
    this.phases = Object.fromEntries(Object.keys(kernels.addresses).map((name) => [name, phaseOf(name as KernelName)]));
    this.arena = new Arena(
      workspaceBytes + ALL_ARGS_BYTES + ARGS_BYTES + threads * SCRATCH_BYTES,
      workspaceBytes >= WORKSPACE_BYTES,
    );
    this.allArgs = this.arena.allocate(ALL_ARGS_BYTES);
    this.argsBytes = this.allArgs.bytes;
    this.args = new Args(this.allArgs.slice(0, ARGS_BYTES));
    this.keptTables = this.arena.allocate(workspaceBytes / 8);
    this.workspace = this.arena.allocate(workspaceBytes - this.keptTables.length);
    this.result = Tensor.allocate(this.arena, 1, 1);
    this.pool = new Pool(this.arena, kernels.entry, threads, cpus);
  }

  /** How many threads to cut a job for. */
  get threads(): number {
    return this.log?.threads ?? this.pool.threads;
  }

  ready(): Promise<void> {
    return this.pool.ready();
  }

  /** Runs a kernel on what `args` holds. */
  run(kernel: KernelName, tasks: number): void {
    const { pool, log, allArgs } = this;
    const address = this.kernels.addresses[kernel];
    const phase = this.phase ?? this.phases[kernel];
    const bytes = this.args.seal();
    if (tasks === 0) return;
    if (log) log.record(kernel, phase, tasks, (task) => pool.runTask(address, allArgs.address, task));
    else if (pool.shouldRunInline(tasks)) pool.runInline(address, allArgs.address, tasks, PHASES.indexOf(phase));
    else {
      if (pool.isFull || this.nextCopy + bytes > ALL_ARGS_BYTES) this.finish();
      this.argsBytes.copyWithin(this.nextCopy, 0, bytes);
      pool.add(address, allArgs.address + this.nextCopy, tasks, PHASES.indexOf(phase));
      this.nextCopy += roundUp(bytes, 64);
    }
    if (this.isAsync) raiseFence(this);
    else this.finish();
  }

  /**
   * Calls `work` with asynchronous kernel launches, as on a GPU stream, so the threads need not wait for the TypeScript
   * between jobs. `work` must call `finish` before it touches memory that jobs use, unless it goes through a Tensor.
   */
  ahead<T>(work: () => T): T {
    this.isAsync = true;
    try {
      return work();
    } finally {
      this.isAsync = false;
      this.finish();
    }
  }

  /** Returns when every job has ended. */
  finish(): void {
    raiseFence(undefined);
    this.nextCopy = ARGS_BYTES;
    this.log?.waitForJobs();
    this.pool.finish();
  }

  /** Runs a function that blocks on the disk, with the pool asleep unless the wait is nearly over. */
  awaitDisk(wait: () => void, isNearlyOver: boolean = false): void {
    this.finish();
    const started = performance.now();
    if (isNearlyOver) this.pool.unpark();
    else this.pool.park();
    wait();
    const waited = performance.now() - started;
    this.pool.phaseTimes[PHASES.indexOf("disk")] += waited;
    this.log?.skip(waited);
  }

  /** The seconds spent in each phase since the start. */
  seconds(): Record<Phase, number> {
    return Object.fromEntries(PHASES.map((phase, i) => [phase, this.pool.phaseTimes[i] / 1000])) as Record<
      Phase,
      number
    >;
  }

  async close(): Promise<void> {
    await this.pool.close();
    this.arena.release();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
