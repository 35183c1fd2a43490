// Works through a batch's items, several at a time.

import { type ChatOptions, type Model, type Progress, WasteError } from "../index.ts";
import { BODY_COPIES, KEPT_COPIES, SMALL_BODY } from "../server/body.ts";
import { httpErrorOf, invalid, openAiError } from "../server/errors.ts";
import { type PreparedRequest, prepareRequest, type RequestSettings } from "../server/prepare.ts";
import { type ChoiceOutcome, isTruncated, newId, type ProtocolAdapter } from "../server/protocols/protocol.ts";
import { PROTOCOLS } from "../server/protocols/routes.ts";
import { Reservation } from "../util/concurrency/semaphore.ts";
import { cancellation, yieldToEventLoop } from "../util/progress.ts";
import { commonLength, range, sum } from "../util/units.ts";
import { type BatchItem, InputChanged, type ItemRequest } from "./items.ts";
import type { Results } from "./results.ts";

export interface BatchOptions extends RequestSettings {
  /** The options that the command line sets. An unfinished reply is resumed only if they are the same. */
  flags: ChatOptions;
  modelId: string;
  parallel: number;
  signal: AbortSignal;
  /** Counts items, with an estimated fraction for each one that is running. */
  onProgress(progress: Progress): void;
  onFailure(message: string): void;
}

/** An item that is ready to run. */
interface Job {
  item: BatchItem;
  adapter: ProtocolAdapter;
  prepared: PreparedRequest;
  /** A hash of the model, the item and the flags, under which the unfinished reply is saved. */
  key: string;
  /** The reply's tokens so far, which `Results` saves. */
  written: number[];
  /** Holds input memory only for a large item. */
  reservation: Reservation;
}

/** A shared prefix of fewer tokens than this is not worth a snapshot. */
const MIN_SHARED_TOKENS = 16;

const isLarge = ({ bytes }: BatchItem): boolean => bytes > SMALL_BODY;

/** Whether a later run, perhaps with another budget or context length, may not have this error. */
const isTransient = (error: unknown): boolean =>
  error instanceof WasteError && (error.details.isTransient || ["budget", "context", "io"].includes(error.code));

export class Batch {
  /** Aborted by a failure that ends the whole run. */
  private readonly failure = new AbortController();
  private readonly running = new Set<Job>();
  private readonly finished = { replies: 0, tokens: 0 };

  constructor(
    private readonly model: Model,
    private readonly items: readonly BatchItem[],
    private readonly results: Results,
    private readonly options: BatchOptions,
  ) {}

  /** Throws for a failure that is not an item's own. The items that are left then stay for the next run. */
  async run(): Promise<void> {
    const jobs = this.jobs();
    const work = async (): Promise<void> => {
      try {
        for (let next = await jobs.next(); !next.done; next = await jobs.next()) await this.answer(next.value);
      } catch (error) {
        this.failure.abort(error);
      }
    };
    this.report();
    await Promise.all(range(this.options.parallel).map(work));
    this.failure.signal.throwIfAborted();
  }

  /** Prepares one job ahead, so that two neighbours both get a cache breakpoint where their shared prefix ends. */
  private async *jobs(): AsyncGenerator<Job> {
    let previous: Job | undefined;
    for (const item of this.items) {
      if (this.results.done.has(item)) continue;
      // An item may have to wait for the memory of the one before it, which must therefore be running.
      if (previous && (isLarge(previous.item) || isLarge(item))) {
        yield previous;
        previous = undefined;
      }
      const job = await this.load(item);
      if (!job) continue;
      if (previous) {
        const prompts = [previous.prepared.prompt, job.prepared.prompt];
        const shared = commonLength(prompts[0].ids, prompts[1].ids);
        if (shared >= MIN_SHARED_TOKENS) for (const prompt of prompts) prompt.cacheBreakpoints.push(shared);
        yield previous;
      }
      previous = job;
    }
    if (previous) yield previous;
  }

  /** Returns undefined if the item has failed. */
  private async load(item: BatchItem): Promise<Job | undefined> {
    const signal = AbortSignal.any([this.options.signal, this.failure.signal]);
    // A run of items that fail at once must not keep Ctrl-C from being handled.
    await yieldToEventLoop();
    if (signal.aborted) throw cancellation();
    const reservation = new Reservation(this.model.inputMemory);
    try {
      if (isLarge(item)) await reservation.acquire(item.parseBytes, "reading it", signal);
      const request = await item.read(this.model, reservation);
      if (isLarge(item)) reservation.release((BODY_COPIES - KEPT_COPIES) * item.bytes);
      return await this.prepare(item, request, reservation, signal);
    } catch (error) {
      reservation[Symbol.dispose]();
      if (error instanceof InputChanged) throw error;
      return this.fail(item, undefined, error);
    }
  }

  private async prepare(
    item: BatchItem,
    { url, body }: ItemRequest,
    reservation: Reservation,
    signal: AbortSignal,
  ): Promise<Job> {
    const { model, options } = this;
    if (!Object.hasOwn(PROTOCOLS, url)) throw invalid(`its url is not one of ${Object.keys(PROTOCOLS).join(", ")}`);
    const adapter = PROTOCOLS[url](body, { model, id: options.modelId });
    const { inputs, choices = 1, options: requested } = adapter.request;
    const settings = JSON.stringify([model.files.realPath, item.id, item.digest, options.flags], (_, value) =>
      typeof value === "bigint" ? String(value) : value,
    );
    const key = Bun.SHA256.hash(settings, "hex").slice(0, 24);
    const written = this.results.tokensOf(key);
    // Only one reply is saved for an item, and tokens that are replayed have no log-probabilities.
    const canResume =
      inputs.length * choices === 1 &&
      requested.logprobs === undefined &&
      written.every((id) => Number.isInteger(id) && id >= 0 && id < model.info.vocab);
    if (!canResume) written.length = 0;
    const overrides = { signal, replay: [...written], skipFinalSnapshot: true };
    const prepared = await prepareRequest(model, adapter.request, options, reservation, overrides);
    // Other items can reuse only the cache breakpoint after a chat's system prompt and tools, so the rest are dropped.
    const hasPreamble =
      "messages" in inputs[0] &&
      (options.system !== undefined || inputs[0].messages[0]?.role === "system" || Boolean(requested.tools?.length));
    prepared.prompt.cacheBreakpoints.splice(
      hasPreamble && prepared.prompt.cacheBreakpoints[0] >= MIN_SHARED_TOKENS ? 1 : 0,
    );
    return { item, adapter, prepared, key, written, reservation };
  }

  private async answer(job: Job): Promise<void> {
    const { item, adapter, prepared, key, written } = job;
    const session = this.model.session();
    let count = 0;
    this.running.add(job);
    try {
      const outcomes = await prepared.run(session, (event, choice) => {
        adapter.event(event, choice);
        if (event.type !== "token") return;
        written[count++] = event.token.id;
        this.results.saveTokens();
        this.report();
      });
      adapter.end(outcomes);
      const result = item.isOpenAi ? openAiResult(item, 200, adapter.whole(outcomes)) : plainResult(item, outcomes);
      const isCut = outcomes.some((outcome) => isTruncated(outcome) || outcome.stopString !== undefined);
      if (isCut && adapter.request.options.responseFormat) {
        const message = `${item.where}: the reply was cut, so its JSON is not whole`;
        this.results.add(item, key, { ...result, error: { code: "incomplete", message, retry: true } });
        this.options.onFailure(message);
      } else this.results.add(item, key, result);
      this.finished.replies++;
      this.finished.tokens += count;
    } catch (error) {
      this.fail(item, key, error);
    } finally {
      this.running.delete(job);
      await session.close({ keep: false });
      job.reservation[Symbol.dispose]();
    }
    this.report();
  }

  /** Writes the error as the item's result, or throws it again if it is not the item's fault. */
  private fail(item: BatchItem, key: string | undefined, cause: unknown): undefined {
    let failure = httpErrorOf(cause);
    // An item has no key while it is prepared. That computes nothing, so the error would stop every later run too.
    if (failure.status === 500 && key === undefined) failure = invalid(failure.message);
    if (failure.status >= 500) throw cause;
    const message = failure.message.startsWith(`${item.where} `)
      ? failure.message
      : `${item.where}: ${failure.message}`;
    const error = { code: failure.details.code ?? "invalid_request", message, retry: isTransient(cause) || undefined };
    const result = item.isOpenAi
      ? openAiResult(item, failure.status, openAiError(failure))
      : { id: item.id, finish_reason: "error" };
    this.results.add(item, key, { ...result, error });
    this.options.onFailure(message);
  }

  private report(): void {
    const { replies, tokens } = this.finished;
    const usualLength = replies > 0 ? tokens / replies : Math.min(1024, this.options.defaults.maxTokens ?? 1024);
    const underway = sum([...this.running].map(({ written }) => Math.min(0.95, written.length / usualLength)));
    this.options.onProgress({ done: this.results.done.size + underway, total: this.items.length });
  }
}

const openAiResult = ({ id }: BatchItem, status: number, body: unknown) => ({
  id: newId("batch_req_"),
  custom_id: id,
  response: { status_code: status, request_id: newId("req_"), body },
  error: null,
});

const plainResult = ({ id }: BatchItem, outcomes: ChoiceOutcome[]) => ({
  id,
  ...plainChoice(outcomes[0]),
  choices: outcomes.length > 1 ? outcomes.map(plainChoice) : undefined,
});

const plainChoice = ({ text, reasoning, calls, finishReason, usage }: ChoiceOutcome) => ({
  text,
  reasoning: reasoning || undefined,
  tool_calls: calls.length > 0 ? calls : undefined,
  finish_reason: finishReason,
  prompt_tokens: usage.promptTokens,
  reused_tokens: usage.reusedTokens,
  tokens: usage.tokens,
});
