// Characters as JSON writes them, and the value that a JSON text has just finished.

import { range } from "../../util/units.ts";
import { hasCode, intersect, type Ranges, windowOf, without } from "../schemas/ranges.ts";
import { type JsonValue, parseValue } from "../schemas/values.ts";
import type { Automaton, Node } from "./automaton.ts";

const SHORT_ESCAPES = Object.entries({
  '"': '"',
  "\\": "\\",
  "/": "/",
  "\b": "b",
  "\f": "f",
  "\n": "n",
  "\r": "r",
  "\t": "t",
});
const UNESCAPED = without([[0x20, 0x10ffff]], [0x22, 0x5c]);
/** The characters that may be written as `\u` and four digits. Printable ASCII never is. */
const NUMBERED: Ranges = [
  [0, 0x1f],
  [0x7f, 0xffff],
];
const FIRST_ASTRAL = 0x10000;

/** One of these codes, in `count` hexadecimal digits. `then` gives what follows a code. */
function hexDigits(
  automaton: Automaton,
  codes: Ranges,
  count: number,
  then: (code: number) => Node,
  base: number = 0,
): Node {
  if (count === 0) return then(base);
  const size = 16 ** (count - 1);
  return automaton.either(() =>
    range(16).flatMap((digit) => {
      const start = base + digit * size;
      if (windowOf(codes, start, size).length === 0) return [];
      const rest = hexDigits(automaton, codes, count - 1, then, start);
      const letter = digit.toString(16);
      return [...new Set([letter, letter.toUpperCase()])].map((text) => automaton.literal(text, rest));
    }),
  );
}

/** What may follow a backslash. A character beyond U+FFFF is written as the two escapes of its surrogate pair. */
function escapes(automaton: Automaton, chars: Ranges, next: Node): Node[] {
  const numbered = (prefix: string, codes: Ranges, then: (code: number) => Node): Node[] =>
    codes.length > 0 ? [automaton.literal(prefix, hexDigits(automaton, codes, 4, then))] : [];
  const astral = windowOf(chars, FIRST_ASTRAL, 0x100000);
  const highs: Ranges = astral.map(([first, last]) => [0xd800 + (first >> 10), 0xd800 + (last >> 10)]);
  const lowsAfter = (high: number): Ranges =>
    windowOf(astral, (high - 0xd800) << 10, 0x400).map(([first, last]) => [0xdc00 + first, 0xdc00 + last]);
  const short = SHORT_ESCAPES.filter(([raw]) => hasCode(chars, raw.charCodeAt(0)));
  return [
    ...short.map(([, letter]) => automaton.literal(letter, next)),
    ...numbered("u", intersect(chars, NUMBERED), () => next),
    ...numbered("u", highs, (high) => numbered("\\u", lowsAfter(high), () => next)[0]),
  ];
}

/** One of these characters, inside a JSON string. */
export function jsonCharacter(automaton: Automaton, chars: Ranges, next: Node): Node[] {
  const escaped = escapes(automaton, chars, next);
  return [
    ...automaton.character(intersect(chars, UNESCAPED), next),
    ...(escaped.length > 0 ? [automaton.literal("\\", automaton.either(escaped))] : []),
  ];
}

/** The value that valid JSON ends with, found from its end. */
export function lastValue(text: Buffer): JsonValue {
  const characterAt = (at: number): string => String.fromCharCode(text[at]);
  const isQuote = (at: number): boolean => {
    let before = at;
    while (characterAt(before - 1) === "\\") before--;
    return characterAt(at) === '"' && (at - before) % 2 === 0;
  };
  let start = text.length;
  if (!'"]}'.includes(characterAt(start - 1))) while (/[\w.+-]/.test(characterAt(start - 1))) start--;
  else
    for (let depth = 0; start === text.length || depth > 0; ) {
      const character = characterAt(--start);
      if (character === '"') while (!isQuote(--start));
      else depth += Number("]}".includes(character)) - Number("[{".includes(character));
    }
  return parseValue(text.toString("utf8", start)) as JsonValue;
}
