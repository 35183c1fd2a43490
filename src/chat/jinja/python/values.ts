// A template's values, which behave as Python's. An integer is a bigint, a float a number, a dict a Map, and Jinja's
// Undefined is undefined. Whatever is not done exactly as Python does it throws.

import { isObject, keysOf, numberSource } from "../../json.ts";

export class Tuple extends Array<Value> {
  static override get [Symbol.species](): ArrayConstructor {
    return Array;
  }
}

/** What the `safe` and `escape` filters give: a string that escapes the HTML in any string that is added to it. */
export class Markup {
  constructor(readonly text: string) {}
}

/** A range, or a dict's keys, values or items. */
export class View {
  constructor(
    readonly kind: "range" | "dict_keys" | "dict_values" | "dict_items",
    readonly items: Value[],
    /** A range's start, stop and step. */
    readonly bounds: bigint[] = [],
  ) {}
}

/** What filters such as `map` give. It can be read once, is always true, and has no length. */
export class Lazy {
  constructor(readonly iterator: Iterator<Value>) {}
}

/** An object that has only attributes, such as `loop`. */
export class Instance {
  constructor(
    readonly kind: string,
    readonly attribute: (name: string) => Value,
    readonly call?: Callable,
  ) {}
}

export class Namespace extends Instance {
  constructor(readonly members: Dict) {
    super("namespace", (name) => members.get(name));
  }
}

export type Dict = Map<Value, Value>;
export type Callable = (args: Value[], named: Dict) => Value;
export type Numeric = boolean | bigint | number;
type Scalar = undefined | null | Numeric | string;
export type Value = Scalar | Value[] | Map<Value, Value> | Callable | Markup | View | Lazy | Instance;

/** Unicode keeps these for a program's inner use. The renderer marks content with them, so nothing may escape them. */
export const MARKS = "\ufdd0\ufdd1\ufdd2";

export const tuple = (items: Iterable<Value>): Tuple => Tuple.from(items);

/** Converts JSON as `parseExactly` returns it. `mapText` is applied to every key and string. */
export const fromJson = (json: unknown, mapText?: (text: string) => string): Value =>
  fromJsonAt({ json }, "json", mapText);

/** Converts `holder[key]`. Only a number's holder knows whether it was written as an integer or as a float. */
export function fromJsonAt(holder: object, key: string, mapText: (text: string) => string = String): Value {
  const json = Object(holder)[key];
  if (Array.isArray(json)) return json.map((_, index) => fromJsonAt(json, String(index), mapText));
  if (isObject(json)) return new Map(keysOf(json).map((name) => [mapText(name), fromJsonAt(json, name, mapText)]));
  if (typeof json !== "number") return typeof json === "string" ? mapText(json) : (json ?? null);
  const source = numberSource(holder, key);
  return /^-?\d+$/.test(source) ? BigInt(source) : json;
}

const SCALAR_TYPES: Record<string, string> = { boolean: "bool", bigint: "int", number: "float", string: "str" };

/** The name of a value's type. */
export function typeOf(value: Value): string {
  if (value === null) return "none";
  if (typeof value !== "object") return SCALAR_TYPES[typeof value] ?? typeof value;
  if (Array.isArray(value)) return value instanceof Tuple ? "tuple" : "list";
  if (value instanceof Map) return "dict";
  return value instanceof Markup ? "Markup" : value instanceof Lazy ? "generator" : value.kind;
}

/** The error for what Jinja2 can do and this interpreter cannot. */
export const unsupported = (what: string): Error => new Error(`${what} is not supported`);

/** Stands for a function of Jinja2's that this interpreter lacks. */
export const refusing = (what: string) => (): never => {
  throw unsupported(what);
};

export function lookUp<T>(table: Record<string, T>, name: Value, kind: string): T {
  if (Object.hasOwn(table, asText(name))) return table[asText(name)];
  throw new Error(`there is no ${kind} named ${asText(name)}`);
}

export const isNumeric = (value: Value): value is Numeric => isInteger(value) || typeof value === "number";
export const isInteger = (value: Value): value is boolean | bigint =>
  typeof value === "bigint" || typeof value === "boolean";
export const isText = (value: Value): value is string | Markup => typeof value === "string" || value instanceof Markup;

export function asText(value: Value): string {
  if (!isText(value)) throw new Error(`a string was expected, not ${typeOf(value)}`);
  return typeof value === "string" ? value : value.text;
}

/** Like `asText`, but refuses Markup, where it would behave differently from its text. */
export function asPlainText(value: Value): string {
  if (value instanceof Markup) throw unsupported("this use of Markup");
  return asText(value);
}

export function asInteger(value: Value): number {
  if (!isInteger(value)) throw new Error(`an integer was expected, not ${typeOf(value)}`);
  if (BigInt.asIntN(64, BigInt(value)) !== BigInt(value)) throw new Error(`${value} is too large`);
  return Number(value);
}

export function isTrue(value: Value): boolean {
  if (typeof value === "number") return value !== 0;
  if (value instanceof Markup) return value.text !== "";
  return Array.isArray(value) || value instanceof Map || value instanceof View ? lengthOf(value) > 0 : Boolean(value);
}

export function lengthOf(value: Value): number {
  if (value instanceof Map) return value.size;
  if (value instanceof Lazy) throw new Error("a generator has no length");
  return Array.isArray(value) ? value.length : itemsOf(value).length;
}

export function iterate(value: Value): Iterable<Value> {
  if (value === undefined) return [];
  if (Array.isArray(value)) return value;
  if (isText(value)) return asText(value);
  if (value instanceof Map) return value.keys();
  if (value instanceof View) return value.items;
  // Leaving a JavaScript loop closes its generator, where a Python generator can go on.
  if (value instanceof Lazy) return { [Symbol.iterator]: () => ({ next: () => value.iterator.next() }) };
  throw new Error(`${typeOf(value)} is not iterable`);
}

export const itemsOf = (value: Value): Value[] => [...iterate(value)];

export const isHashable = (value: Value): boolean =>
  value instanceof Tuple ? value.every(isHashable) : !/^(list|dict|dict_keys|dict_items)$/.test(typeOf(value));

/** The dict's own key that equals this one, as 1 equals 1.0 and True. Otherwise the key itself. */
export function keyIn(dict: Dict, key: Value): Value {
  if (isText(key)) return asText(key);
  if (!isHashable(key)) throw new Error(`a ${typeOf(key)} cannot be a key`);
  if (dict.has(key)) return key;
  for (const own of dict.keys()) if (equals(own, key)) return own;
  return key;
}

export function dictOf(pairs: Iterable<Value[]>): Dict {
  const dict: Dict = new Map();
  for (const [key, value] of pairs) {
    // A Map would keep neither as it is.
    if (key instanceof Markup || Object.is(key, -0)) throw unsupported("Markup or -0.0 as a key");
    dict.set(keyIn(dict, key), value);
  }
  return dict;
}

export function equals(a: Value, b: Value): boolean {
  if (isText(a) && isText(b)) return asText(a) === asText(b);
  if (isNumeric(a) && isNumeric(b)) return compare(a, b) === 0;
  if (a === b) return true;
  if (Array.isArray(a) && Array.isArray(b))
    return typeOf(a) === typeOf(b) && a.length === b.length && a.every((item, at) => equals(item, b[at]));
  if (a instanceof Map && b instanceof Map)
    return a.size === b.size && [...a].every(([key, item]) => contains(b, key) && equals(item, b.get(keyIn(b, key))));
  if ((a instanceof View && b instanceof View) || (typeof a === "function" && typeof b === "function"))
    throw unsupported(`comparing ${typeOf(a)} with ${typeOf(b)}`);
  return false;
}

/** Negative if `a` is less, and NaN if a number is. */
export function compare(a: Value, b: Value): number {
  if (isNumeric(a) && isNumeric(b)) return a < b ? -1 : a > b ? 1 : a <= b ? 0 : Number.NaN;
  if (isText(a) && isText(b)) return Buffer.compare(Buffer.from(asText(a)), Buffer.from(asText(b)));
  if (!Array.isArray(a) || !Array.isArray(b) || typeOf(a) !== typeOf(b))
    throw new Error(`${typeOf(a)} and ${typeOf(b)} have no order`);
  const at = a.findIndex((item, index) => index >= b.length || !equals(item, b[index]));
  return at < 0 || at >= b.length ? a.length - b.length : compare(a[at], b[at]);
}

export function contains(whole: Value, part: Value): boolean {
  if (isText(whole)) return asText(whole).includes(asText(part));
  if (whole instanceof Map) return whole.has(keyIn(whole, part));
  const isPair = typeOf(whole) === "dict_items" && part instanceof Tuple && part.length === 2;
  if (!isHashable(isPair ? part[0] : typeOf(whole) === "dict_keys" ? part : null))
    throw new Error(`a ${typeOf(part)} cannot be a key`);
  for (const item of iterate(whole)) if (equals(item, part)) return true;
  return false;
}

/** Stands in place of the default of a required parameter. */
export const REQUIRED = Symbol("required");

export type BuiltinMethod<Self> = (self: Self, args: Value[], named: Dict) => Value;

/** Defines a function with these parameters and defaults. As in Python, an argument is passed by position or by name. */
export function define<Self = Value>(
  parameters: Record<string, Value | typeof REQUIRED>,
  run: (self: Self, ...args: Value[]) => Value,
): BuiltinMethod<Self> {
  const names = Object.keys(parameters);
  return (self, args, named) => {
    if (args.length > names.length) throw new Error(`${args.length} arguments are given for ${names.length}`);
    for (const name of named.keys())
      if (names.indexOf(name as string) < args.length) throw new Error(`the argument ${name} is unexpected`);
    const values = names.map((name, at) => {
      const value = at < args.length ? args[at] : named.has(name) ? named.get(name) : parameters[name];
      if (value === REQUIRED) throw new Error(`the argument ${name} is missing`);
      return value;
    });
    return run(self, ...values);
  };
}

/** Like `define`, for Python's built-in methods, most of which take no keyword arguments. */
export function positional<Self = Value>(...definition: Parameters<typeof define<Self>>): BuiltinMethod<Self> {
  const method = define(...definition);
  return (self, args, named) => {
    if (named.size > 0) throw new Error("this method takes no named arguments");
    return method(self, args, named);
  };
}
