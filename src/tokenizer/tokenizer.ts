// What all tokenizers share: control tokens, and the two modes of encoding.

import { WasteError } from "../util/errors.ts";
import { cancellation, pause } from "../util/progress.ts";
import { range } from "../util/units.ts";
import { AddedTokens, type Control } from "./added-tokens.ts";
import type { Encoding } from "./bpe.ts";

/** How a family turns plain text into ids, and an ordinary id into bytes. */
export interface Vocabulary {
  /** One more than the largest id. */
  size: number;
  controls: Control[];
  /** Appends the ids of text that holds no control token. */
  encodeText(text: string, out: number[]): Encoding;
  bytesOf(id: number): Uint8Array | undefined;
  /** The ids that go before a raw text, and after it. */
  frame?: [number[], number[]];
  /** Cuts the input before control tokens are looked for. */
  cut?(text: string): Iterable<string>;
}

const NOTHING = new Uint8Array(0);
/** Characters: what `withPauses` encodes at once in all, and the longest text that it never puts off, such as markup. */
const [AT_ONCE, NEVER_PUT_OFF] = [16_384, 16];
const PAUSE_MILLISECONDS = 10;

export class Tokenizer {
  readonly size: number;
  private readonly controls: AddedTokens;
  private readonly byId: Map<number, Control>;

  /** While `withPauses` runs its work: the characters that are left for it, and the texts that were put off. */
  private rationed: { left: number; later: Map<string, number[] | undefined> } | undefined;

  constructor(private readonly vocabulary: Vocabulary) {
    this.size = vocabulary.size;
    this.controls = new AddedTokens(vocabulary.controls);
    this.byId = new Map(vocabulary.controls.map((control) => [control.id, control]));
  }

  /** Text mode: whatever the text spells, no control token comes out. Use it for anything that a user wrote. */
  encode(text: string): number[] {
    const ids: number[] = [];
    for (const part of this.parts(text)) this.encodeInto(part, ids);
    return ids;
  }

  /** The tokens that have all of one of these texts in them. */
  idsContaining(texts: readonly string[]): number[] {
    const parts = texts.filter(Boolean).map((text) => Buffer.from(text));
    const has = (bytes: Uint8Array, part: Buffer): boolean =>
      bytes.includes(part[0]) && Buffer.from(bytes).includes(part);
    return range(parts.length && this.size).filter((id) => parts.some((part) => has(this.bytesOf(id), part)));
  }

  /** Markup mode: each spelling of a control token becomes its id. */
  encodeMarkup(text: string): number[] {
    const ids: number[] = [];
    for (const part of this.parts(text)) {
      for (const piece of this.splitMarkup(part)) {
        if (typeof piece === "number") ids.push(piece);
        else this.encodeInto(piece, ids);
      }
    }
    return ids;
  }

  /** A whole prompt that has no chat format: markup, with what the tokenizer puts around a text, such as a BOS. */
  encodeRaw(text: string): number[] {
    const [before = [], after = []] = this.vocabulary.frame ?? [];
    return before.concat(this.encodeMarkup(text), after);
  }

  /**
   * Gives what `work` does, without holding the thread for long texts. If it has some, it is run once with them left out,
   * and again when they have been encoded in short stretches. So it must change nothing.
   */
  async withPauses<T>(work: () => T, signal?: AbortSignal): Promise<T> {
    const later = new Map<string, number[] | undefined>();
    const run = (left: number): Promise<T> => {
      this.rationed = { left, later };
      const result = Promise.try(work);
      this.rationed = undefined;
      return result;
    };
    const first = run(AT_ONCE);
    if (later.size === 0) return first;
    first.catch(() => {});
    let due = 0;
    for (const text of later.keys()) {
      const ids: number[] = [];
      for (const _ of this.vocabulary.encodeText(text, ids)) {
        if (performance.now() < due) continue;
        await pause();
        if (signal?.aborted) throw cancellation();
        due = performance.now() + PAUSE_MILLISECONDS;
      }
      later.set(text, ids);
    }
    return run(Number.POSITIVE_INFINITY);
  }

  /** The control tokens' ids, and the stretches of text between them. */
  splitMarkup(text: string): Generator<string | number> {
    return this.controls.split(text);
  }

  /** Replaces each spelling of a control token. */
  replaceControls(text: string, replace: (spelling: string) => string): string {
    const { pattern } = this.controls;
    return pattern ? text.replace(pattern, replace) : text;
  }

  /** Whether the text ends with two or more characters of a control token's spelling, from its start, and not with all. */
  endsInControl(text: string): boolean {
    return this.controls.isBegunIn(text);
  }

  isControl(id: number): boolean {
    return this.byId.has(id);
  }

  controlId(spelling: string): number | undefined {
    return this.controls.byText.get(spelling)?.id;
  }

  /** Whether each of these is the spelling of a control token. */
  hasControls(spellings: readonly string[]): boolean {
    return spellings.every((spelling) => this.controls.byText.has(spelling));
  }

  /** A control token gives its spelling. An id that only pads a model's vocabulary gives nothing. */
  bytesOf(id: number): Uint8Array {
    const control = this.byId.get(id);
    return control ? Buffer.from(control.text) : (this.vocabulary.bytesOf(id) ?? NOTHING);
  }

  /** Bytes that are not UTF-8 become U+FFFD. */
  decode(ids: readonly number[]): string {
    const bad = ids.find((id) => !Number.isInteger(id) || id < 0 || id >= this.size);
    if (bad !== undefined)
      throw new WasteError("argument", `token id ${bad} is outside the vocabulary of 0 to ${this.size - 1}`);
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(Buffer.concat(ids.map((id) => this.bytesOf(id))));
  }

  private encodeInto(text: string, out: number[]): void {
    const { rationed } = this;
    const known = rationed?.later.get(text);
    if (known) for (const id of known) out.push(id);
    else if (rationed && text.length > Math.max(rationed.left, NEVER_PUT_OFF)) rationed.later.set(text, undefined);
    else {
      if (rationed) rationed.left -= text.length;
      for (const _ of this.vocabulary.encodeText(text, out));
    }
  }

  /** Half of a surrogate pair becomes U+FFFD. */
  private parts(text: string): Iterable<string> {
    const whole = text.toWellFormed();
    return this.vocabulary.cut?.(whole) ?? [whole];
  }
}
