// The functions that every template has: Jinja's, and transformers' `raise_exception` and `strftime_now`.

import { timeFormat } from "d3-time-format";
import { str } from "./python/printing.ts";
import {
  asInteger,
  asText,
  type Callable,
  type Dict,
  define,
  dictOf,
  Instance,
  itemsOf,
  Namespace,
  REQUIRED,
  refusing,
  unsupported,
  type Value,
  View,
} from "./python/values.ts";

/** The limit of Jinja's sandbox. */
const MAX_RANGE = 100_000;
/** The fields of `strftime` that d3 lacks or writes otherwise, in terms of its own, for the C locale. */
const DATE_ALIASES: Record<string, string> = {
  c: "%a %b %e %H:%M:%S %Y",
  D: "%m/%d/%y",
  x: "%m/%d/%y",
  F: "%Y-%m-%d",
  T: "%H:%M:%S",
  X: "%H:%M:%S",
  R: "%H:%M",
  r: "%I:%M:%S %p",
  h: "%b",
  k: "%_H",
  l: "%_I",
};
/** The fields that d3 writes as Python does. */
const SHARED_DATE_FIELD = /^%(f|[-_0^]?[aAbBdeGHIjmMpsSuUVwWyY])$/;
const FIXED_DATE_FIELDS: Record<string, string> = { "%z": "", "%Z": "", "%n": "\n", "%t": "\t", "%%": "%" };

/** Python's `strftime` on Linux, for a local time that has no zone. */
function strftime(date: Date, format: string): string {
  return format.replace(/%(\^|([-_0]))?(.?)/gs, (whole, flag, padding: string | undefined, field) => {
    if (whole in FIXED_DATE_FIELDS) return FIXED_DATE_FIELDS[whole];
    if (whole === "%P") return timeFormat("%p")(date).toLowerCase();
    if (field === "C") return String(Math.floor(date.getFullYear() / 100));
    const spec = SHARED_DATE_FIELD.test(whole)
      ? whole.replace("^", "")
      : DATE_ALIASES[field]?.replace("_", padding ?? "_");
    if (!spec) throw unsupported(`the date field ${whole}`);
    return flag === "^" ? timeFormat(spec)(date).toUpperCase() : timeFormat(spec)(date);
  });
}

function dict(args: Value[], named: Dict): Dict {
  if (args.length > 1 || args.includes(undefined)) throw new Error("a dict is made from one dict or list of pairs");
  const [given] = args;
  const pairs = given instanceof Map ? [...given] : itemsOf(given).map(itemsOf);
  if (pairs.some((pair) => pair.length !== 2)) throw new Error("a dict is made from pairs");
  return dictOf([...pairs, ...named]);
}

export function setAttribute({ members }: Namespace, name: Value, value: Value): void {
  if (typeof name === "string" && name.startsWith("_"))
    throw new Error(`a namespace cannot have the attribute ${name}`);
  members.set(name, value);
}

function namespace(args: Value[], named: Dict): Namespace {
  const made = new Namespace(new Map());
  for (const [name, value] of dict(args, named)) setAttribute(made, name, value);
  return made;
}

function range(args: Value[], named: Dict): View {
  const bounds = (args.length === 1 ? [0n, ...args] : args).map(asInteger);
  const [from, to, step = 1] = bounds;
  if (args.length < 1 || args.length > 3 || named.size > 0 || step === 0)
    throw new Error("a range has wrong arguments");
  const length = Math.ceil((to - from) / step);
  if (length > MAX_RANGE || !bounds.every(Number.isSafeInteger))
    throw new Error(`a range is over the limit of ${MAX_RANGE}`);
  const items = Array.from({ length }, (_, at) => BigInt(from + at * step));
  return new View("range", items, [from, to, step].map(BigInt));
}

function callable(...definition: Parameters<typeof define<undefined>>): Callable {
  return define(...definition).bind(undefined, undefined);
}

export const globalsAt = (date: Date): Record<string, Value> => ({
  dict,
  namespace,
  range,
  self: new Instance("template", () => undefined),
  cycler: refusing("cycler"),
  lipsum: refusing("lipsum"),
  joiner: callable({ sep: ", " }, (_, separator) => {
    let calls = 0;
    return callable({}, () => (calls++ === 0 ? "" : separator));
  }),
  raise_exception: callable({ message: REQUIRED }, (_, message) => {
    throw new Error(str(message));
  }),
  strftime_now: callable({ format: REQUIRED }, (_, format) => strftime(date, asText(format))),
});
