// The methods of Python's strings. Places and widths count code points.

import { braceFormat } from "./formatting.ts";
import {
  asInteger,
  asPlainText,
  asText,
  type BuiltinMethod,
  define,
  itemsOf,
  positional,
  REQUIRED,
  Tuple,
  tuple,
  unsupported,
  type Value,
} from "./values.ts";

/** `str.isspace`, for the inside of a character class. */
export const SPACE = String.raw`\p{White_Space}\x1c-\x1f`;
const IS_SPACE = new RegExp(`^[${SPACE}]+$`, "u");
const WORD = new RegExp(`[^${SPACE}]+`, "gu");
const LINE_BREAKS = String.raw`\n-\r\x1c-\x1e\x85\u2028\u2029`;
const LINE = new RegExp(`(?!$)([^${LINE_BREAKS}]*)(?:\r\n|[${LINE_BREAKS}]|$)`, "g");

const backwards = (text: string): string => [...text].reverse().join("");
const count = (text: string): number => [...text].length;

export function strip(text: string, chars: Value, left: boolean, right: boolean): string {
  const listed = chars === null ? undefined : new Set(asText(chars));
  const goes = (character: string): boolean => listed?.has(character) ?? IS_SPACE.test(character);
  const width = (at: number): number => ((text.codePointAt(at) ?? 0) > 0xffff ? 2 : 1);
  let [from, to] = [0, text.length];
  while (left && from < to && goes(text.slice(from, from + width(from)))) from += width(from);
  while (right && from < to && goes(text.slice(to - width(to - 2), to))) to -= width(to - 2);
  return text.slice(from, to);
}

/** The first `most` separators split the text, or all of them if that is negative. */
function splitAt(parts: string[], separator: string, most: number): string[] {
  return most >= 0 && parts.length > most ? [...parts.slice(0, most), parts.slice(most).join(separator)] : parts;
}

function split(text: string, separator: Value, most: Value): string[] {
  const limit = asInteger(most);
  if (separator === null) {
    const words = [...text.matchAll(WORD)].slice(0, limit < 0 ? undefined : limit + 1);
    return words.map(({ 0: word, index }, at) => (at === limit ? text.slice(index) : word));
  }
  if (asText(separator) === "") throw new Error("the separator is empty");
  return splitAt(text.split(asText(separator)), asText(separator), limit);
}

export const splitFromRight = (text: string, separator: Value, most: Value): string[] =>
  split(backwards(text), separator === null ? null : backwards(asText(separator)), most)
    .map(backwards)
    .reverse();

export const splitLines = (text: string, keepsEnds: boolean = false): string[] =>
  [...text.matchAll(LINE)].map(([whole, line]) => (keepsEnds ? whole : line));

/** What lies between the places where `part` is. An empty one is before and after each character. */
const between = (text: string, part: string): string[] => (part === "" ? ["", ...text, ""] : text.split(part));

export const replace = (text: string, old: string, by: string, most: number): string =>
  splitAt(between(text, old), old, most).join(by);

function titleCase(character: string): string {
  if (!/\p{Changes_When_Titlecased}/u.test(character)) return character;
  if (/[\u0149\u01c4-\u01cc\u01f1-\u01f3\u1f80-\u1fff]/.test(character))
    throw unsupported(`the title case of ${character}`);
  const [first, ...rest] = character.toUpperCase();
  return first + rest.join("").toLowerCase();
}

/** The whole text is lowered at once, since a sigma's form depends on its neighbours. */
function recase(text: string, change: (character: string, before: string | undefined) => string | undefined): string {
  const lowered = text.toLowerCase();
  let at = 0;
  const each = [...text].map((character, index, all) => {
    const lower = lowered.slice(at, at + character.toLowerCase().length);
    at += lower.length;
    return change(character, all[index - 1]) ?? lower;
  });
  return each.join("");
}

export const capitalize = (text: string): string =>
  recase(text, (character, before) => (before === undefined ? titleCase(character) : undefined));
export const isLower = (text: string): boolean => /\p{Lowercase}/u.test(text) && !/[\p{Uppercase}\p{Lt}]/u.test(text);
export const isUpper = (text: string): boolean => /\p{Uppercase}/u.test(text) && !/[\p{Lowercase}\p{Lt}]/u.test(text);

/** A method that looks at `text[start:end]`. That is undefined if the start lies past the end. */
const searching = (run: (window: string | undefined, sought: Value, offset: number) => Value): BuiltinMethod<string> =>
  positional<string>({ sub: REQUIRED, start: null, end: null }, (text, sought, start, end) => {
    if (start === null && end === null) return run(text, sought, 0);
    const points = [...text];
    const place = (given: number): number => (given < 0 ? Math.max(0, given + points.length) : given);
    const from = start === null ? 0 : place(asInteger(start));
    const to = Math.min(points.length, end === null ? points.length : place(asInteger(end)));
    return run(from > to ? undefined : points.slice(from, to).join(""), sought, from);
  });

const finding = (find: "indexOf" | "lastIndexOf", mustFind: boolean): BuiltinMethod<string> =>
  searching((window, sought, offset) => {
    const part = asText(sought);
    const index = window?.[find](part) ?? -1;
    if (index < 0 && mustFind) throw new Error("the substring is not found");
    return BigInt(index < 0 ? -1 : offset + count(window?.slice(0, index) ?? ""));
  });

const matching = (match: "startsWith" | "endsWith"): BuiltinMethod<string> =>
  searching((window, sought) =>
    (sought instanceof Tuple ? sought : [sought]).map(asText).some((part) => window?.[match](part)),
  );

/** `before` gives how much of the room goes before the text. */
const padding = (before: (room: number, width: number) => number): BuiltinMethod<string> =>
  positional<string>({ width: REQUIRED, fillchar: " " }, (text, width, fill) => {
    if (count(asText(fill)) !== 1) throw new Error("the fill must be one character");
    const room = Math.max(0, asInteger(width) - count(text));
    const left = before(room, asInteger(width));
    return asText(fill).repeat(left) + text + asText(fill).repeat(room - left);
  });

const plain = (run: (text: string) => Value): BuiltinMethod<string> => positional({}, run);
const stripping = (left: boolean, right: boolean): BuiltinMethod<string> =>
  positional<string>({ chars: null }, (text, chars) => strip(text, chars, left, right));
const withText = (run: (text: string, other: string) => Value): BuiltinMethod<string> =>
  positional<string>({ text: REQUIRED }, (text, other) => run(text, asPlainText(other)));

export const STRING_METHODS: Record<string, BuiltinMethod<string>> = {
  upper: plain((text) => text.toUpperCase()),
  lower: plain((text) => text.toLowerCase()),
  capitalize: plain(capitalize),
  title: plain((text) =>
    recase(text, (each, before = "") => (/\p{Cased}/u.test(before) ? undefined : titleCase(each))),
  ),
  swapcase: plain((text) =>
    recase(text, (each) => (isUpper(each) ? undefined : isLower(each) ? each.toUpperCase() : each)),
  ),
  strip: stripping(true, true),
  lstrip: stripping(true, false),
  rstrip: stripping(false, true),
  startswith: matching("startsWith"),
  endswith: matching("endsWith"),
  removeprefix: withText((text, start) => (text.startsWith(start) ? text.slice(start.length) : text)),
  removesuffix: withText((text, end) => (text.endsWith(end) ? text.slice(0, text.length - end.length) : text)),
  split: define({ sep: null, maxsplit: -1n }, split),
  rsplit: define({ sep: null, maxsplit: -1n }, splitFromRight),
  splitlines: define<string>({ keepends: false }, (text, keepsEnds) => splitLines(text, asInteger(keepsEnds) !== 0)),
  partition: withText((text, by) => {
    const [head, tail] = split(text, by, 1n);
    return tuple(tail === undefined ? [text, "", ""] : [head, by, tail]);
  }),
  rpartition: withText((text, by) => {
    const [head, tail] = splitFromRight(text, by, 1n);
    return tuple(tail === undefined ? ["", "", text] : [head, by, tail]);
  }),
  replace: positional<string>({ old: REQUIRED, new: REQUIRED, count: -1n }, (text, old, by, most) =>
    replace(text, asText(old), asText(by), asInteger(most)),
  ),
  join: positional<string>({ iterable: REQUIRED }, (text, items) => itemsOf(items).map(asText).join(text)),
  find: finding("indexOf", false),
  rfind: finding("lastIndexOf", false),
  index: finding("indexOf", true),
  rindex: finding("lastIndexOf", true),
  count: searching((window, sought) => {
    const parts = between(window ?? "", asText(sought));
    return BigInt(window === undefined ? 0 : parts.length - 1);
  }),
  ljust: padding(() => 0),
  rjust: padding((room) => room),
  center: padding((room, width) => Math.floor(room / 2) + (room & width & 1)),
  zfill: positional<string>({ width: REQUIRED }, (text, width) =>
    text.replace(/^[-+]?/, (sign) => sign + "0".repeat(Math.max(0, asInteger(width) - count(text)))),
  ),
  isdecimal: plain((text) => /^\p{Nd}+$/u.test(text)),
  isdigit: plain((text) => {
    // Python counts some of these, such as ² but not ½, by a property that JavaScript lacks.
    if (/^[\p{Nd}\p{No}]+$/u.test(text) && /\p{No}/u.test(text)) throw unsupported(`isdigit of ${text}`);
    return /^\p{Nd}+$/u.test(text);
  }),
  isalpha: plain((text) => /^\p{L}+$/u.test(text)),
  isalnum: plain((text) => /^[\p{L}\p{N}]+$/u.test(text)),
  isascii: plain((text) => /^\p{ASCII}*$/u.test(text)),
  isspace: plain((text) => IS_SPACE.test(text)),
  islower: plain(isLower),
  isupper: plain(isUpper),
  format: braceFormat,
};
