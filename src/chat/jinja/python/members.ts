// Attributes, items and slices of a template's values, as Jinja's immutable sandbox gives them.

import { STRING_METHODS } from "./strings.ts";
import {
  asInteger,
  asText,
  type BuiltinMethod,
  type Dict,
  equals,
  Instance,
  isHashable,
  isInteger,
  isText,
  keyIn,
  Markup,
  positional,
  REQUIRED,
  Tuple,
  tuple,
  typeOf,
  unsupported,
  type Value,
  View,
} from "./values.ts";

const DICT_METHODS: Record<string, BuiltinMethod<Dict>> = {
  get: positional<Dict>({ key: REQUIRED, default: null }, (dict, key, otherwise) =>
    dict.has(keyIn(dict, key)) ? dict.get(keyIn(dict, key)) : otherwise,
  ),
  items: positional<Dict>({}, (dict) => new View("dict_items", [...dict].map(tuple))),
  keys: positional<Dict>({}, (dict) => new View("dict_keys", [...dict.keys()])),
  values: positional<Dict>({}, (dict) => new View("dict_values", [...dict.values()])),
  copy: positional<Dict>({}, (dict) => new Map(dict)),
};

const TUPLE_METHODS: Record<string, BuiltinMethod<Value[]>> = {
  index: positional<Value[]>({ value: REQUIRED, start: 0n, stop: 2n ** 32n }, (items, item, start, stop) => {
    const places = [...items.keys()].slice(asInteger(start), asInteger(stop));
    const place = places.find((at) => equals(items[at], item));
    if (place === undefined) throw new Error("the item is not in the list");
    return BigInt(place);
  }),
  count: positional<Value[]>({ value: REQUIRED }, (items, item) =>
    BigInt(items.filter((each) => equals(each, item)).length),
  ),
};

const METHODS: Record<string, Record<string, BuiltinMethod<never>>> = {
  str: STRING_METHODS,
  dict: DICT_METHODS,
  tuple: TUPLE_METHODS,
  list: { ...TUPLE_METHODS, copy: positional<Value[]>({}, (items) => [...items]) },
};

const INTEGER_ATTRIBUTES = /^(real|imag|numerator|denominator|conjugate|bit_\w+|\w+_bytes|as_integer_ratio)$/;
/** Attributes that Python has and this interpreter lacks. They fail, so that they do not pass for undefined. */
const UNSUPPORTED_ATTRIBUTES: Record<string, RegExp> = {
  str: /^(casefold|encode|expandtabs|format_map|is(identifier|numeric|printable|title)|maketrans|translate)$/,
  dict: /^fromkeys$/,
  int: INTEGER_ATTRIBUTES,
  bool: INTEGER_ATTRIBUTES,
  float: /^(real|imag|conjugate|hex|fromhex|is_integer|as_integer_ratio)$/,
  range: /^(start|stop|step|index|count)$/,
  dict_keys: /^(isdisjoint|mapping)$/,
  dict_items: /^(isdisjoint|mapping)$/,
  dict_values: /^mapping$/,
  function: /^(name|arguments|caller|catch_kwargs|catch_varargs|fromkeys)$/,
  generator: /^(send|throw|close|gi_\w+)$/,
  Markup: /^/,
};
/** The sandbox makes the methods that would change a dict undefined, whatever keys it has. */
const CHANGES_DICT = /^(clear|pop|popitem|setdefault|update)$/;

/** What `groupby` gives. */
export class GroupTuple extends Tuple {}

/** Python's `getattr`. */
export function ownAttributeOf(value: Value, name: string): Value {
  if (value === undefined) throw new Error(`an undefined value has no attribute ${name}`);
  if (value instanceof Instance) return value.attribute(name);
  if (value instanceof GroupTuple && (name === "grouper" || name === "list")) return value[name === "list" ? 1 : 0];
  const type = typeOf(value);
  if (UNSUPPORTED_ATTRIBUTES[type]?.test(name)) throw unsupported(`${type}.${name}`);
  const methods = METHODS[type];
  return methods && Object.hasOwn(methods, name)
    ? (args, named) => methods[name](value as never, args, named)
    : undefined;
}

/** `value.name`, which falls back on an item. So a schema's `.items` is the method, as it is in Jinja. */
export function attributeOf(value: Value, name: string): Value {
  const own = ownAttributeOf(value, name);
  return own === undefined && value instanceof Map && !CHANGES_DICT.test(name) ? value.get(name) : own;
}

/** `value[key]`, which falls back on an attribute. */
export function itemOf(value: Value, key: Value): Value {
  if (value instanceof Map && isHashable(key) && value.has(keyIn(value, key))) return value.get(keyIn(value, key));
  if (isText(key)) return ownAttributeOf(value, asText(key));
  if (value === undefined) throw new Error("an undefined value has no items");
  if (!isInteger(key)) return undefined;
  if (value instanceof Markup) throw unsupported("an item of Markup");
  if (value instanceof View) return value.kind === "range" ? value.items.at(Number(key)) : undefined;
  return (typeof value === "string" ? [...value] : Array.isArray(value) ? value : []).at(Number(key));
}

export function sliceOf(value: Value, start: Value, stop: Value, by: Value): Value {
  if (value instanceof Markup) return new Markup(asText(sliceOf(value.text, start, stop, by)));
  if (typeof value !== "string" && !Array.isArray(value)) throw unsupported(`a slice of ${typeOf(value)}`);
  const items = [...value];
  const step = by === null ? 1 : asInteger(by);
  if (step === 0) throw new Error("a slice's step is zero");
  const [low, high] = step > 0 ? [0, items.length] : [-1, items.length - 1];
  const bound = (given: Value, otherwise: number): number => {
    if (given === null) return otherwise;
    const place = asInteger(given);
    return Math.max(low, Math.min(high, place < 0 ? place + items.length : place));
  };
  const [from, to] = step > 0 ? [bound(start, low), bound(stop, high)] : [bound(start, high), bound(stop, low)];
  const taken = Array.from({ length: Math.ceil((to - from) / step) }, (_, at) => items[from + at * step]);
  return typeof value === "string" ? taken.join("") : value instanceof Tuple ? tuple(taken) : taken;
}
