// One sequence. Every call takes the whole sequence of tokens that it wants, and only what is new is computed.

import type { Statistics } from "../engine/engine.ts";
import type { Sampled } from "../engine/generation.ts";
import type { ScoreFiles, Scores } from "../engine/scoring.ts";
import type { Prompt, SessionRef } from "../engine/service.ts";
import type { CacheScope } from "../engine/state/sequence.ts";
import type { Picture } from "../image/picture.ts";
import { contextAdvice } from "../plan/context-advice.ts";
import type { ModelInfo } from "../plan/info.ts";
import type { MemoryPlan } from "../plan/memory-plan.ts";
import { checkSampling, MAX_LOGPROBS, type SamplingOptions } from "../sampling/options.ts";
import type { Logprobs } from "../sampling/sampler.ts";
import type { Tokenizer } from "../tokenizer/tokenizer.ts";
import { checkInteger, checkTokens } from "../util/checks.ts";
import { Overflow, WasteError } from "../util/errors.ts";
import type { CallOptions } from "../util/progress.ts";
import type { Client } from "./client.ts";
import type { DraftModel } from "./draft-model.ts";
import { plainParser, ReplyReader } from "./reply-reader.ts";
import { type Attachment, SavedFile, saveFile } from "./saved-file.ts";

export interface PromptOptions extends CallOptions {
  /** Lengths at which later prompts may part from this one, and a snapshot is worth taking. Its end always is. */
  marks?: readonly number[];
  /** No later prompt will start with all of this one, so its end gets a snapshot only if it is long. */
  isOneOff?: boolean;
  /** The images whose keys are among the tokens. */
  images?: readonly Picture[];
}

/** How a reply goes on: with these tokens, or with one sampled from those whose bit is set. */
export interface Steer {
  insert?: readonly number[];
  allowed?: Uint32Array;
  /** An allowed token whose bit is not set here is sampled only if the model all but insists on it. */
  preferred?: Uint32Array;
  /** The text that the sampled tokens will probably start with. It is only used for drafts. */
  expected?: string;
}

export interface GenerateOptions extends SamplingOptions, PromptOptions {
  /** The default is to go on until the reply ends or the context is full. */
  maxTokens?: number;
  /** Text that ends the reply, and is left out of it. */
  stop?: string | readonly string[];
  /** Text at which the reader may leave the loop and drop the last token. The default is `stop`. */
  mayStopAt?: GenerateOptions["stop"];
  /** Tokens that end the reply besides the model's own. */
  stopTokens?: readonly number[];
  /** Go on past the model's own end tokens. */
  ignoreEnd?: boolean;
  /** The start of this same reply, from a run that was cut off. It is given again, and computed like a prompt. */
  replay?: readonly number[];
  /** Whether to check several guessed tokens in one pass, which changes none. The default is as the model was opened. */
  speculate?: boolean;
  /** Asked before each token that is not settled yet, once the one before it has been read. */
  steer?(): Steer | undefined | Promise<Steer | undefined>;
}

/** The reply ended by itself or at a stop; it reached `maxTokens`; or the context is full. */
export type FinishReason = "stop" | "length" | "context";

export interface Token {
  id: number;
  /** Whole characters that cannot be part of a stop string, so it may be empty, or longer than the token. */
  text: string;
  /** Set on the last token. */
  finishReason?: FinishReason;
  /** If they were asked for, and the token was sampled. */
  logprobs?: Logprobs;
  /** The prompt's tokens that did not have to be computed. */
  reused: number;
  /** The model's totals when the token was picked. */
  statistics: Statistics;
}

type Planned = { info: ModelInfo; plan: MemoryPlan };

/** Frees the state of a session that was dropped without being closed. */
const forgotten = new FinalizationRegistry<{ client: Client; ref: SessionRef }>(({ client, ref }) => {
  client.call("closeSession", [ref]).catch(() => {});
});

export class SessionOf<Model extends Planned & { tokenizer: Tokenizer | undefined }> implements AsyncDisposable {
  private closed = false;
  /** Counts calls, so that a generation notices when another call has taken the session over. */
  private turn = 0;

  constructor(
    readonly model: Model,
    private readonly client: Client,
    private readonly ref: SessionRef,
    private readonly drafting: { isOn: boolean; model?: DraftModel },
  ) {
    forgotten.register(this, { client, ref });
  }

  /** The logits that follow `tokens`. */
  async eval(tokens: readonly number[], options: PromptOptions = {}): Promise<Float32Array> {
    this.start(tokens, 0, options.images);
    return this.client.call("evaluate", [this.ref, promptOf(tokens, options, this.ref.scope)], options);
  }

  /** The log-probability of each token after the first. Every position is computed afresh. */
  async score(tokens: readonly number[], options: CallOptions & ScoreFiles = {}): Promise<Scores> {
    this.start(tokens.slice(0, -1), 0);
    checkTokens(tokens, this.model.info.vocab);
    return this.client.call(
      "score",
      [
        this.ref,
        [...tokens],
        { save: options.save, against: options.against, top: checkInteger("top", options.top ?? 0, 0, MAX_LOGPROBS) },
      ],
      options,
    );
  }

  /** Continues `tokens`. The state holds no token after the one that is being read. */
  async *generate(tokens: readonly number[], options: GenerateOptions = {}): AsyncGenerator<Token, void, void> {
    const { model, client, ref } = this;
    const sampling = checkSampling(options, model.info.vocab);
    const limit = checkInteger(
      "the token limit",
      options.maxTokens ?? Number.MAX_SAFE_INTEGER,
      0,
      Number.MAX_SAFE_INTEGER,
    );
    checkTokens(options.replay ?? [], model.info.vocab);
    const turn = this.start(tokens, 1, options.images);
    const room = model.plan.maxContext - tokens.length;
    const ends = new Set([...(options.ignoreEnd ? [] : model.info.endTokens), ...(options.stopTokens ?? [])]);
    const stoppers = model.tokenizer?.idsContaining([options.mayStopAt ?? options.stop ?? []].flat()) ?? [];
    const ending = { tokens: new Set([...ends, ...stoppers]), length: tokens.length + Math.min(limit, room) };
    const reader = new ReplyReader(plainParser(model.tokenizer), [options.stop]);
    const cancelAhead = (): void => void (turn === this.turn && client.call("cancelAhead", [ref]).catch(() => {}));
    options.signal?.addEventListener("abort", cancelAhead);
    using _listening = { [Symbol.dispose]: () => options.signal?.removeEventListener("abort", cancelAhead) };

    /** Tokens to put in, and those that were put in since the last was sampled. */
    const [inserts, inserted]: number[][] = [[], []];
    const speculates = options.speculate ?? this.drafting.isOn;
    const text = this.drafting.model ? [...tokens] : [];
    let last: Sampled | undefined;
    for (let count = 1; count <= limit; count++) {
      if (turn !== this.turn) throw takenOver();
      const { insert = [], allowed, preferred, expected } = (inserts.length === 0 && (await options.steer?.())) || {};
      checkTokens(insert, model.info.vocab);
      inserts.push(...insert);
      const forced = inserts.shift() ?? options.replay?.[count - 1];
      if (!last)
        last = await client.call(
          "begin",
          [
            ref,
            promptOf(tokens, options, this.ref.scope),
            { sampling, ending, speculates },
            { token: forced, allowed, preferred },
          ],
          options,
        );
      else if (forced === undefined) {
        const pick = {
          allowed,
          preferred,
          forced:
            speculates && expected
              ? model.tokenizer?.encode(expected).filter((id) => id < model.info.vocab)
              : undefined,
          written:
            last.wanted > 0
              ? await this.drafting.model?.write(text, last.wanted, options.signal, ref.scope)
              : undefined,
        };
        if (turn !== this.turn) throw takenOver();
        last = await client.call("next", [ref, inserted.splice(0), pick], { signal: options.signal });
      } else {
        inserted.push(forced);
        last = { ...last, token: forced, logprobs: undefined };
      }
      const { token, logprobs, reused, statistics } = last;
      if (this.drafting.model) text.push(token);
      const ended = ends.has(token);
      const events = ended ? [] : reader.push(token);
      const isStopped = ended || reader.stopString !== undefined;
      const finishReason = isStopped ? "stop" : count === limit ? "length" : count === room ? "context" : undefined;
      if (finishReason) events.push(...reader.end());
      yield { id: token, text: events.map(({ text }) => text).join(""), finishReason, logprobs, reused, statistics };
      if (finishReason) return;
    }
  }

  /** Empties the session and frees its memory. A call on other tokens needs no reset. */
  async reset(): Promise<void> {
    this.checkOpen();
    this.turn++;
    await this.client.call("closeSession", [this.ref]);
  }

  /** Takes a snapshot now. One is taken anyway before the session moves on to other tokens, or is closed. */
  async keep(options: CallOptions = {}): Promise<void> {
    this.checkOpen();
    await this.client.call("keep", [this.ref], options);
  }

  /** Writes the session's state to a file, with anything else that JSON can hold. It replaces no other kind of file. */
  async save(path: string, attachment: Attachment = null, options: CallOptions = {}): Promise<void> {
    this.checkOpen();
    await saveFile(path, attachment, (place) => this.client.call("saveState", [this.ref, place], options));
  }

  /** Takes the state that `save` wrote, and gives its tokens. A file that does not fit is refused, and changes nothing. */
  async load(path: string, options: CallOptions = {}): Promise<number[]> {
    this.checkOpen();
    using file = new SavedFile(path);
    const tokens = await this.client.call("loadState", [this.ref, file.state], options);
    this.turn++;
    return tokens;
  }

  /** Frees the session's state, after taking a snapshot of it unless told not to. */
  async close({ keep = true }: { keep?: boolean } = {}): Promise<void> {
    this.closed = true;
    this.turn++;
    if (!this.client.closed) await this.client.call("closeSession", [this.ref, keep]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private checkOpen(): void {
    if (this.closed) throw new WasteError("argument", "the session is closed");
  }

  private start(tokens: readonly number[], room: number, images?: readonly Picture[]): number {
    this.checkOpen();
    checkPrompt(this.model, tokens, room, images);
    return ++this.turn;
  }
}

const takenOver = (): WasteError => new WasteError("cancelled", "another call took the session over in mid-reply");

/** The engine caches an image's embedding under its keys, so with a salt an image gets other keys, which are negative too. */
function promptOf(
  tokens: readonly number[],
  { marks = [], images = [], isOneOff }: PromptOptions,
  { cacheSalt }: CacheScope,
): Prompt {
  const shift =
    cacheSalt && images.length > 0 ? Number.parseInt(Bun.SHA256.hash(cacheSalt, "hex").slice(0, 12), 16) : 0;
  const salted = (token: number): number => (token < 0 ? token - shift : token);
  return {
    isOneOff,
    images: images.map((image) => ({ ...image, keys: image.keys.map(salted) })),
    tokens: tokens.map(salted),
    marks: marks.map((mark) => checkInteger("a mark", mark, 0, tokens.length)),
  };
}

/** Refuses a prompt that is empty, has a foreign id, or leaves fewer than `room` positions of the context. */
export function checkPrompt(
  { info, plan }: Planned,
  tokens: readonly number[],
  room: number,
  images: readonly Picture[] = [],
): void {
  if (tokens.length === 0) throw new WasteError("argument", "the prompt is empty");
  const keys = new Set(images.flatMap((image) => image.keys));
  checkTokens(keys.size > 0 ? tokens.filter((token) => !keys.has(token)) : tokens, info.vocab);
  if (tokens.length + room > plan.maxContext) {
    const problem = tokens.length > plan.maxContext ? "does not fit" : "leaves no room for a reply in";
    const what = `the prompt of ${tokens.length} tokens ${problem} the context of ${plan.maxContext}`;
    throw new Overflow(what, contextAdvice({ info, plan }), tokens.length, plan.maxContext - room);
  }
}

/** No real text has 24 characters in its average token. */
export const mostCharacters = (tokens: number): number => 24 * tokens + 2 ** 16;

/** Refuses a text that is far too long, before the time and memory are spent to encode it. */
export function checkTextLength(model: Planned, characters: number): void {
  const { maxContext } = model.plan;
  if (characters > mostCharacters(maxContext))
    throw new Overflow(
      `the prompt of ${characters} characters or more does not fit the context of ${maxContext}`,
      contextAdvice(model),
      Math.ceil(characters / 4),
      maxContext - 1,
    );
}
