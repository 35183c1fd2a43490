// Calls to the grammars' thread, which starts on first use, and again after it has failed.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { awakeTimer } from "../../util/concurrency/awake-timer.ts";
import { Semaphore } from "../../util/concurrency/semaphore.ts";
import { reasonOf, WasteError } from "../../util/errors.ts";
import { range } from "../../util/units.ts";
import { Thread } from "../../util/workers.ts";
import type { Shape } from "../schemas/schema.ts";
import { CONTROL_BYTE, controlBytes } from "./automaton.ts";
import type { Style } from "./grammar.ts";
import type { GrammarApi, NextTokens } from "./grammar-worker.ts";
import { Masks } from "./masks.ts";
import { packTokens } from "./vocabulary.ts";

export interface Matcher extends Disposable {
  accept(token: number): void;
  next(): Promise<NextTokens>;
}

const TIME_LIMIT_SECONDS = 20;

const closed = (): WasteError => new WasteError("cancelled", "the model was closed");
const tooSlow = (): WasteError =>
  new WasteError("argument", `a schema takes over ${TIME_LIMIT_SECONDS} s for one token: simplify its patterns`, {
    isTransient: true,
  });

export class Grammars implements Disposable {
  readonly masks: Masks;
  private thread: Thread<GrammarApi> | undefined;
  /** Matchers use the thread one at a time, so that a failure or a timeout belongs to the one that caused it. */
  private readonly turns = new Semaphore(1);
  private matchers = 0;
  private isClosed = false;

  constructor(tokenizer: Tokenizer, vocab: number) {
    this.masks = new Masks(tokenizer, vocab);
  }

  matcher(shape: Shape, style: Style = "json"): Matcher {
    const id = ++this.matchers;
    const tokens: number[] = [];
    /** The thread that has this matcher's state, and how many of the tokens it has seen. */
    let owner: Thread<GrammarApi> | undefined;
    let sent = 0;
    const advance = async (thread: Thread<GrammarApi>): Promise<NextTokens> => {
      if (thread !== owner) {
        [owner, sent] = [thread, 0];
        await thread.call("open", [id, shape, style]);
      }
      const unsent = tokens.slice(sent);
      sent = tokens.length;
      return thread.call("advance", [id, unsent]);
    };
    return {
      accept: (token) => tokens.push(token),
      next: () => this.enqueue(advance),
      [Symbol.dispose]: () => void this.turns.run(() => void owner?.call("close", [id]).catch(() => {})),
    };
  }

  [Symbol.dispose](): void {
    this.isClosed = true;
    this.thread?.terminate(closed());
  }

  private enqueue<T>(work: (thread: Thread<GrammarApi>) => Promise<T>): Promise<T> {
    return this.turns.run(async () => {
      try {
        const thread = await this.start();
        using _limit = awakeTimer(1000 * TIME_LIMIT_SECONDS, () => thread.terminate(tooSlow()));
        return await work(thread);
      } catch (error) {
        this.thread?.terminate();
        throw error instanceof WasteError ? error : new Error(`a schema could not be followed: ${reasonOf(error)}`);
      }
    });
  }

  private async start(): Promise<Thread<GrammarApi>> {
    if (this.isClosed) throw closed();
    if (this.thread && !this.thread.failure) return this.thread;
    const { tokenizer, vocab } = this.masks;
    this.thread = new Thread("grammar");
    const tokens = range(vocab).map((id) => {
      const bytes = tokenizer.bytesOf(id);
      return tokenizer.isControl(id) ? controlBytes(bytes) : bytes.includes(CONTROL_BYTE) ? new Uint8Array() : bytes;
    });
    await this.thread.call("load", [packTokens(tokens)]);
    return this.thread;
  }
}
