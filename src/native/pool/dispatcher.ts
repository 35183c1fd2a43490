// What the operations in ops/ launch their kernels through: the thread pool, the kernels' working memory, and options.

import { MIB } from "../../util/units.ts";
import type { KernelName, Kernels } from "../build/link.ts";
import type { Matrix } from "../formats/matrix.ts";
import { Arena, type Block, Staging } from "../memory.ts";
import { Tensor } from "../tensor.ts";
import type { Args } from "./args.ts";
import type { Phase } from "./phases.ts";
import { Pool, type PoolOptions, poolBytes } from "./pool.ts";

export const WORKSPACE_BYTES = 16 * MIB;

export interface ComputeOptions extends PoolOptions {
  /** Compute every matmul in f32. */
  exact: boolean;
  workspaceBytes?: number;
}

export interface LaunchOptions {
  /**
   * Operations return before they have run, as on a GPU stream, so that threads need not wait for the TypeScript between
   * them. A Tensor's methods wait for them. Call `finish` before touching their memory in any other way.
   */
  isAsync?: boolean;
  /** Every matmul uses the single-token kernel, so a row's result is bit-identical in any batch. */
  batchInvariant?: boolean;
  /** All time is charged to this phase, whatever the kernel. */
  phase?: Phase;
  /** Sees the input of each matmul but the precise ones. A row of x may hold one input for each head. */
  onMatmul?(w: Matrix, x: Tensor): void;
}

/** The addresses of one token's activations, of some codebooks, and of the lookup tables that are built from the two. */
export type LookupTables = Record<"input" | "books" | "address", number>;

export class Dispatcher implements AsyncDisposable {
  readonly options: LaunchOptions = {};
  readonly exact: boolean;
  /** How many threads to cut a job for. */
  readonly threads: number;
  readonly args: Args;
  /** Scratch memory, which holds nothing from one operation to the next. */
  readonly workspace: Block;
  /** The output of a kernel that computes a single number. */
  readonly result: Tensor;
  /** What matmul-lookup.ts and rope.ts keep from one operation to the next. */
  readonly tableCache: { memory: Block; inputKey?: symbol; tables: LookupTables[] };
  readonly ropeCache: { memory: Staging; key: unknown[]; angles?: Tensor } = { memory: new Staging(), key: [] };
  protected readonly pool: Pool;
  private readonly arena: Arena;

  constructor(
    readonly kernels: Kernels,
    options: ComputeOptions,
  ) {
    const { threads, log, workspaceBytes = WORKSPACE_BYTES } = options;
    this.exact = options.exact;
    this.threads = log?.threads ?? threads;
    this.arena = new Arena(workspaceBytes + poolBytes(threads), workspaceBytes >= WORKSPACE_BYTES);
    this.tableCache = { memory: this.arena.allocate(workspaceBytes / 8), tables: [] };
    this.workspace = this.arena.allocate(workspaceBytes - this.tableCache.memory.length);
    this.result = Tensor.allocate(this.arena, 1, 1);
    this.pool = new Pool(this.arena, kernels, options);
    this.args = this.pool.args;
  }

  /** The copy shares the pool and all memory with this dispatcher. */
  with(options: LaunchOptions): this {
    return Object.assign(Object.create(Object.getPrototypeOf(this)), this, {
      options: { ...this.options, ...options },
    });
  }

  /** Runs a kernel on what `args` holds. */
  run(kernel: KernelName, tasks: number): void {
    this.pool.launch(kernel, tasks, this.options.phase);
    if (!this.options.isAsync) this.pool.finish();
  }

  finish(): void {
    this.pool.finish();
  }

  awaitDisk(wait: () => void, isNearlyOver: boolean = false): void {
    this.pool.awaitDisk(wait, isNearlyOver);
  }

  /** The seconds spent in each phase since the start. */
  seconds(): Record<Phase, number> {
    return this.pool.seconds();
  }

  async close(): Promise<void> {
    await this.pool.close();
    this.arena.release();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
