// One sequence. Every call takes the whole sequence of tokens that it wants, and only what is new is computed.

import { WasteError } from "../errors.ts";
import { TextStream } from "../tokenizer/text-stream.ts";
import type { CallOptions, Client } from "./client.ts";
import type { Statistics } from "./engine.ts";
import type { Model } from "./model.ts";
import { checkInteger, checkTokens } from "./options.ts";
import { checkSampling, type SamplingOptions } from "./sampler.ts";
import type { ScoreFiles, Scores } from "./scoring.ts";

export interface GenerateOptions extends SamplingOptions, CallOptions {
  /** The default is to go on until the reply ends or the context is full. */
  maxTokens?: number;
  /** Text that ends the reply, and is left out of it. */
  stop?: string | readonly string[];
  /** Tokens that end the reply besides the model's own. */
  stopTokens?: readonly number[];
  /** Go on past the model's own end tokens. */
  ignoreEnd?: boolean;
}

/** The reply ended by itself or at a stop; it reached `maxTokens`; or the context is full. */
export type FinishReason = "stop" | "length" | "context";

export interface Token {
  id: number;
  /** Whole characters that cannot be part of a stop string, so it may be empty, or longer than the token. */
  text: string;
  /** Set on the last token. */
  finishReason?: FinishReason;
  /** The model's totals when the token was picked. */
  statistics: Statistics;
}

/** Frees the state of a session that was dropped without being closed. */
const forgotten = new FinalizationRegistry<{ client: Client; id: number }>(({ client, id }) => {
  client.call("closeSession", [id]).catch(() => {});
});

export class Session implements AsyncDisposable {
  private closed = false;
  /** Counts calls, so that a generation notices when another call has taken the session over. */
  private turn = 0;

  constructor(
    private readonly model: Model,
    private readonly client: Client,
    private readonly id: number,
  ) {
    forgotten.register(this, { client, id });
  }

  /** The logits that follow `tokens`. */
  async eval(tokens: readonly number[], options: CallOptions = {}): Promise<Float32Array> {
    this.start(tokens, 0);
    return this.client.call("evaluate", [this.id, [...tokens]], options);
  }

  /** The log-probability of each token after the first. Every position is computed afresh. */
  async score(tokens: readonly number[], options: CallOptions & ScoreFiles = {}): Promise<Scores> {
    this.start(tokens.slice(0, -1), 0);
    checkTokens(tokens, this.model.info.vocab);
    return this.client.call("score", [this.id, [...tokens], { save: options.save, against: options.against }], options);
  }

  /** Continues `tokens`. Nothing is computed ahead of the reader, so leaving the loop wastes no work. */
  async *generate(tokens: readonly number[], options: GenerateOptions = {}): AsyncGenerator<Token, void, void> {
    const { model, client, id } = this;
    const sampling = checkSampling(options);
    const limit = checkInteger(
      "the token limit",
      options.maxTokens ?? Number.MAX_SAFE_INTEGER,
      0,
      Number.MAX_SAFE_INTEGER,
    );
    const turn = this.start(tokens, 1);
    const room = model.plan.context - tokens.length;
    const ends = new Set([...(options.ignoreEnd ? [] : model.info.endTokens), ...(options.stopTokens ?? [])]);
    const stream = new TextStream([options.stop ?? []].flat());

    for (let count = 1; count <= limit; count++) {
      if (turn !== this.turn) throw new WasteError("cancelled", "another call took the session over in mid-reply");
      const { token, statistics } = await (count === 1
        ? client.call("begin", [id, [...tokens], sampling], options)
        : client.call("next", [id], { signal: options.signal }));
      const ended = ends.has(token);
      let text = ended || !model.tokenizer ? "" : stream.push(model.tokenizer.bytesOf(token));
      const finishReason =
        ended || stream.stopped ? "stop" : count === limit ? "length" : count === room ? "context" : undefined;
      if (finishReason) text += stream.flush();
      yield { id: token, text, finishReason, statistics };
      if (finishReason) return;
    }
  }

  /** Frees the session's state. */
  async close(): Promise<void> {
    this.closed = true;
    this.turn++;
    if (!this.client.closed) await this.client.call("closeSession", [this.id]);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private start(tokens: readonly number[], room: number): number {
    if (this.closed) throw new WasteError("argument", "the session is closed");
    checkPrompt(this.model, tokens, room);
    return ++this.turn;
  }
}

/** Refuses a prompt that is empty, has a foreign id, or leaves fewer than `room` positions of the context. */
export function checkPrompt(
  { info, plan }: Pick<Model, "info" | "plan">,
  tokens: readonly number[],
  room: number,
): void {
  if (tokens.length === 0) throw new WasteError("argument", "the prompt is empty");
  checkTokens(tokens, info.vocab);
  if (tokens.length + room > plan.context) {
    const problem = tokens.length > plan.context ? "does not fit" : "leaves no room for a reply in";
    throw new WasteError(
      "context",
      `the prompt of ${tokens.length} tokens ${problem} the context of ${plan.context}: raise --ctx`,
    );
  }
}
