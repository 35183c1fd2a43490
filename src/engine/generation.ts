// One reply on the engine's thread: its tokens so far, and how the next is picked. Drafts only spare a token its pass.
// Each is still sampled from its own logits in its turn, so they change nothing that is written.

import type { Picture } from "../image/picture.ts";
import type { Sampling } from "../sampling/options.ts";
import { History, type Logprobs, type Sampler } from "../sampling/sampler.ts";
import { Random } from "../util/random.ts";
import type { Engine, Statistics } from "./engine.ts";
import type { Goal } from "./scheduler.ts";
import type { Drafter, Ending, Expected } from "./speculation/drafter.ts";
import type { Sequence } from "./state/sequence.ts";
import type { State } from "./state/state.ts";

export interface ReplySettings {
  sampling: Sampling;
  ending: Ending;
  speculates: boolean;
}

/** A token that is put in, or a bit for each one that may be sampled. */
export interface Pick extends Expected {
  token?: number;
  allowed?: Uint32Array;
  preferred?: Uint32Array;
}

export interface Sampled {
  token: number;
  logprobs: Logprobs | undefined;
  /** The prompt's tokens that did not have to be computed. */
  reused: number;
  statistics: Statistics;
  /** The tokens that the draft model should write before the next is asked for. */
  wanted: number;
}

export class Generation {
  private readonly random: Random;
  private readonly history: History;
  private drafter: Drafter | undefined;
  private reused: number | undefined;

  /** `tokens` is the prompt, and grows by the reply. */
  constructor(
    private readonly engine: Engine,
    private readonly sampler: Sampler,
    readonly tokens: number[],
    private readonly images: readonly Picture[],
    private readonly settings: ReplySettings,
  ) {
    this.random = new Random(settings.sampling.seed);
    this.history = new History(tokens);
  }

  /** Call it when the prompt has been computed. A trace has a line for each position of a pass, so it allows no drafts. */
  start(reused: number): void {
    const { engine, settings } = this;
    this.reused = reused;
    if (settings.speculates && !engine.tracer)
      this.drafter = engine.speculation.drafter(this.tokens, reused, settings.ending);
  }

  /** Takes the tokens that the caller puts in, and what it expects after them. */
  steer(inserted: readonly number[], expected: Expected): void {
    for (const token of inserted) this.append(token, true);
    this.drafter?.expect(expected);
  }

  /** The pass that a sequence needs to hold every token, after it has taken those that it has as drafts. */
  goalFor(sequence: Sequence): Omit<Goal, "done"> | undefined {
    const { tokens, images, drafter } = this;
    while (sequence.tokens.length < tokens.length && sequence.accept(tokens[sequence.tokens.length]))
      this.engine.speculation.accepted++;
    if (sequence.tokens.length === tokens.length) return undefined;
    return { sequence, target: tokens, images, continues: true, draft: drafter && ((most) => drafter.draft(most)) };
  }

  /**
   * Picks a token, and gives the pass over it if that should start at once, while the token is on its way to the caller.
   * It waits if the caller may have drafts for it. No draft is accepted before its token is picked, since a recurrent
   * state could not go back to where a reader leaves off.
   */
  pick(
    sequence: Sequence,
    { token: forced, allowed, preferred }: Pick,
  ): { sampled: Sampled; ahead?: Omit<Goal, "done"> } {
    const { engine, sampler, drafter } = this;
    const { sampling, ending } = this.settings;
    const { logits } = sequence.state as State;
    const token = forced ?? sampler.sample(logits, sampling, this.random, this.history, allowed, preferred);
    this.append(token, forced !== undefined);
    const logprobs = sampling.logprobs === undefined ? undefined : sampler.logprobs(logits, token, sampling.logprobs);
    const sampled = { token, logprobs, reused: this.reused ?? 0, statistics: engine.statistics(), wanted: 0 };
    sequence.isReplying = this.tokens.length < ending.length;
    const goesOn = forced === undefined && !ending.tokens.has(token) && sequence.isReplying;
    const ahead = goesOn ? this.goalFor(sequence) : undefined;
    if (!ahead || !drafter || !engine.scheduler.isAlone(sequence)) return { sampled, ahead };
    sampled.wanted = drafter.wanted();
    return { sampled, ahead: allowed || sampled.wanted > 0 ? undefined : ahead };
  }

  /** A token that was put in uses up a random number too, so a seed gives the same reply however it was resumed. */
  private append(token: number, isForced: boolean): void {
    if (isForced) this.random.next();
    this.tokens.push(token);
    this.history.add(token);
    this.drafter?.see(token);
    this.engine.generated++;
  }
}
