// Values as text: Python's `str` and `repr`, and Jinja's escaping of HTML.

import { asText, isText, MARKS, Markup, Namespace, Tuple, typeOf, unsupported, type Value, View } from "./values.ts";

const SHORT_ESCAPES: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\" };
const ENTITIES: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", "'": "&#39;", '"': "&#34;" };
const WORDS: Record<string, string> = { true: "True", false: "False", null: "None", undefined: "Undefined" };

const hex = (code: number, digits: number): string => code.toString(16).padStart(digits, "0");

export const str = (value: Value): string => (isText(value) ? asText(value) : value === undefined ? "" : repr(value));

export const escapeHtml = (value: Value): Markup =>
  value instanceof Markup ? value : new Markup(str(value).replace(/[&<>'"]/g, (character) => ENTITIES[character]));

/** A character as a backslash and its code. */
export function codeEscape(character: string): string {
  const code = character.codePointAt(0) as number;
  return code < 0x100 ? `\\x${hex(code, 2)}` : code < 0x10000 ? `\\u${hex(code, 4)}` : `\\U${hex(code, 8)}`;
}

/** A float as Python prints it, but with JSON's `Infinity` and `NaN`. */
export function pythonFloat(value: number): string {
  const size = Math.abs(value);
  if (size === Number.POSITIVE_INFINITY) return String(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e16)) return value.toExponential().replace(/e([+-])(\d)$/, "e$10$2");
  return `${value < 0 || Object.is(value, -0) ? "-" : ""}${size}${Number.isInteger(size) ? ".0" : ""}`;
}

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const inside = text.replace(/[\p{C}\p{Z}\\'"]/gu, (character) => {
    if (character === quote) return `\\${quote}`;
    if (` '"`.includes(character) || MARKS.includes(character)) return character;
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
