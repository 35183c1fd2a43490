// The steps of constrained decoding. A chat format's script is a generator made of these steps, each of which inserts tokens
// or lets the model sample under a mask.

import type { TokenConstraint } from "../../api/session.ts";
import { WasteError } from "../../util/errors.ts";
import { range } from "../../util/units.ts";
import { type PlainOpening, partialMatch } from "../calls/syntax.ts";
import type { Shape } from "../schemas/schema.ts";
import { encodeSegments, joinTexts, type PromptSegment } from "../segments.ts";
import type { Style } from "./grammar.ts";
import type { Grammars } from "./grammars.ts";
import { afterBytes, hasToken, type Masks, withoutTokens, withTokens } from "./masks.ts";

/** Yields each step, and is resumed with the last token that the step produced. */
export type Writing<Result = void> = AsyncGenerator<TokenConstraint, Result, number>;

/** What a reply must be, after any thinking. */
export interface Constraints {
  calls: "required" | "optional" | "none";
  tools: { name: string; schema: Shape }[];
  parallel: boolean;
  earlierCalls: number;
  /** The reply goes on from text that the prompt ends with. */
  isContinued: boolean;
  /** The schema of the reply's text. */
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
export type Script = (writer: ScriptWriter, constraints: Constraints, thinking: Thinking) => Writing;

export class ScriptWriter {
  private readonly masks: Masks;

  constructor(private readonly grammars: Grammars) {
    this.masks = grammars.masks;
  }

  /** `joined` is for formats in which neighbouring texts are encoded as one. */
  encode(segments: PromptSegment[], joined: boolean = false): number[] {
    return encodeSegments(joined ? joinTexts(segments) : segments, this.masks.tokenizer).ids;
  }

  /** Inserts tokens without sampling. */
  async *put(ids: readonly number[]): Writing {
    if (ids.length > 0) yield { insert: ids };
  }

  /** Takes a script's step and returns its last token, unless the model prefers one of `others`, which returns undefined. */
  async *stepUnless(
    { insert = [], allowed = this.masks.none }: TokenConstraint,
    others: number[],
  ): Writing<number | undefined> {
    const own = withTokens(allowed, insert.slice(0, 1));
    const token = yield { allowed: withTokens(own, others) };
    if (!hasToken(own, token)) return undefined;
    return insert.length > 1 ? yield { insert: insert.slice(1) } : token;
  }

  /** Lets the model pick one of these token sequences, and returns its index. */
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

  /** Free text up to one of the control tokens `until`, which is returned. After `most` tokens, the first is inserted. */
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
   * Like `text`, but also ends where the text spells a call's plain opening. The last token may reach past the opening
   * only as `mayFollow` allows, and the text that it has beyond is returned in place of an id.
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
      begun = partialMatch(begun + Buffer.from(masks.tokenizer.bytesOf(token)).toString(), spelling);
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
   * Writes a value that fits a schema, followed by `then`, whose first token must not be able to continue the value.
   * Returns false if the model starts with the token `instead`. `begun` is the first token, if that is already written.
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
