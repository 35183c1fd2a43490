// JSON as Python spells it, which is what models were trained on. `JSON.parse` forgets whether a number was written as a
// float, rounds long integers and moves keys like "1" to the front, so `parseExactly` notes these beside the value.

/** The numbers that `String` would not give back as they were written. */
const sources = new WeakMap<object, Map<string, string>>();
const orders = new WeakMap<object, string[]>();

/** A key of digits. No string's inside can match, as its quotes are escaped. */
const DIGIT_KEY = /([{,]\s*")(\d+"\s*:)/g;
const unmark = (key: string): string => (/^\ud800\d+$/.test(key) ? key.slice(1) : key);

export function pythonFloat(value: number): string {
  const size = Math.abs(value);
  if (size === Number.POSITIVE_INFINITY) return String(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e16)) return value.toExponential().replace(/e([+-])(\d)$/, "e$10$2");
  return `${value < 0 || Object.is(value, -0) ? "-" : ""}${size}${Number.isInteger(size) ? ".0" : ""}`;
}

const pythonNumber = (source: string): string =>
  /^-?\d+$/.test(source) ? BigInt(source).toString() : pythonFloat(Number(source));

/** Gives plain values. Throws as `JSON.parse` does. */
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

/** In the order in which they were written. */
export const keysOf = (object: Record<string, unknown>): string[] =>
  (orders.get(object) ?? Object.keys(object)).filter((key) => object[key] !== undefined);

/** `sorted` has no spaces and orders keys by code point. `spaced` has a space after each comma and colon. */
export type Style = "sorted" | "spaced";

export function spell(value: unknown, style: Style): string {
  const [comma, colon] = style === "sorted" ? [",", ":"] : [", ", ": "];
  if (Array.isArray(value)) return `[${value.map((_, index) => spellMember(value, String(index), style)).join(comma)}]`;
  if (typeof value === "bigint") return String(value);
  if (!isObject(value))
    return typeof value === "number" ? pythonNumber(String(value)) : (JSON.stringify(value) ?? "null");
  const keys = keysOf(value);
  if (style === "sorted") keys.sort((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
  return `{${keys.map((key) => JSON.stringify(key) + colon + spellMember(value, key, style)).join(comma)}}`;
}

/** The digits of a member that is a number, as they were written. */
export const numberSource = (holder: object, key: string): string =>
  sources.get(holder)?.get(key) ?? String((holder as Record<string, unknown>)[key]);

export function spellMember(holder: object, key: string, style: Style): string {
  const source = sources.get(holder)?.get(key);
  return source === undefined ? spell((holder as Record<string, unknown>)[key], style) : pythonNumber(source);
}

/** Parses JSON only to pass it on: `JSON.stringify` writes each number of the result with the digits that it had. */
export const parseVerbatim = (text: string): unknown =>
  JSON.parse(text, (_key, value: unknown, context?: { source?: string }) =>
    typeof value === "number" && context?.source !== String(value)
      ? (JSON as unknown as { rawJSON(text?: string): unknown }).rawJSON(context?.source)
      : value,
  );
