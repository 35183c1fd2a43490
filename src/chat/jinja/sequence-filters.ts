// Jinja's filters of sequences and dicts.

import { GroupTuple, itemOf } from "./python/members.ts";
import { operate } from "./python/operators.ts";
import { str } from "./python/printing.ts";
import {
  asInteger,
  asText,
  type BuiltinMethod,
  compare,
  type Dict,
  define,
  equals,
  isText,
  isTrue,
  itemsOf,
  iterate,
  keyIn,
  Lazy,
  lengthOf,
  lookUp,
  Markup,
  REQUIRED,
  tuple,
  typeOf,
  unsupported,
  type Value,
} from "./python/values.ts";
import { TESTS } from "./tests.ts";

export type Filter = BuiltinMethod<Value>;
type Getter = (item: Value) => Value;

/** Follows a path such as `function.name`. `otherwise` stands for an undefined step, unless it is none. */
function getter(path: Value, otherwise?: Value): Getter {
  const steps = isText(path)
    ? str(path)
        .split(".")
        .map((step) => (/^\d+$/.test(step) ? BigInt(step) : step))
    : [path];
  const follow = (item: Value, step: Value): Value => {
    const found = itemOf(item, step);
    return found === undefined ? (otherwise ?? undefined) : found;
  };
  return path === null ? (item) => item : (item) => steps.reduce(follow, item);
}

const folding =
  (get: Getter, keepsCase: Value): Getter =>
  (item) => {
    const value = get(item);
    return isText(value) && !isTrue(keepsCase) ? asText(value).toLowerCase() : value;
  };

function ordered(a: Value, b: Value): number {
  const order = compare(a, b);
  if (Number.isNaN(order)) throw unsupported("sorting nan");
  return order;
}

function sorted(items: Value[], key: Getter, reverse: Value): Value[] {
  const direction = asInteger(reverse) ? -1 : 1;
  const keyed = items.map((item) => [key(item), item]);
  return keyed.sort(([a], [b]) => direction * ordered(a, b)).map(([, item]) => item);
}

function pairsOf(value: Value): Value[] {
  if (!(value instanceof Map)) throw new Error(`${typeOf(value)} has no pairs of keys and values`);
  return [...value].map(tuple);
}

const extreme = (direction: number): Filter =>
  define({ case_sensitive: false, attribute: null }, (value, keepsCase, path) => {
    const keyed = itemsOf(value).map((item) => [folding(getter(path), keepsCase)(item), item]);
    if (keyed.length === 0) return undefined;
    return keyed.reduce((best, next) => (direction * ordered(next[0], best[0]) > 0 ? next : best))[1];
  });

/** Nothing of `run` happens, its errors included, until the result is read. */
const lazy =
  <Args extends unknown[]>(run: (...args: Args) => Generator<Value>) =>
  (...args: Args): Value =>
    new Lazy(run(...args));

const selecting = (keeps: boolean, byAttribute: boolean): Filter =>
  lazy(function* (value: Value, args: Value[], named: Dict) {
    if (!isTrue(value)) return;
    if (byAttribute && args.length === 0) throw new Error("the attribute's name is missing");
    const [path, ...test] = byAttribute ? args : [null, ...args];
    const get = getter(path);
    for (const item of iterate(value)) {
      const verdict = test.length > 0 ? lookUp(TESTS, test[0], "test")(get(item), test.slice(1), named) : get(item);
      if (isTrue(verdict) === keeps) yield item;
    }
  });

/** The `map` filter, which applies any of `filters`. */
export const mapping = (filters: () => Record<string, Filter>): Filter =>
  lazy(function* (value: Value, args: Value[], named: Dict) {
    if (!isTrue(value)) return;
    if (args.length === 0 && !named.has("attribute")) throw new Error("map needs a filter or an attribute");
    const byAttribute = define({ attribute: REQUIRED, default: null }, (item, path, otherwise) =>
      getter(path, otherwise)(item),
    );
    for (const item of iterate(value))
      yield (args.length === 0 ? byAttribute : lookUp(filters(), args[0], "filter"))(item, args.slice(1), named);
  });

function* unique(value: Value, keepsCase: Value, path: Value): Generator<Value> {
  const seen: Dict = new Map();
  for (const item of iterate(value)) {
    const key = keyIn(seen, folding(getter(path), keepsCase)(item));
    if (seen.has(key)) continue;
    seen.set(key, null);
    yield item;
  }
}

function positiveCount(value: Value): number {
  if (asInteger(value) < 1) throw unsupported("a count below 1");
  return asInteger(value);
}

function* batches(value: Value, count: Value, fill: Value): Generator<Value> {
  const [items, size] = [itemsOf(value), positiveCount(count)];
  for (let at = 0; at < items.length; at += size) {
    const batch = items.slice(at, at + size);
    yield fill === null ? batch : operate("+", batch, operate("*", [fill], BigInt(size - batch.length)));
  }
}

function* columns(value: Value, count: Value, fill: Value): Generator<Value> {
  const [items, total] = [itemsOf(value), positiveCount(count)];
  const [size, longer] = [Math.floor(items.length / total), items.length % total];
  const start = (column: number): number => column * size + Math.min(column, longer);
  for (let column = 0; column < total; column++)
    yield [...items.slice(start(column), start(column + 1)), ...(fill !== null && column >= longer ? [fill] : [])];
}

function groups(value: Value, path: Value, otherwise: Value, keepsCase: Value): Value {
  const key = folding(getter(path, otherwise), keepsCase);
  const runs: Value[][] = [];
  for (const item of sorted(itemsOf(value), key, false)) {
    const run = runs.at(-1);
    if (run && equals(key(run[0]), key(item))) run.push(item);
    else runs.push([item]);
  }
  return runs.map((run) => GroupTuple.from([getter(path, otherwise)(run[0]), run]));
}

const length: Filter = define({}, (value) => BigInt(lengthOf(value)));

export const SEQUENCE_FILTERS: Record<string, Filter> = {
  length,
  count: length,
  list: define({}, itemsOf),
  first: define({}, (value) => iterate(value)[Symbol.iterator]().next().value),
  last: define({}, (value) => {
    if (value instanceof Lazy || value instanceof Markup) throw unsupported(`the last item of a ${typeOf(value)}`);
    return itemsOf(value).at(-1);
  }),
  reverse: define({}, (value) => {
    const items = itemsOf(value).reverse();
    if (isText(value)) return value instanceof Markup ? new Markup(items.join("")) : items.join("");
    return value instanceof Lazy ? items : new Lazy(items.values());
  }),
  join: define({ d: "", attribute: null }, (value, by, path) =>
    itemsOf(value).map(getter(path)).map(str).join(str(by)),
  ),
  items: define(
    {},
    lazy(function* (value: Value) {
      if (value !== undefined) yield* pairsOf(value);
    }),
  ),
  sort: define({ reverse: false, case_sensitive: false, attribute: null }, (value, reverse, keepsCase, paths) => {
    const keys = (isText(paths) ? str(paths).split(",") : [paths]).map((path) => folding(getter(path), keepsCase));
    return sorted(itemsOf(value), (item) => keys.map((key) => key(item)), reverse);
  }),
  dictsort: define({ case_sensitive: false, by: "key", reverse: false }, (value, keepsCase, by, reverse) =>
    sorted(pairsOf(value), folding(getter(lookUp({ key: 0n, value: 1n }, by, "order")), keepsCase), reverse),
  ),
  min: extreme(-1),
  max: extreme(1),
  sum: define({ attribute: null, start: 0n }, (value, path, start) => {
    if (isText(start)) throw new Error("strings cannot be summed");
    return itemsOf(value).reduce((total: Value, item) => operate("+", total, getter(path)(item)), start);
  }),
  unique: define({ case_sensitive: false, attribute: null }, lazy(unique)),
  batch: define({ linecount: REQUIRED, fill_with: null }, lazy(batches)),
  slice: define({ slices: REQUIRED, fill_with: null }, lazy(columns)),
  groupby: define({ attribute: REQUIRED, default: null, case_sensitive: false }, groups),
  select: selecting(true, false),
  reject: selecting(false, false),
  selectattr: selecting(true, true),
  rejectattr: selecting(false, true),
};
