// The binary operators and comparisons, for each pair of types that Python allows.

import { percentFormat } from "./formatting.ts";
import { arithmetic } from "./numbers.ts";
import { escapeHtml } from "./printing.ts";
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

const MAX_LIST_ITEMS = 1_000_000;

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

/** A list or a tuple, as `model` is. */
function sequenceLike(model: Value[], length: number, itemAt: (at: number) => Value): Value[] {
  if (length > MAX_LIST_ITEMS) throw unsupported(`a list of ${length} items`);
  const items = Array.from({ length }, (_, at) => itemAt(at));
  return model instanceof Tuple ? tuple(items) : items;
}

function repeated(sequence: string | Value[], count: number): Value {
  if (typeof sequence === "string") return sequence.repeat(count);
  return sequenceLike(sequence, sequence.length * count, (at) => sequence[at % sequence.length]);
}

export function operate(operator: string, a: Value, b: Value): Value {
  if (isNumeric(a) && isNumeric(b)) return arithmetic(operator, a, b);
  if (operator === "+") {
    if (typeof a === "string" && typeof b === "string") return a + b;
    if (isText(a) && isText(b)) return new Markup(escapeHtml(a).text + escapeHtml(b).text);
    if (Array.isArray(a) && Array.isArray(b) && typeOf(a) === typeOf(b))
      return sequenceLike(a, a.length + b.length, (at) => (at < a.length ? a[at] : b[at - a.length]));
  }
  const [sequence, count] = isInteger(a) ? [b, a] : [a, b];
  if (operator === "*" && isInteger(count) && (typeof sequence === "string" || Array.isArray(sequence)))
    return repeated(sequence, Math.max(0, asInteger(count)));
  if (operator === "%" && typeof a === "string") return percentFormat(a, b);
  throw unsupported(`${typeOf(a)} ${operator} ${typeOf(b)}`);
}
