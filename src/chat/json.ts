// Parses JSON without losing what Python keeps. `JSON.parse` forgets whether a number was written as a float, rounds long
// integers and moves keys like "1" to the front, so `parseExactly` records these facts in tables beside the value.

/** For each array or object, the source text of those numbers in it that `String` would write differently. */
const sources = new WeakMap<object, Map<string, string>>();
/** The original key order of objects that have keys made of digits. */
const orders = new WeakMap<object, string[]>();

/** A key of digits. No string's inside can match, as its quotes are escaped. */
const DIGIT_KEY = /([{,]\s*")(\d+"\s*:)/g;
const unmark = (key: string): string => (/^\ud800\d+$/.test(key) ? key.slice(1) : key);

/** Returns ordinary JavaScript values, and throws as `JSON.parse` does. */
export function parseExactly(text: string): unknown {
  const marked = text.replace(DIGIT_KEY, "$1\\ud800$2");
  const revive = function (this: object, key: string, value: unknown, context?: { source?: string }): unknown {
    if (typeof value === "number" && context?.source !== undefined && context.source !== String(value))
      sources.getOrInsertComputed(this, () => new Map()).set(unmark(key), context.source);
    const keys = marked !== text && isObject(value) ? Object.keys(value) : [];
    if (keys.every((name) => name === unmark(name))) return value;
    const plain = Object.fromEntries(keys.map((name) => [unmark(name), (value as Record<string, unknown>)[name]]));
    orders.set(plain, keys.map(unmark));
    sources.set(plain, sources.get(value as object) ?? new Map());
    return plain;
  };
  return JSON.parse(marked, revive);
}

/** Undefined if the text is not JSON. */
export function tryParse(text: string): unknown {
  try {
    return parseExactly(text);
  } catch {
    return undefined;
  }
}

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** An object's keys, in the order in which the JSON text had them. */
export const keysOf = (object: Record<string, unknown>): string[] =>
  (orders.get(object) ?? Object.keys(object)).filter((key) => object[key] !== undefined);

/** The digits of a member that is a number, as they were written. */
export const numberSource = (holder: object, key: string): string =>
  sources.get(holder)?.get(key) ?? String((holder as Record<string, unknown>)[key]);

/** The text of a JSON object, from its keys and the JSON text of their values. */
export const objectText = (members: Iterable<readonly [string, string]>): string =>
  `{${Array.from(members, ([key, json]) => `${JSON.stringify(key)}: ${json}`).join(", ")}}`;

/** Parses JSON only to pass it on: `JSON.stringify` writes each number of the result with the digits that it had. */
export const parseVerbatim = (text: string): unknown =>
  JSON.parse(text, (_key, value: unknown, context?: { source?: string }) =>
    typeof value === "number" && context?.source !== String(value)
      ? (JSON as unknown as { rawJSON(text?: string): unknown }).rawJSON(context?.source)
      : value,
  );
