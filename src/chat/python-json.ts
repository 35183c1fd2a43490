// Writes JSON as Python's `json.dumps` does, which is the form that models were trained on.

import { pythonFloat } from "./jinja/python/printing.ts";
import {
  asText,
  compare,
  fromJson,
  fromJsonAt,
  isNumeric,
  isText,
  MARKS,
  typeOf,
  type Value,
} from "./jinja/python/values.ts";

/** The arguments of `json.dumps`. Unlike in Python, `ensureAscii` is off by default. */
export interface DumpOptions {
  ensureAscii?: boolean;
  indent?: string;
  separators?: string[];
  sortKeys?: boolean;
}

/** The form in which Kimi's models are shown tools and schemas. */
export const COMPACT_SORTED: DumpOptions = { separators: [",", ":"], sortKeys: true };

const NOT_ASCII = new RegExp(`[^ -~${MARKS}]`, "g");

/** Writes a template's value. */
export function dumps(root: Value, { ensureAscii, indent, separators, sortKeys }: DumpOptions = {}): string {
  if (separators && separators.length !== 2) throw new Error("there must be two separators");
  const [comma, colon] = separators ?? [indent === undefined ? ", " : ",", ": "];
  const scalar = (value: Value): string => {
    if (typeof value === "number") return pythonFloat(value);
    if (value === null || isNumeric(value)) return String(value);
    if (!isText(value)) throw new Error(`${typeOf(value)} cannot be written as JSON`);
    const json = JSON.stringify(asText(value));
    return ensureAscii
      ? json.replace(NOT_ASCII, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
      : json;
  };
  const write = (value: Value, margin: string): string => {
    if (!Array.isArray(value) && !(value instanceof Map)) return scalar(value);
    const inner = margin + (indent ?? "");
    const parts =
      value instanceof Map
        ? (sortKeys ? [...value].sort(([a], [b]) => compare(a, b)) : [...value]).map(
            ([key, member]) => scalar(isText(key) ? key : scalar(key)) + colon + write(member, inner),
          )
        : value.map((item) => write(item, inner));
    const [open, close] = value instanceof Map ? "{}" : "[]";
    return parts.length === 0 ? open + close : open + inner + parts.join(comma + inner) + margin + close;
  };
  return write(root, indent === undefined ? "" : "\n");
}

/** Writes a plain value. One from `parseExactly` keeps its key order, its long integers and its floats such as `1.0`. */
export const pythonJson = (json: unknown, options?: DumpOptions): string => dumps(fromJson(json), options);

/** Writes `holder[key]`. Use it where that may be a number, whose exact form only its holder knows. */
export const pythonJsonAt = (holder: object, key: string): string => dumps(fromJsonAt(holder, key));
