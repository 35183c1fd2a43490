// The binary operators and comparisons, for each pair of types that Python allows.

import { percentFormat } from "./formatting.ts";
import { arithmetic } from "./numbers.ts";
import { escapeHtml } from "./spelling.ts";
import {
  asInteger,
  compare,
  contains,
  equals,
  isInteger,
  isNumeric,
  isText,
  Markup,
  Tuple,
  tuple,
  typeOf,
  unsupported,
  type Value,
} from "./values.ts";

const MAX_REPEATED_ITEMS = 1_000_000;

export const COMPARISONS: Record<string, (a: Value, b: Value) => boolean> = {
  "==": equals,
  "!=": (a, b) => !equals(a, b),
  "<": (a, b) => compare(a, b) < 0,
  "<=": (a, b) => compare(a, b) <= 0,
  ">": (a, b) => compare(a, b) > 0,
  ">=": (a, b) => compare(a, b) >= 0,
  in: (a, b) => contains(b, a),
  "not in": (a, b) => !contains(b, a),
};

const ofSameType = (model: Value[], items: Value[]): Value[] => (model instanceof Tuple ? tuple(items) : items);

function repeated(sequence: string | Value[], count: number): Value {
  if (typeof sequence === "string") return sequence.repeat(count);
  const length = sequence.length * count;
  if (length > MAX_REPEATED_ITEMS) throw unsupported(`a list of ${length} items`);
  const items = Array.from({ length }, (_, at) => sequence[at % sequence.length]);
  return ofSameType(sequence, items);
}

export function operate(operator: string, a: Value, b: Value): Value {
  if (isNumeric(a) && isNumeric(b)) return arithmetic(operator, a, b);
  if (operator === "+") {
    if (typeof a === "string" && typeof b === "string") return a + b;
    if (isText(a) && isText(b)) return new Markup(escapeHtml(a).text + escapeHtml(b).text);
    if (Array.isArray(a) && Array.isArray(b) && typeOf(a) === typeOf(b)) return ofSameType(a, [...a, ...b]);
  }
  const [sequence, count] = isInteger(a) ? [b, a] : [a, b];
  if (operator === "*" && isInteger(count) && (typeof sequence === "string" || Array.isArray(sequence)))
    return repeated(sequence, Math.max(0, asInteger(count)));
  if (operator === "%" && typeof a === "string") return percentFormat(a, b);
  throw unsupported(`${typeOf(a)} ${operator} ${typeOf(b)}`);
}
