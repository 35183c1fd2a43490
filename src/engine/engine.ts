// A loaded model, on the thread that computes it. Nothing here is shared with any other model in the process.

import type { Container } from "../container/container.ts";
import type { Notify } from "../errors.ts";
import { Decoder } from "../models/decoder.ts";
import type { Network } from "../models/network.ts";
import type { Phase } from "../native/clock.ts";
import { Compute } from "../native/compute.ts";
import type { Kernels } from "../native/link.ts";
import { Arena } from "../native/memory.ts";
import { pinThread } from "../native/os.ts";
import { formatBytes, sum } from "../units.ts";
import { readContents } from "./contents.ts";
import { type MemoryPlan, passSizes } from "./plan.ts";
import { PressureWatch } from "./pressure.ts";
import { Weights } from "./weights.ts";

export interface EngineSetup {
  container: Container;
  plan: MemoryPlan;
  kernels: Kernels;
  exact: boolean;
  verify: boolean;
}

/** Totals since the model was opened. */
export interface Statistics {
  /** Positions that went through the model. */
  tokens: number;
  /** Experts that a pass needed and found cached or on their way, and those that it had to ask for. */
  expertsHit: number;
  expertsMissed: number;
  /** The hits that were read on a guess, rather than kept from an earlier use. */
  expertsPrefetched: number;
  /** Of expert records. */
  bytesRead: number;
  /** The same, for the container and then each mirror that opened. */
  bytesByDrive: number[];
  /** In the kernels, and waiting for the disk. */
  seconds: Record<Phase, number>;
}

export interface LoadHooks {
  notify?: Notify;
  pause?(progress: number): Promise<void>;
}

export class Engine {
  readonly decoder: Decoder;
  /** Positions computed. */
  tokens = 0;
  /** Drops the pass that holds the decoder, if one is unfinished. */
  abandonPass: (() => void) | undefined;
  pressure: PressureWatch = new PressureWatch();
  private readonly arena: Arena;

  private constructor(
    readonly cpu: Compute,
    readonly network: Network,
    readonly weights: Weights,
    readonly plan: MemoryPlan,
  ) {
    const sizes = passSizes(network, plan.batch);
    this.arena = new Arena(Decoder.bytes(network, sizes) + 4096, true);
    this.decoder = new Decoder(cpu, network, weights, this.arena, sizes);
  }

  static async load({ container, plan, kernels, exact, verify }: EngineSetup, hooks: LoadHooks = {}): Promise<Engine> {
    const { notify = () => {}, pause = async () => {} } = hooks;
    const contents = readContents(container);
    const cpu = await Compute.start(kernels, { threads: plan.threads, cpus: plan.cpus, exact });
    let weights: Weights | undefined;
    try {
      weights = new Weights(cpu, contents, plan, verify, notify);
      await weights.load(pause);
      // Last, since a new thread inherits its parent's CPUs and the readers should not.
      if (plan.cpus) pinThread(plan.cpus);
      return new Engine(cpu, contents.network, weights, plan);
    } catch (error) {
      await Promise.all([cpu.close(), weights?.close()]);
      throw error;
    }
  }

  statistics(): Statistics {
    const { hits, misses, prefetched } = this.weights.cache;
    const bytesByDrive = this.weights.readers.bytesRead();
    return {
      tokens: this.tokens,
      expertsHit: hits,
      expertsMissed: misses,
      expertsPrefetched: prefetched,
      bytesRead: sum(bytesByDrive),
      bytesByDrive,
      seconds: this.cpu.clock.seconds(),
    };
  }

  /** Reports lost mirrors, and fits the cache to the memory that is free. Call it now and then. */
  attend(notify: Notify): void {
    this.weights.readers.reportFailures(notify);
    const pressure = this.pressure.check();
    if (!pressure) return;
    const { cache } = this.weights;
    const slots =
      "trouble" in pressure ? cache.shrink(3 / 4) : cache.grow(Math.floor(pressure.room / this.plan.record));
    const change =
      "trouble" in pressure
        ? `${pressure.trouble}, so the expert cache is shrinking`
        : "memory is free again, so the expert cache is growing";
    if (slots) notify(`${change} to ${formatBytes(slots * this.plan.record)}`);
  }

  async close(): Promise<void> {
    this.abandonPass?.();
    await Promise.all([this.cpu.close(), this.weights.close()]);
    this.arena.release();
  }
}
