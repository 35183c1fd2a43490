// Calls to the grammars' thread, which starts on first use, and again after it has failed.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { awakeTimer } from "../../util/concurrency/awake-timer.ts";
import { WasteError } from "../../util/errors.ts";
import { range } from "../../util/units.ts";
import { startWorker, type Thread } from "../../util/workers.ts";
import type { Shape } from "../schemas/schema.ts";
import { CONTROL_BYTE, controlBytes } from "./automaton.ts";
import type { Style } from "./grammar.ts";
import { type Mask, Masks } from "./masks.ts";
import { type PackedTokens, packTokens } from "./vocabulary.ts";

export type GrammarRequest =
  | { vocabulary: PackedTokens }
  | { forget: number }
  | { matcher: number; shape: Shape | undefined; style: Style; tokens: number[] };
export type GrammarReply = { failure?: string; mask?: Mask; preferred?: Mask; isComplete?: boolean; expected?: string };

export interface Matcher extends Disposable {
  accept(token: number): void;
  /**
   * The tokens that may come next, those of them that the plain grammar has too, whether the value may end here, and the
   * text that will probably come next.
   */
  next(): Promise<{ mask: Mask; preferred?: Mask; isComplete: boolean; expected?: string }>;
}

const TIME_LIMIT_SECONDS = 20;

const closed = (): WasteError => new WasteError("cancelled", "the model was closed");

export class Grammars implements Disposable {
  readonly masks: Masks;
  private thread: Thread | undefined;
  /** One request at a time, so that a failure is known to be its own. */
  private queue: Promise<unknown> = Promise.resolve();
  private matchers = 0;
  private isClosed = false;
  /** Ends the wait for a reply, whose timer would keep the process alive. */
  private abandon: (() => void) | undefined;
  private onDeath: (() => void) | undefined;

  constructor(tokenizer: Tokenizer, vocab: number) {
    this.masks = new Masks(tokenizer, vocab);
  }

  matcher(shape: Shape, style: Style = "json"): Matcher {
    const [id, tokens] = [++this.matchers, [] as number[]];
    let [known, sent]: [Thread | undefined, number] = [undefined, 0];
    return {
      accept: (token) => tokens.push(token),
      next: () =>
        this.inTurn(async () => {
          const thread = await this.start();
          const request = {
            matcher: id,
            shape: thread === known ? undefined : shape,
            tokens: tokens.slice(thread === known ? sent : 0),
            style,
          };
          [known, sent] = [thread, tokens.length];
          const { mask, preferred, isComplete = false, expected } = await this.ask(thread, request);
          return { mask: mask as Mask, preferred, isComplete, expected };
        }),
      [Symbol.dispose]: () =>
        void this.inTurn(async () => known && known === this.thread && this.ask(known, { forget: id })).catch(() => {}),
    };
  }

  [Symbol.dispose](): void {
    this.isClosed = true;
    this.abandon?.();
    this.stop();
  }

  private stop(): void {
    this.thread?.terminate();
    this.thread = undefined;
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.queue.then(work);
    this.queue = result.catch(() => {});
    return result;
  }

  private async start(): Promise<Thread> {
    if (this.isClosed) throw closed();
    if (this.thread) return this.thread;
    const { tokenizer, vocab } = this.masks;
    const thread = startWorker("grammar", () => {
      if (this.thread !== thread) return;
      this.thread = undefined;
      this.onDeath?.();
    });
    this.thread = thread;
    const tokens = range(vocab).map((id) => {
      const bytes = tokenizer.bytesOf(id);
      return tokenizer.isControl(id) ? controlBytes(bytes) : bytes.includes(CONTROL_BYTE) ? new Uint8Array() : bytes;
    });
    await this.ask(thread, { vocabulary: packTokens(tokens) });
    return thread;
  }

  private async ask(thread: Thread, request: GrammarRequest): Promise<GrammarReply> {
    const { promise, resolve, reject } = Promise.withResolvers<GrammarReply | "late">();
    this.abandon = () => reject(closed());
    using _limit = awakeTimer(1000 * TIME_LIMIT_SECONDS, () => resolve("late"));
    thread.onmessage = ({ data }) => resolve(data);
    this.onDeath = () => resolve({ failure: "its thread has died" });
    thread.postMessage(request);
    thread.unref();
    const reply = await promise;
    if (reply !== "late" && !reply.failure) return reply;
    this.stop();
    if (reply !== "late") throw new Error(`a schema could not be followed: ${reply.failure}`);
    throw new WasteError(
      "argument",
      `a schema takes over ${TIME_LIMIT_SECONDS} s for one token: simplify its patterns`,
    );
  }
}
