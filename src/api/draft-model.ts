// A small model that writes draft tokens for a large one. If their tokenizers differ, tokens are translated through text.

import type { CallerDrafts } from "../engine/speculation/drafter.ts";
import type { CacheScope } from "../engine/state/sequence.ts";
import type { Tokenizer } from "../tokenizer/tokenizer.ts";
import type { Notify } from "../util/errors.ts";
import { commonLength, range } from "../util/units.ts";

/** The part of the small model's session that is used here. */
export interface DraftSession {
  generate(
    tokens: readonly number[],
    options: { maxTokens: number; signal?: AbortSignal },
  ): AsyncIterable<{ id: number }>;
  reset(): Promise<void>;
}

export interface Side {
  vocab: number;
  tokenizer: Tokenizer | undefined;
}

/** The last tokens of a text may still merge with those to come, so at least this many are translated again each time. */
const UNSETTLED_TOKENS = 16;

/** Whether two models have the same vocabulary. A model without a tokenizer is assumed to have the other's. */
export function shareTokens({ tokenizer: a }: Side, { tokenizer: b }: Side): boolean {
  if (!a || !b) return true;
  return a.size === b.size && range(a.size).every((id) => Buffer.compare(a.bytesOf(id), b.bytesOf(id)) === 0);
}

/** The same text in another tokenizer's tokens. A control token that the other lacks is left out, and no text becomes one. */
export function translate(tokens: readonly number[], from: Tokenizer, to: Tokenizer): number[] {
  const runs: number[][] = [[]];
  for (const token of tokens) {
    if (from.isControl(token)) runs.push([token], []);
    else if (token >= 0 && token < from.size) runs[runs.length - 1].push(token);
  }
  return runs.flatMap((run, i) => (i % 2 ? (to.controlId(from.decode(run)) ?? []) : to.encode(from.decode(run))));
}

export class DraftModel {
  /** The prefix whose translation is final, in the large model's tokens (`theirs`) and the small one's (`ours`). */
  private settled = { theirs: [] as number[], ours: [] as number[] };
  private readonly hasSameTokens: boolean;
  /** The text of the last draft, and the salt of its caller. */
  private last: { text: readonly number[]; cacheSalt?: string } = { text: [] };
  private isBusy = false;
  private isRetired = false;

  /** `context` is the most positions that the session takes. */
  constructor(
    private readonly session: DraftSession,
    private readonly context: number,
    private readonly small: Side,
    private readonly large: Side,
    private readonly notify: Notify,
  ) {
    this.hasSameTokens = shareTokens(small, large);
  }

  /** Drafts about `count` of the large model's tokens. Undefined while it is busy with another reply, and after a failure. */
  async write(
    text: readonly number[],
    count: number,
    signal?: AbortSignal,
    scope: CacheScope = {},
  ): Promise<CallerDrafts["modelDraft"]> {
    if (this.isBusy || this.isRetired) return undefined;
    const started = performance.now();
    this.isBusy = true;
    try {
      if (scope.alignsPrefixReuse) await this.forgetOthers(text, scope);
      const prompt = this.window(
        this.toSmallTokens(text).filter((id) => id >= 0 && id < this.small.vocab),
        count,
      );
      const reply = prompt.length > 0 ? this.session.generate(prompt, { maxTokens: count, signal }) : [];
      const ids = await Array.fromAsync(reply, ({ id }) => id);
      const tokens = this.hasSameTokens
        ? ids
        : translate(ids, this.small.tokenizer as Tokenizer, this.large.tokenizer as Tokenizer);
      const foreign = tokens.findIndex((id) => id >= this.large.vocab);
      return { tokens: foreign < 0 ? tokens : tokens.slice(0, foreign), milliseconds: performance.now() - started };
    } catch (error) {
      if (signal?.aborted) throw error;
      if (!this.isRetired) this.notify(`replies go on without the draft model: ${(error as Error).message}`);
      this.retire();
      return undefined;
    } finally {
      this.isBusy = false;
    }
  }

  /** Stops drafting for good. A draft in progress may then fail without a notice. */
  retire(): void {
    this.isRetired = true;
  }

  /** Resets the session between callers, since the time of a prefill would tell one how much of its text another has sent. */
  private async forgetOthers(text: readonly number[], { cacheSalt }: CacheScope): Promise<void> {
    const { last } = this;
    this.last = { text: [...text], cacheSalt };
    if (last.cacheSalt !== cacheSalt || commonLength(last.text, text) < last.text.length) await this.session.reset();
  }

  private toSmallTokens(text: readonly number[]): readonly number[] {
    if (this.hasSameTokens) return text;
    const [from, to] = [this.large.tokenizer, this.small.tokenizer] as Tokenizer[];
    if (this.settled.theirs.some((token, i) => token !== text[i])) this.settled = { theirs: [], ours: [] };
    const { theirs, ours } = this.settled;
    // Tokenizers cut before a word that follows a space.
    const startsWord = (id: number): boolean => id >= 0 && from.bytesOf(id)[0] === 32 && from.bytesOf(id)[1] > 32;
    let cut = text.length - UNSETTLED_TOKENS;
    while (cut > theirs.length && !startsWord(text[cut])) cut--;
    if (cut > theirs.length)
      this.settled = {
        theirs: text.slice(0, cut),
        ours: ours.concat(translate(text.slice(theirs.length, cut), from, to)),
      };
    return this.settled.ours.concat(translate(text.slice(this.settled.theirs.length), from, to));
  }

  /** The end of a text that is too long. The window moves by half the context at a time, since each move costs a prefill. */
  private window(ids: number[], room: number): number[] {
    const step = Math.ceil(this.context / 2);
    return ids.slice(step * Math.max(0, Math.ceil((ids.length + room - this.context) / step)));
  }
}
