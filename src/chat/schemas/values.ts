// JSON values with exact numbers.

import { isObject, keysOf, numberSource, tryParse } from "../json.ts";
import { type Decimal, decimalKey, parseDecimal } from "./decimals.ts";

export type JsonValue = null | boolean | string | Decimal | JsonValue[] | Map<string, JsonValue>;

export const isDecimal = (value: JsonValue): value is Decimal => isObject(value) && !(value instanceof Map);

/** Converts `holder[key]`. NaN and infinities become null, as in `JSON.stringify`. */
export function exactMember(holder: object, key: string): JsonValue {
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
export function parseValue(text: string): JsonValue | undefined {
  // A number's digits are noted on what holds it.
  const list = tryParse(`[${text}]`);
  return Array.isArray(list) && list.length === 1 ? exactMember(list, "0") : undefined;
}

const keys = new WeakMap<object, string>();

/** A key that two values share exactly when they are equal. */
export function valueKey(value: JsonValue): string {
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  return keys.getOrInsertComputed(value, () => {
    if (Array.isArray(value)) return `[${value.map(valueKey)}]`;
    if (isDecimal(value)) return decimalKey(value);
    return `{${[...value].map(([name, member]) => `${JSON.stringify(name)}:${valueKey(member)}`).sort()}}`;
  });
}
