// The state of one sequence of tokens, on the engine's thread.

import { WasteError } from "../errors.ts";
import type { Segment } from "../models/decoder.ts";
import type { Steps } from "../models/expert-runner.ts";
import type { SequenceState } from "../models/network.ts";
import { Arena } from "../native/memory.ts";
import { largest } from "../native/ops/rowwise.ts";
import { Tensor } from "../native/tensor.ts";
import type { Engine } from "./engine.ts";
import { stateBytes } from "./plan.ts";

export type LogitsListener = (position: number, logits: Float32Array) => void;

/** A pass that was started. In mid-pass the layers stand at different positions, so it must end or the state is lost. */
interface Job {
  tokens: readonly number[];
  steps: Steps;
  listener: LogitsListener | undefined;
}

export class Sequence {
  /** The tokens that the state holds. */
  readonly tokens: number[] = [];
  /** After the last of `tokens`, while `hasLogits`. */
  readonly logits: Tensor;
  /** The positions that the current `reach` has to compute, and how many of them are done. */
  readonly progress = { done: 0, total: 0 };
  private hasLogits = false;
  private job: Job | undefined;
  private readonly state: SequenceState;
  private readonly recurrentArena: Arena;
  private readonly cacheArena: Arena;

  constructor(private readonly engine: Engine) {
    const { network, plan } = engine;
    const { states, caches, vocab } = network;
    // The caches fill from the front, so they cost memory only as the context grows.
    this.recurrentArena = new Arena(stateBytes(network, 0) + 4 * vocab + 64 * states.length, true);
    this.cacheArena = new Arena(stateBytes(network, plan.context) + 64 * caches.length);
    this.state = {
      recurrent: states.map((floats) => Tensor.allocate(this.recurrentArena, 1, floats)),
      caches: caches.map(({ heads, entry }) => Tensor.allocate(this.cacheArena, heads * plan.context, entry)),
    };
    this.logits = Tensor.allocate(this.recurrentArena, 1, vocab);
  }

  /**
   * Makes the state that of `target`, computing only what it must. If the steps are dropped or stop at an error, a later
   * call whose target has the same start goes on from there. `listener` gets the logits of every position computed.
   */
  *reach(target: readonly number[], listener?: LogitsListener): Steps {
    if (this.job && !(startsWith(target, this.tokens, 0) && startsWith(target, this.job.tokens, this.tokens.length)))
      this.reset();
    if (!this.job) this.rewind(target);
    const start = this.tokens.length;
    this.progress.total = target.length - start;
    this.progress.done = 0;
    while (this.tokens.length < target.length) {
      const from = this.tokens.length;
      const { batch } = this.engine.plan;
      this.job ??= this.startJob(target.slice(from, from + batch), listener);
      const { job } = this;
      job.listener = listener;
      for (let step = this.step(job); !step.done; step = this.step(job)) {
        this.progress.done = from - start + this.engine.decoder.progress * job.tokens.length;
        yield step.value;
      }
      this.finishJob(job);
    }
    if (Number.isNaN(largest(this.engine.cpu, this.logits))) {
      this.reset();
      throw new WasteError("malformed", "the model gave logits that are not finite: its weights are damaged");
    }
  }

  reset(): void {
    if (this.tokens.length > 0 || this.job) for (const state of this.state.recurrent) state.zero();
    this.dropJob();
    this.tokens.length = 0;
    this.hasLogits = false;
  }

  close(): void {
    this.dropJob();
    this.recurrentArena.release();
    this.cacheArena.release();
  }

  /** Keeps what `target` starts with. Attention caches can be cut anywhere, but a recurrent state cannot be rewound. */
  private rewind(target: readonly number[]): void {
    let common = 0;
    while (common < this.tokens.length && this.tokens[common] === target[common]) common++;
    if (common === this.tokens.length && (common < target.length || this.hasLogits)) return;
    if (this.state.recurrent.length > 0) {
      this.reset();
      return;
    }
    this.tokens.length = Math.min(common, target.length - 1);
    this.hasLogits = false;
  }

  private startJob(tokens: readonly number[], listener: LogitsListener | undefined): Job {
    const { engine, state } = this;
    const position = this.tokens.length;
    const onLogits: Segment["onLogits"] = (at, logits) => {
      job.listener?.(at, logits);
      if (at === position + tokens.length - 1) this.logits.row(0).set(logits);
    };
    engine.abandonPass?.();
    engine.abandonPass = () => this.reset();
    const outputs = listener ? tokens.length : 1;
    const job: Job = { tokens, listener, steps: engine.decoder.pass([{ state, position, tokens, outputs, onLogits }]) };
    return job;
  }

  private step(job: Job): ReturnType<Steps["next"]> {
    try {
      return job.steps.next();
    } catch (error) {
      // The embedding is read before any state changes. Anything else that throws is a bug.
      if (error instanceof WasteError) this.dropJob();
      else this.reset();
      throw error;
    }
  }

  private finishJob(job: Job): void {
    for (const token of job.tokens) this.tokens.push(token);
    this.hasLogits = true;
    this.engine.tokens += job.tokens.length;
    this.dropJob();
  }

  private dropJob(): void {
    if (!this.job) return;
    this.job = this.engine.abandonPass = undefined;
    this.engine.weights.cache.abandon();
  }
}

function startsWith(target: readonly number[], part: readonly number[], at: number): boolean {
  return part.every((token, i) => token === target[at + i]);
}
