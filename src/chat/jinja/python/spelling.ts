// Values as text: Python's `str`, `repr` and `json.dumps`, and Jinja's escaping of HTML.

import { pythonFloat } from "../../json.ts";
import {
  asInteger,
  asPlainText,
  asText,
  compare,
  isNumeric,
  isText,
  MARKS,
  Markup,
  Namespace,
  Tuple,
  typeOf,
  unsupported,
  type Value,
  View,
} from "./values.ts";

const SHORT_ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\" };
const ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", "'": "&#39;", '"': "&#34;" };
const WORDS: Record<string, string> = { true: "True", false: "False", null: "None", undefined: "Undefined" };

const isMark = (character: string): boolean => MARKS.includes(character as never);
const hex = (code: number, digits: number): string => code.toString(16).padStart(digits, "0");

export const str = (value: Value): string => (isText(value) ? asText(value) : value === undefined ? "" : repr(value));

export const escapeHtml = (value: Value): Markup =>
  value instanceof Markup ? value : new Markup(str(value).replace(/[&<>'"]/g, (character) => ENTITIES[character]));

/** A character as a backslash and its code. */
export function codeEscape(character: string): string {
  const code = character.codePointAt(0) as number;
  return code < 0x100 ? `\\x${hex(code, 2)}` : code < 0x10000 ? `\\u${hex(code, 4)}` : `\\U${hex(code, 8)}`;
}

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const inside = text.replace(/[\p{C}\p{Z}\\'"]/gu, (character) => {
    if (character === quote) return `\\${quote}`;
    if (` '"`.includes(character) || isMark(character)) return character;
    return SHORT_ESCAPES[character] ?? codeEscape(character);
  });
  return quote + inside + quote;
}

export function repr(value: Value): string {
  if (typeof value === "string") return quoted(value);
  if (typeof value === "number") return Number.isNaN(value) ? "nan" : pythonFloat(value).replace("Infinity", "inf");
  if (value instanceof Tuple) return `(${value.map(repr).join(", ")}${value.length === 1 ? "," : ""})`;
  if (Array.isArray(value)) return `[${value.map(repr).join(", ")}]`;
  if (value instanceof Map) return `{${[...value].map((pair) => pair.map(repr).join(": ")).join(", ")}}`;
  if (value instanceof Markup) return `Markup(${quoted(value.text)})`;
  if (value instanceof Namespace) return `<Namespace ${repr(value.members)}>`;
  if (value instanceof View) {
    const { kind, items, bounds } = value;
    return `${kind}(${kind === "range" ? bounds.slice(0, bounds[2] === 1n ? 2 : 3).join(", ") : repr(items)})`;
  }
  // Python prints these with their addresses in memory.
  if (value instanceof Object) throw unsupported(`printing a ${typeOf(value)}`);
  return WORDS[String(value)] ?? String(value);
}

export interface JsonStyle {
  isAscii: boolean;
  indent: Value;
  separators: Value[] | undefined;
  sortsKeys: boolean;
}

export function dumps(root: Value, { isAscii, indent, separators, sortsKeys }: JsonStyle): string {
  const step =
    indent === null ? undefined : isText(indent) ? asPlainText(indent) : " ".repeat(Math.max(0, asInteger(indent)));
  if (separators && separators.length !== 2) throw new Error("there must be two separators");
  const [comma, colon] = separators?.map(asPlainText) ?? [step === undefined ? ", " : ",", ": "];
  const scalar = (value: Value): string => {
    if (typeof value === "number") return Number.isNaN(value) ? "NaN" : pythonFloat(value);
    if (value === null || isNumeric(value)) return String(value);
    if (!isText(value)) throw new Error(`${typeOf(value)} cannot be written as JSON`);
    const json = JSON.stringify(asText(value));
    if (!isAscii) return json;
    return json.replace(/[^ -~]/g, (unit) => (isMark(unit) ? unit : `\\u${hex(unit.charCodeAt(0), 4)}`));
  };
  const write = (value: Value, margin: string): string => {
    if (!Array.isArray(value) && !(value instanceof Map)) return scalar(value);
    const [inner, outer] = step === undefined ? ["", ""] : [`\n${margin}${step}`, `\n${margin}`];
    const parts =
      value instanceof Map
        ? (sortsKeys ? [...value].sort(([a], [b]) => compare(a, b)) : [...value]).map(
            ([key, member]) => scalar(isText(key) ? key : scalar(key)) + colon + write(member, margin + step),
          )
        : value.map((item) => write(item, margin + step));
    const [open, close] = value instanceof Map ? "{}" : "[]";
    return parts.length === 0 ? open + close : open + inner + parts.join(comma + inner) + outer + close;
  };
  return write(root, "");
}
