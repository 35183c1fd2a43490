// Writes a reply together with the model: some tokens are put in, and the rest are sampled from those that are allowed.

import type { Steer } from "../../api/session.ts";
import { WasteError } from "../../util/errors.ts";
import { range } from "../../util/units.ts";
import { begunIn, type PlainOpening } from "../calls/syntax.ts";
import type { Shape } from "../schemas/schema.ts";
import { encodeSegments, joinTexts, type Segment } from "../segments.ts";
import type { Style } from "./grammar.ts";
import type { Grammars } from "./grammars.ts";
import { afterBytes, hasToken, type Masks, withoutTokens, withTokens } from "./masks.ts";

/** It yields how to go on, and gets the last token that this gave. */
export type Writing<Result = void> = AsyncGenerator<Steer, Result, number>;

/** What a reply must be, after any thinking. */
export interface Constraints {
  calls: "required" | "optional" | "none";
  tools: { name: string; schema: Shape }[];
  parallel: boolean;
  earlierCalls: number;
  /** The reply goes on from text that the prompt ends with. */
  isContinued: boolean;
  /** Of the text. */
  answer: Shape | undefined;
  /** The tokens that end a reply, the usual one first. */
  ends: number[];
}

export interface Thinking {
  /** The prompt has opened the thinking. */
  isOpen: boolean;
  /** The model may open it itself. */
  may: boolean;
  /** In tokens. */
  limit: number;
}

/** Writes one constrained reply in a chat format. */
export type Script = (writer: Writer, constraints: Constraints, thinking: Thinking) => Writing;

export class Writer {
  private readonly masks: Masks;

  constructor(private readonly grammars: Grammars) {
    this.masks = grammars.masks;
  }

  /** `joined` is for formats in which neighbouring texts are encoded as one. */
  encode(segments: Segment[], joined: boolean = false): number[] {
    return encodeSegments(joined ? joinTexts(segments) : segments, this.masks.tokenizer).ids;
  }

  /** Inserts tokens without sampling. */
  async *put(ids: readonly number[]): Writing {
    if (ids.length > 0) yield { insert: ids };
  }

  /** Takes a script's step and returns its last token, unless the model prefers one of `others`, which returns undefined. */
  async *stepUnless({ insert = [], allowed = this.masks.none }: Steer, others: number[]): Writing<number | undefined> {
    const own = withTokens(allowed, insert.slice(0, 1));
    const token = yield { allowed: withTokens(own, others) };
    if (!hasToken(own, token)) return undefined;
    return insert.length > 1 ? yield { insert: insert.slice(1) } : token;
  }

  /** Lets the model pick one of these runs of tokens, none of which starts another. Gives its index. */
  async *choose(options: number[][]): Writing<number> {
    let open = [...options.keys()];
    for (let at = 0; ; at++) {
      if (open.length === 1) {
        yield* this.put(options[open[0]].slice(at));
        return open[0];
      }
      const next = [...new Set(open.map((index) => options[index][at]))];
      if (next.includes(undefined as never)) return open.find((index) => options[index].length === at) as number;
      const token = yield next.length === 1 ? { insert: next } : { allowed: withTokens(this.masks.none, next) };
      open = open.filter((index) => options[index][at] === token);
    }
  }

  /** Any text, up to one of these control tokens, which it gives. After `most` tokens it puts in the first of them. */
  async *text(until: readonly number[], most: number = Number.POSITIVE_INFINITY): Writing<number> {
    const { masks } = this;
    for (let [state, count] = [0, 0]; ; count++) {
      const allowed = withTokens(masks.of(state), state === 0 ? until : []);
      const token = yield count >= most && state === 0 ? { insert: until.slice(0, 1) } : { allowed };
      if (until.includes(token)) return token;
      state = afterBytes(state, masks.tokenizer.bytesOf(token));
    }
  }

  /**
   * The same, but it also ends where the text spells an opening. A token may go past that only as `mayFollow` allows, and
   * then what it has beyond is given in the place of a token.
   */
  async *textOrOpening(
    until: readonly number[],
    opening: PlainOpening,
    isAtStart: boolean,
    mayFollow: (text: string) => boolean,
  ): Writing<number | string> {
    const { masks } = this;
    const spelling = opening.after + opening.text;
    for (let [state, begun] = [0, isAtStart ? opening.after : ""]; ; ) {
      const completing = masks.completing(spelling, begun);
      const barred = [...completing].flatMap(([id, beyond]) => (mayFollow(beyond) ? [] : id));
      const token = yield { allowed: withTokens(withoutTokens(masks.of(state), barred), state === 0 ? until : []) };
      if (until.includes(token) || completing.has(token)) return completing.get(token) ?? token;
      state = afterBytes(state, masks.tokenizer.bytesOf(token));
      begun = begunIn(begun + Buffer.from(masks.tokenizer.bytesOf(token)).toString(), spelling);
    }
  }

  /** The tokens that `value` can start with. */
  async firstsOf(schema: Shape, then: number[], style: Style | undefined): Promise<number[]> {
    using matcher = this.grammars.matcher(schema, style);
    const { mask, isComplete } = await matcher.next();
    const firsts = range(32 * mask.length).filter((id) => hasToken(mask, id));
    return [...firsts, ...(isComplete ? then.slice(0, 1) : [])];
  }

  /**
   * Text that fits a schema, and after it `then`, whose first token the text must not be able to go on with. Gives false
   * if the model picks `instead` as the first token. `begun` is the first token, if that is written already.
   */
  async *value(
    schema: Shape,
    then: number[],
    { style, instead, begun }: { style?: Style; instead?: number; begun?: number } = {},
  ): Writing<boolean> {
    using matcher = this.grammars.matcher(schema, style);
    for (let isFirst = true; ; isFirst = false) {
      const { mask, preferred, isComplete, expected } = await matcher.next();
      const others = [...(isComplete ? then.slice(0, 1) : []), ...(isFirst && instead !== undefined ? [instead] : [])];
      const known = isFirst ? begun : undefined;
      if (known === undefined && mask.every((word) => word === 0)) {
        if (!isComplete)
          throw new WasteError("unsupported", "the schema asks for text that this model has no tokens for");
        yield* this.put(then);
        return true;
      }
      const steer = {
        allowed: withTokens(mask, others),
        preferred: preferred && withTokens(preferred, others),
        expected,
      };
      const token = known ?? (yield steer);
      if (isFirst && token === instead) return false;
      if (isComplete && token === then[0]) {
        yield* this.put(then.slice(1));
        return true;
      }
      matcher.accept(token);
    }
  }
}
