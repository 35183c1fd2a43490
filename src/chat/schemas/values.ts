// JSON values with exact numbers.

import { isObject, keysOf, numberSource, tryParse } from "../json.ts";
import { type Decimal, decimalKey, parseDecimal } from "./decimals.ts";

export type Value = null | boolean | string | Decimal | Value[] | Map<string, Value>;

export const isDecimal = (value: Value): value is Decimal => isObject(value) && !(value instanceof Map);

/** A number that no JSON can spell, which only a program can pass, is taken for null as `JSON.stringify` takes it. */
export function exactMember(holder: object, key: string): Value {
  const value = (holder as Record<string, unknown>)[key];
  if (typeof value === "number" || typeof value === "bigint") {
    const source = numberSource(holder, key);
    return /\d/.test(source) ? parseDecimal(source) : null;
  }
  if (Array.isArray(value)) return value.map((_, index) => exactMember(value, String(index)));
  if (isObject(value)) return new Map(keysOf(value).map((name) => [name, exactMember(value, name)]));
  return typeof value === "string" || typeof value === "boolean" ? value : null;
}

/** Undefined if the text is not JSON. */
export function parseValue(text: string): Value | undefined {
  // A number's digits are noted on what holds it.
  const list = tryParse(`[${text}]`);
  return Array.isArray(list) && list.length === 1 ? exactMember(list, "0") : undefined;
}

const keys = new WeakMap<object, string>();

/** The same for two values just if they are equal. */
export function valueKey(value: Value): string {
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  return keys.getOrInsertComputed(value, () => {
    if (Array.isArray(value)) return `[${value.map(valueKey)}]`;
    if (isDecimal(value)) return decimalKey(value);
    return `{${[...value].map(([name, member]) => `${JSON.stringify(name)}:${valueKey(member)}`).sort()}}`;
  });
}
