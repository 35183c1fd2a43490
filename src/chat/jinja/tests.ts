// Jinja's tests, as in `value is defined`.

import { COMPARISONS, operate } from "./python/operators.ts";
import { str } from "./python/printing.ts";
import { isLower, isUpper } from "./python/strings.ts";
import {
  type BuiltinMethod,
  contains,
  define,
  equals,
  Instance,
  isNumeric,
  isText,
  Markup,
  positional,
  REQUIRED,
  typeOf,
  unsupported,
  type Value,
} from "./python/values.ts";

const SEQUENCES = ["undefined", "str", "Markup", "list", "tuple", "dict", "range"];
const ITERABLES = [...SEQUENCES, "dict_keys", "dict_values", "dict_items", "generator", "loop"];
const COMPARISON_NAMES: Record<string, string[]> = {
  "==": ["eq", "equalto"],
  "!=": ["ne"],
  "<": ["lt", "lessthan"],
  "<=": ["le"],
  ">": ["gt", "greaterthan"],
  ">=": ["ge"],
};

const plain = (test: (value: Value) => boolean): BuiltinMethod<Value> => define({}, test);
const ofType = (...types: string[]): BuiltinMethod<Value> => plain((value) => types.includes(typeOf(value)));

/** Whether two equal numbers, strings or lists are one object is an accident of Python's. */
function isSame(a: Value, b: Value): boolean {
  if (typeOf(a) !== typeOf(b) || !equals(a, b)) return false;
  if (["none", "bool", "namespace"].includes(typeOf(a))) return true;
  throw unsupported(`sameas of two equal values of type ${typeOf(a)}`);
}

export const TESTS: Record<string, BuiltinMethod<Value>> = {
  defined: plain((value) => value !== undefined),
  undefined: plain((value) => value === undefined),
  none: plain((value) => value === null),
  true: plain((value) => value === true),
  false: plain((value) => value === false),
  boolean: ofType("bool"),
  integer: ofType("int"),
  float: ofType("float"),
  number: plain(isNumeric),
  string: plain(isText),
  mapping: ofType("dict"),
  iterable: ofType(...ITERABLES),
  sequence: ofType(...SEQUENCES),
  callable: plain((value) =>
    value instanceof Instance ? value.call !== undefined : value === undefined || typeof value === "function",
  ),
  escaped: plain((value) => value instanceof Markup),
  odd: plain((value) => equals(operate("%", value, 2n), 1n)),
  even: plain((value) => equals(operate("%", value, 2n), 0n)),
  divisibleby: define({ num: REQUIRED }, (value, by) => equals(operate("%", value, by), 0n)),
  lower: plain((value) => isLower(str(value))),
  upper: plain((value) => isUpper(str(value))),
  sameas: define({ other: REQUIRED }, isSame),
  in: define({ seq: REQUIRED }, (value, whole) => contains(whole, value)),
  ...Object.fromEntries(
    Object.entries(COMPARISON_NAMES).flatMap(([operator, names]) =>
      [operator, ...names].map((name) => [name, positional({ other: REQUIRED }, COMPARISONS[operator])]),
    ),
  ),
};
