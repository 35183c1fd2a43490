// Works through a batch's items, several at a time.

import { type ChatOptions, type Model, type Progress, WasteError } from "../index.ts";
import { httpErrorOf, invalid, openAiError } from "../server/errors.ts";
import { type Ask, type Exchange, newId, type Outcome } from "../server/protocols/protocol.ts";
import { PROTOCOLS } from "../server/protocols/routes.ts";
import { withSystemPrompt } from "../server/system-prompt.ts";
import { type Turn, type TurnSettings, turnFor } from "../server/turn.ts";
import { Reservation } from "../util/concurrency/semaphore.ts";
import { cancellation, pause } from "../util/progress.ts";
import { commonLength, range } from "../util/units.ts";
import type { Item, ItemMemory, ItemRequest, Items } from "./items.ts";
import type { Results } from "./results.ts";

export interface BatchOptions extends TurnSettings {
  /** What the user asked of every reply. An unfinished reply goes on only under the same flags. */
  flags: ChatOptions;
  /** For an item that has no system message. */
  system?: string;
  modelId: string;
  parallel: number;
  signal: AbortSignal;
  /** In items, with a guess for those that are running. */
  onProgress(progress: Progress): void;
  onFailure(item: Item, message: string): void;
}

interface Job {
  item: Item;
  exchange: Exchange;
  turn: Turn;
  /** Names the reply: the same key means the same model, prompt and settings. */
  key: string;
  written: number[];
  /** Holds input memory only for a large item. */
  reservation: Reservation;
}

/** A shorter prefix is not worth a snapshot. */
const LEAST_SHARED = 16;

const hasOpening = ({ input, options }: Ask): boolean =>
  "messages" in input && (input.messages[0]?.role === "system" || Boolean(options.tools?.length));

/** An item that asked for JSON and got only its start has failed. With a higher limit it may not. */
function brokenJsonError(
  { item, exchange }: Job,
  outcomes: Outcome[],
): { code: string; message: string; retry: true } | undefined {
  const isBroken = ({ finishReason, stopString }: Outcome, choice: number): boolean =>
    exchange.asks[choice].options.responseFormat !== undefined &&
    (finishReason === "length" || finishReason === "context" || stopString !== undefined);
  if (!outcomes.some(isBroken)) return undefined;
  return { code: "incomplete", message: `${item.where}: the reply was cut, so its JSON is not whole`, retry: true };
}

export class Batch {
  private readonly stop = new AbortController();
  private readonly running = new Set<Job>();
  private readonly finished = { replies: 0, tokens: 0 };

  constructor(
    private readonly model: Model,
    private readonly items: Items,
    private readonly results: Results,
    private readonly options: BatchOptions,
  ) {}

  /** A failure that is no item's own ends the work, and what is left stays to be done. */
  async run(): Promise<void> {
    const jobs = this.jobs();
    const work = async (): Promise<void> => {
      try {
        for (let next = await jobs.next(); !next.done; next = await jobs.next()) await this.answer(next.value);
      } catch (error) {
        this.stop.abort(error);
      }
    };
    this.report();
    await Promise.all(range(this.options.parallel).map(work));
    this.stop.signal.throwIfAborted();
    this.results.finish();
  }

  /** Each is prepared one ahead, so that a prefix which neighbours share is marked in the first of them. */
  private async *jobs(): AsyncGenerator<Job> {
    let previous: Job | undefined;
    for (let index = 0; index < this.items.count; index++) {
      if (this.items.ledger.isDone(index)) continue;
      const memory = this.items.memoryFor(index);
      // An item may have to wait for the memory of the one before it, which must therefore be running.
      if (previous && (previous.reservation.bytes > 0 || memory)) {
        yield previous;
        previous = undefined;
      }
      const job = await this.load(index, memory);
      if (!job) continue;
      const shared = previous ? commonLength(previous.turn.prompt.ids, job.turn.prompt.ids) : 0;
      for (const { turn } of previous && shared >= LEAST_SHARED ? [previous, job] : []) turn.prompt.marks.push(shared);
      if (previous) yield previous;
      previous = job;
    }
    if (previous) yield previous;
  }

  /** Undefined if the item has failed. */
  private async load(index: number, memory: ItemMemory | undefined): Promise<Job | undefined> {
    const signal = AbortSignal.any([this.options.signal, this.stop.signal]);
    // Even an item that fails at once must let a signal in.
    await pause();
    if (signal.aborted) throw cancellation();
    const { kept = 0, parsing = 0 } = memory ?? {};
    const reservation = new Reservation(this.model.inputMemory);
    await reservation.acquire(kept + parsing, "the item", signal);
    const item = this.items.item(index);
    try {
      const request = await item.take(this.model, reservation);
      reservation.release(parsing);
      return await this.prepare(item, request, reservation);
    } catch (error) {
      reservation[Symbol.dispose]();
      return this.fail(item, undefined, error);
    }
  }

  private async prepare(item: Item, { url, body }: ItemRequest, reservation: Reservation): Promise<Job> {
    const { model, options } = this;
    if (!Object.hasOwn(PROTOCOLS, url)) throw invalid(`its url is not one of ${Object.keys(PROTOCOLS).join(", ")}`);
    const exchange = PROTOCOLS[url](body, { model, id: options.modelId });
    const settings = JSON.stringify([model.files.realPath, item.id, item.digest, options.flags], (_, value) =>
      typeof value === "bigint" ? String(value) : value,
    );
    const key = Bun.SHA256.hash(settings, "hex").slice(0, 24);
    const written = this.results.tokensOf(key);
    // Tokens that are given again have no log-probabilities.
    const isUsable =
      exchange.asks.length === 1 &&
      exchange.asks[0].options.logprobs === undefined &&
      written.every((id) => Number.isInteger(id) && id >= 0 && id < model.info.vocab);
    if (!isUsable) written.length = 0;
    const turn = await turnFor(
      model,
      withSystemPrompt(exchange.asks, options.system),
      { ...options, reservation },
      {
        signal: AbortSignal.any([options.signal, this.stop.signal]),
        replay: [...written],
        skipFinalSnapshot: true,
      },
    );
    // Of a chat's marks, only that after its system prompt can be of use again.
    turn.prompt.marks.splice(turn.prompt.marks[0] >= LEAST_SHARED && hasOpening(exchange.asks[0]) ? 1 : 0);
    return { item, exchange, turn, key, written, reservation };
  }

  private async answer(job: Job): Promise<void> {
    const { item, exchange, turn, key, written } = job;
    const session = this.model.session();
    let count = 0;
    this.running.add(job);
    try {
      exchange.start(turn.prompt.ids.length);
      const outcomes = await turn.run(session, (event, choice) => {
        exchange.event(event, choice);
        if (event.type !== "token") return;
        written[count++] = event.token.id;
        this.results.saveTokens();
        this.report();
      });
      exchange.end(outcomes);
      const result = item.isOpenAi ? openAiResult(item, 200, exchange.whole(outcomes)) : plainResult(item, outcomes);
      const error = brokenJsonError(job, outcomes);
      this.results.add(item, key, error ? { ...result, error } : result);
      if (error) this.options.onFailure(item, error.message);
      Object.assign(this.finished, { replies: this.finished.replies + 1, tokens: this.finished.tokens + count });
    } catch (error) {
      this.fail(item, key, error);
    } finally {
      this.running.delete(job);
      await session.close({ keep: false });
      job.reservation[Symbol.dispose]();
    }
    this.report();
  }

  private fail(item: Item, key: string | undefined, error: unknown): undefined {
    let failure = httpErrorOf(error);
    // Preparing computes nothing, so an error before the item has a key is its own, and would stop every later run too.
    if (failure.status === 500 && key === undefined) failure = invalid(failure.message);
    if (failure.status >= 500) throw error;
    const isTransient =
      error instanceof WasteError && (error.details.isTransient || ["budget", "context", "io"].includes(error.code));
    const message = failure.message.startsWith(`${item.where} `)
      ? failure.message
      : `${item.where}: ${failure.message}`;
    const own = {
      error: { code: failure.details.code ?? "invalid_request", message, retry: isTransient || undefined },
    };
    this.results.add(
      item,
      key,
      item.isOpenAi
        ? { ...openAiResult(item, failure.status, openAiError(failure)), ...own }
        : { id: item.id, finish_reason: "error", ...own },
    );
    this.options.onFailure(item, message);
  }

  private report(): void {
    const { replies, tokens } = this.finished;
    const usual = replies > 0 ? tokens / replies : Math.min(1024, this.options.defaults.maxTokens ?? 1024);
    const underway = [...this.running].reduce((sum, { written }) => sum + Math.min(0.95, written.length / usual), 0);
    this.options.onProgress({ done: this.items.ledger.doneCount + underway, total: this.items.count });
  }
}

const openAiResult = ({ id }: Item, status: number, body: unknown) => ({
  id: newId("batch_req_"),
  custom_id: id,
  response: { status_code: status, request_id: newId("req_"), body },
  error: null,
});

const plainResult = ({ id }: Item, outcomes: Outcome[]) => ({
  id,
  ...plainChoice(outcomes[0]),
  choices: outcomes.length > 1 ? outcomes.map(plainChoice) : undefined,
});

const plainChoice = ({ text, reasoning, calls, finishReason, usage }: Outcome) => ({
  text,
  reasoning: reasoning || undefined,
  tool_calls: calls.length > 0 ? calls : undefined,
  finish_reason: finishReason,
  prompt_tokens: usage.promptTokens,
  reused_tokens: usage.reusedTokens,
  tokens: usage.tokens,
});
