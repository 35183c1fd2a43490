// What the engine's thread does on request. Requests run one at a time, in order.

import type { Usage } from "../container/usage.ts";
import { type Notify, WasteError } from "../errors.ts";
import type { Steps } from "../models/expert-runner.ts";
import { Random } from "../random.ts";
import { Engine, type EngineSetup, type Statistics } from "./engine.ts";
import { Sampler, type Sampling } from "./sampler.ts";
import { type ScoreFiles, Scorer, type Scores } from "./scoring.ts";
import { Sequence } from "./sequence.ts";

export interface Progress {
  /** Positions, which are fractional in mid-pass; or while loading, a share of 1. */
  done: number;
  total: number;
}

/** A request's line back to its caller. */
export interface Caller {
  notify: Notify;
  /** Whether it is time to call `pause`. */
  due(): boolean;
  /** Reports progress and lets messages in. Throws if the request was cancelled. */
  pause(progress: Progress): Promise<void>;
}

export interface Sampled {
  token: number;
  statistics: Statistics;
}

interface SessionState {
  sequence: Sequence;
  /** The reply being generated, after its prompt. Its last token is not yet in the sequence. */
  reply?: { tokens: number[]; sampling: Sampling; random: Random };
}

export class Service {
  private engine!: Engine;
  private sampler!: Sampler;
  private readonly sessions = new Map<number, SessionState>();
  private warmed = false;

  async load(caller: Caller, setup: EngineSetup): Promise<{ directIo: boolean }> {
    const pause = async (done: number): Promise<void> => (caller.due() ? caller.pause({ done, total: 1 }) : undefined);
    this.engine = await Engine.load(setup, { notify: caller.notify, pause });
    this.sampler = new Sampler(this.engine.cpu, this.engine.network.vocab);
    return { directIo: this.engine.weights.directIo };
  }

  async evaluate(caller: Caller, id: number, tokens: number[]): Promise<Float32Array> {
    const { sequence } = this.session(id);
    await this.drive(caller, sequence, sequence.reach(tokens));
    return sequence.logits.row(0).slice();
  }

  async score(caller: Caller, id: number, tokens: number[], files: ScoreFiles): Promise<Scores> {
    const { sequence } = this.session(id);
    const scorer = new Scorer(tokens, this.engine.network.vocab, files);
    sequence.reset();
    try {
      await this.drive(caller, sequence, sequence.reach(tokens.slice(0, -1), scorer.take));
    } catch (error) {
      sequence.reset();
      throw error;
    }
    return scorer.scores;
  }

  /** Samples the first token after a prompt. */
  async begin(caller: Caller, id: number, tokens: number[], sampling: Sampling): Promise<Sampled> {
    this.session(id).reply = { tokens, sampling, random: new Random(sampling.seed) };
    const sampled = await this.next(caller, id);
    const { cache } = this.engine.weights;
    if (!this.warmed && cache.holdsAll) cache.warm(true);
    this.warmed = true;
    return sampled;
  }

  async next(caller: Caller, id: number): Promise<Sampled> {
    const { sequence, reply } = this.session(id);
    if (!reply) throw new WasteError("argument", "the session has no reply to continue");
    await this.drive(caller, sequence, sequence.reach(reply.tokens));
    const token = this.sampler.sample(sequence.logits, reply.sampling, reply.random);
    reply.tokens.push(token);
    return { token, statistics: this.engine.statistics() };
  }

  async preload(caller: Caller): Promise<void> {
    const { cache } = this.engine.weights;
    cache.warm(cache.holdsAll);
    const total = cache.slots.pendingReads();
    for (let left = total; left > 0; left = cache.slots.pendingReads()) {
      cache.wait(20);
      if (caller.due()) await caller.pause({ done: total - left, total });
    }
  }

  async usage(): Promise<Usage[]> {
    return this.engine.weights.usage();
  }

  async statistics(): Promise<Statistics> {
    return this.engine.statistics();
  }

  async closeSession(_caller: Caller, id: number): Promise<void> {
    this.sessions.get(id)?.sequence.close();
    this.sessions.delete(id);
  }

  async close(): Promise<void> {
    for (const { sequence } of this.sessions.values()) sequence.close();
    await this.engine?.close();
  }

  private session(id: number): SessionState {
    const session = this.sessions.get(id) ?? { sequence: new Sequence(this.engine) };
    this.sessions.set(id, session);
    return session;
  }

  private async drive(caller: Caller, sequence: Sequence, steps: Steps): Promise<void> {
    for (const error of steps) {
      if (error) throw error;
      if (!caller.due()) continue;
      this.engine.attend(caller.notify);
      await caller.pause(sequence.progress);
    }
    this.engine.attend(caller.notify);
  }
}
