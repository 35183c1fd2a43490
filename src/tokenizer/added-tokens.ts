// Finds added tokens in text, taking the leftmost match and there the longest.

import { range } from "../util/units.ts";

export interface Control {
  id: number;
  text: string;
  /** The token is flagged as special, although its spelling would pass for a word. */
  special?: true;
  /** The token absorbs the white space before it, or after it. */
  stripsLeft?: boolean;
  stripsRight?: boolean;
  /** The token does not match inside a word. */
  standsAlone?: boolean;
}

const MAX_PARTIAL_CHARACTERS = 64;
const SPACE = /\p{White_Space}/u;
const WORD = String.raw`[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]`;
const [ENDS_IN_WORD, STARTS_IN_WORD] = [`${WORD}$`, `^${WORD}`].map((source) => new RegExp(source, "u"));

/** Where the white space that starts at `at` ends, going by `step`. `trim` would take U+FEFF and leave U+0085. */
export function skipSpace(text: string, at: number, step: 1 | -1): number {
  while (SPACE.test(text[step > 0 ? at : at - 1] ?? "")) at += step;
  return at;
}

export class AddedTokens {
  readonly byText: Map<string, Control>;
  readonly pattern: RegExp | undefined;
  private starts: Set<string> | undefined;
  private readonly longest: number;

  constructor(tokens: Control[]) {
    this.byText = new Map(tokens.map((token) => [token.text, token]));
    const longestFirst = [...this.byText.keys()].sort((a, b) => b.length - a.length);
    this.longest = Math.min(longestFirst[0]?.length ?? 0, MAX_PARTIAL_CHARACTERS);
    this.pattern = tokens.length > 0 ? new RegExp(longestFirst.map(RegExp.escape).join("|"), "g") : undefined;
  }

  /** Whether the text ends with the first two or more characters of a token's spelling, but not with all of it. */
  endsInPartialMatch(text: string): boolean {
    const lengthsBelow = (end: number): number[] =>
      range(Math.max(0, Math.min(end, this.longest) - 2)).map((i) => i + 2);
    this.starts ??= new Set(
      [...this.byText.keys()].flatMap((spelling) => lengthsBelow(spelling.length).map((end) => spelling.slice(0, end))),
    );
    return lengthsBelow(text.length + 1).some((length) => this.starts?.has(text.slice(-length)));
  }

  /** Yields the ids of the added tokens in a text, and the text between them. */
  *split(text: string): Generator<string | number> {
    let at = 0;
    for (const { 0: found, index } of this.pattern ? text.matchAll(this.pattern) : []) {
      const { id, stripsLeft, stripsRight, standsAlone } = this.byText.get(found) as Control;
      const end = index + found.length;
      const [before, after] = [text.slice(Math.max(0, index - 2), index), text.slice(end, end + 2)];
      if (standsAlone && (ENDS_IN_WORD.test(before) || STARTS_IN_WORD.test(after))) continue;
      const start = stripsLeft && index > at ? skipSpace(text, index, -1) : index;
      if (start > at) yield text.slice(at, start);
      yield id;
      at = stripsRight ? skipSpace(text, Math.max(at, end), 1) : end;
    }
    if (at < text.length) yield text.slice(at);
  }
}
