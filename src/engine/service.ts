// What the engine's thread does on request. One session's requests run in order, and different sessions' share passes.

import type { Container } from "../container/container.ts";
import { storedContainer } from "../container/stored-container.ts";
import type { Picture } from "../image/picture.ts";
import { Sampler } from "../sampling/sampler.ts";
import { type Notify, WasteError } from "../util/errors.ts";
import { type CallOptions, cancellation, type Progress, pause } from "../util/progress.ts";
import { Engine, type EngineSetup, type Statistics } from "./engine.ts";
import { Generation, type Pick, type ReplySettings, type Sampled } from "./generation.ts";
import { PAUSE_EVERY_MILLISECONDS, Runner } from "./runner.ts";
import { type ScoreFiles, Scorer, type Scores } from "./scoring.ts";
import type { CacheScope, Sequence } from "./state/sequence.ts";
import type { State } from "./state/state.ts";
import { checkState, type StatePlace, writeState } from "./state/state-file.ts";

export interface Prompt {
  tokens: number[];
  marks: number[];
  isOneOff?: boolean;
  images: readonly Picture[];
}

/** Names a session, whose state is made at its first call. */
export interface SessionRef {
  id: number;
  scope: CacheScope;
}

interface SessionState {
  sequence: Sequence;
  generation?: Generation;
  /** The pass over the token that was sampled last. It gives its error, if it fails. */
  ahead?: { control: AbortController; outcome: Promise<unknown> };
  queue: Promise<unknown>;
  /** The calls in its queue. */
  waiting: number;
}

/** For long work outside the scheduler: reports progress and lets messages in, when it is time to. */
function pacer(caller: CallOptions): (progress: Progress) => Promise<void> {
  let paused = performance.now();
  return async (progress) => {
    if (performance.now() - paused < PAUSE_EVERY_MILLISECONDS) return;
    caller.onProgress?.(progress);
    await pause();
    paused = performance.now();
    if (caller.signal?.aborted) throw cancellation();
  };
}

export class Service {
  private engine!: Engine;
  private runner!: Runner;
  private sampler!: Sampler;
  private readonly sessions = new Map<number, SessionState>();
  /** What has to end before the engine can close. */
  private chores: Promise<unknown> = Promise.resolve();
  private warmed = false;

  constructor(private readonly notify: Notify) {}

  /** A StoredModel has methods, so it cannot be sent to this thread, and is made again from its container. */
  load(
    caller: CallOptions,
    sent: Omit<EngineSetup, "stored"> & { container: Container },
  ): Promise<{ directIo: boolean }> {
    const setup = { ...sent, stored: storedContainer(sent.container) };
    const pace = pacer(caller);
    return this.chore(async () => {
      this.engine = await Engine.load(setup, { notify: this.notify, pause: (done) => pace({ done, total: 1 }) });
      this.runner = new Runner(this.engine.scheduler, () => this.engine.checkMemoryAndDrives(this.notify));
      this.sampler = new Sampler(this.engine.cpu, this.engine.network.vocab);
      return { directIo: this.engine.weights.directIo };
    });
  }

  evaluate(caller: CallOptions, ref: SessionRef, { tokens, marks, images, isOneOff }: Prompt): Promise<Float32Array> {
    return this.inTurn(caller, ref, async ({ sequence }) => {
      const isStep = tokens.length === sequence.tokens.length + 1 && marks.length === 0;
      const goal = { sequence, target: tokens, images, isOneOff, marks: isStep ? undefined : marks };
      return this.runner.computeTo(caller, goal, () => (sequence.state as State).logits.row(0).slice());
    });
  }

  score(caller: CallOptions, ref: SessionRef, tokens: number[], files: ScoreFiles): Promise<Scores> {
    const scorer = new Scorer(tokens, this.engine.network.vocab, files);
    // The files may be closed once the call has ended, and a shared pass can outlast it.
    const listener: Scorer["take"] = (position, logits) =>
      caller.signal?.aborted ? undefined : scorer.take(position, logits);
    return this.inTurn(caller, ref, async ({ sequence }) => {
      await this.runner.computeTo(caller, { sequence, target: tokens.slice(0, -1), listener });
      return scorer.scores;
    });
  }

  /** Samples the first token after a prompt. */
  begin(caller: CallOptions, ref: SessionRef, prompt: Prompt, settings: ReplySettings, pick: Pick): Promise<Sampled> {
    return this.inTurn(caller, ref, async (session) => {
      const { tokens, marks, images, isOneOff } = prompt;
      const generation = new Generation(this.engine, this.sampler, tokens, images, settings);
      session.generation = generation;
      const goal = { sequence: session.sequence, target: tokens, images, marks, isOneOff };
      const sampled = await this.runner.computeTo(caller, goal, (reused) => {
        generation.start(reused);
        return this.sample(session, generation, pick);
      });
      const { cache } = this.engine.weights;
      if (!this.warmed && cache.holdsAll) cache.warm(true);
      this.warmed = true;
      return sampled;
    });
  }

  /** Samples the next token, after any that the caller puts in. Without those, its logits are usually there already. */
  next(caller: CallOptions, ref: SessionRef, inserted: number[], pick: Pick): Promise<Sampled> {
    return this.inTurn(caller, ref, async (session, failure) => {
      const { sequence, generation } = session;
      if (!generation) throw new WasteError("argument", "the session has no reply to continue");
      if (failure) throw failure;
      generation.steer(inserted, pick);
      const sample = (): Sampled => this.sample(session, generation, pick);
      const goal = generation.goalFor(sequence);
      return goal ? this.runner.computeTo(caller, goal, sample) : sample();
    });
  }

  async cancelAhead(_caller: CallOptions, ref: SessionRef): Promise<void> {
    this.sessions.get(ref.id)?.ahead?.control.abort();
  }

  /** Takes a snapshot of the session as it stands. */
  keep(caller: CallOptions, ref: SessionRef): Promise<void> {
    return this.inTurn(caller, ref, async ({ sequence }) => {
      sequence.isReplying = false;
      if (this.engine.snapshots.isOn && (await this.settle(caller, sequence))) sequence.keep();
      await this.engine.writer.flush();
    });
  }

  /** A session in the middle of a long pass has no state to give, and is saved as empty. */
  saveState(caller: CallOptions, ref: SessionRef, place: StatePlace): Promise<void> {
    return this.inTurn(caller, ref, async ({ sequence }) => {
      const isSettled = await this.settle(caller, sequence);
      const { engine } = this;
      sequence.commit();
      await writeState(place, engine.identity, isSettled ? sequence : engine.newSequence(), engine.writer);
    });
  }

  /** Gives the tokens that the session now holds. */
  loadState(caller: CallOptions, ref: SessionRef, place: StatePlace): Promise<number[]> {
    return this.inTurn(caller, ref, async (session) => {
      const { network, plan, scheduler, memory } = this.engine;
      const saved = checkState(place, this.engine.identity, network, plan);
      if (await this.settle(caller, session.sequence)) session.sequence.keep();
      scheduler.release(session.sequence);
      session.sequence = this.engine.newSequence(ref.scope);
      if (!scheduler.makeRoom(memory.growth(session.sequence, saved.tokens.length)))
        throw new WasteError("budget", `the budget has no room for the state in ${place.path}`);
      session.sequence.load(saved);
      memory.settle();
      return saved.tokens;
    });
  }

  preload(caller: CallOptions): Promise<void> {
    const pace = pacer(caller);
    return this.chore(async () => {
      const { cache, readers } = this.engine.weights;
      cache.warm(cache.holdsAll);
      const total = readers.queue.unfinished;
      for (let left = total; left > 0; left = readers.queue.unfinished) {
        cache.wait();
        await pace({ done: total - left, total });
      }
    });
  }

  /** Waits for the snapshots that are on their way to the disk. */
  flush(): Promise<void> {
    return this.engine.writer.flush();
  }

  async saveUsage(): Promise<string> {
    return this.engine.weights.useCounts.save();
  }

  async statistics(): Promise<Statistics> {
    return this.engine.statistics();
  }

  async cachedExperts(): Promise<{ layer: number; uses: Float64Array }[]> {
    return this.engine.weights.cachedExperts();
  }

  closeSession(caller: CallOptions, ref: SessionRef, keeps: boolean = true): Promise<void> {
    if (!keeps) void this.cancelAhead(caller, ref);
    return this.inTurn(caller, ref, (session) => {
      const { sequence } = session;
      // A call that is waiting behind this one starts from nothing.
      session.sequence = this.engine.newSequence(ref.scope);
      if (keeps && !this.engine.scheduler.pending(sequence)) sequence.keep();
      this.engine.scheduler.release(sequence);
      if (this.sessions.get(ref.id)?.waiting === 1) this.sessions.delete(ref.id);
    });
  }

  async close(): Promise<void> {
    await this.chores;
    // A pass that is given up would take its recurrent state with it.
    if (this.engine?.keepsOnDisk) await Promise.all([...this.sessions.values()].map(({ ahead }) => ahead?.outcome));
    await this.runner?.stop();
    await Promise.all([...this.sessions.values()].map(({ queue }) => queue));
    this.engine?.scheduler.dropPass();
    for (const { sequence } of this.sessions.values()) {
      if (this.engine.keepsOnDisk) sequence.keep();
      sequence.release();
    }
    await this.engine?.close();
  }

  private chore<T>(work: () => Promise<T>): Promise<T> {
    const result = this.chores.then(work);
    this.chores = result.catch(() => {});
    return result;
  }

  /** `work` runs after the session's earlier calls, and after its pass ahead, whose error it gets. */
  private inTurn<T>(
    caller: CallOptions,
    ref: SessionRef,
    work: (session: SessionState, failure: unknown) => T | Promise<T>,
  ): Promise<T> {
    const session = this.sessions.get(ref.id) ?? {
      sequence: this.engine.newSequence(ref.scope),
      queue: Promise.resolve(),
      waiting: 0,
    };
    this.sessions.set(ref.id, session);
    session.waiting++;
    const run = async (): Promise<T> => {
      const { ahead } = session;
      session.ahead = undefined;
      if (caller.signal?.aborted) ahead?.control.abort();
      caller.signal?.addEventListener("abort", () => ahead?.control.abort());
      return work(session, await ahead?.outcome);
    };
    const result = session.queue.then(run).finally(() => session.waiting--);
    session.queue = result.catch(() => {});
    return result;
  }

  /** Finishes the token that a cancel left half computed. False if the sequence is in a longer pass. */
  private async settle(caller: CallOptions, sequence: Sequence): Promise<boolean> {
    const pending = this.engine.scheduler.pending(sequence);
    if (pending?.length === 1)
      await this.runner.computeTo(caller, { sequence, target: [...sequence.tokens, ...pending] });
    return !this.engine.scheduler.pending(sequence);
  }

  private sample(session: SessionState, generation: Generation, pick: Pick): Sampled {
    const { sampled, ahead } = generation.pick(session.sequence, pick);
    if (ahead) {
      const control = new AbortController();
      const outcome = this.runner.computeTo({ signal: control.signal }, ahead).catch((error) => error);
      session.ahead = { control, outcome };
    }
    return sampled;
  }
}
