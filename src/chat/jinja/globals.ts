// The functions that every template has: Jinja's, and transformers' `raise_exception` and `strftime_now`.

import { str } from "./python/printing.ts";
import {
  asInteger,
  asText,
  type Callable,
  type Dict,
  dictOf,
  Instance,
  itemsOf,
  Namespace,
  REQUIRED,
  taking,
  unsupported,
  type Value,
  View,
} from "./python/values.ts";

/** The limit of Jinja's sandbox. */
const MAX_RANGE = 100_000;
const DAY_MILLISECONDS = 86_400_000;
/** The fields of `strftime` that stand for several, in the C locale. */
const COMPOUND_FIELDS: Record<string, string> = {
  c: "%a %b %e %H:%M:%S %Y",
  D: "%m/%d/%y",
  x: "%m/%d/%y",
  F: "%Y-%m-%d",
  T: "%H:%M:%S",
  X: "%H:%M:%S",
  R: "%H:%M",
  r: "%I:%M:%S %p",
  h: "%b",
};

/** Python's `strftime` on Linux, for a local time that has no zone. */
function strftime(date: Date, format: string): string {
  const [year, weekday, hour] = [date.getFullYear(), date.getDay(), date.getHours()];
  const day = Date.UTC(year, date.getMonth(), date.getDate());
  const daysIntoYear = (time: number): number =>
    (time - Date.UTC(new Date(time).getUTCFullYear(), 0)) / DAY_MILLISECONDS;
  const sinceMonday = (weekday + 6) % 7;
  // An ISO week belongs to the year of its Thursday.
  const thursday = day + (3 - sinceMonday) * DAY_MILLISECONDS;
  const numbers: Record<string, [value: number, width: number, fill?: string]> = {
    Y: [year, 4],
    y: [year % 100, 2],
    C: [Math.floor(year / 100), 2],
    m: [date.getMonth() + 1, 2],
    d: [date.getDate(), 2],
    e: [date.getDate(), 2, " "],
    j: [daysIntoYear(day) + 1, 3],
    H: [hour, 2],
    k: [hour, 2, " "],
    I: [hour % 12 || 12, 2],
    l: [hour % 12 || 12, 2, " "],
    M: [date.getMinutes(), 2],
    S: [date.getSeconds(), 2],
    s: [Math.floor(date.getTime() / 1000), 1],
    u: [sinceMonday + 1, 1],
    w: [weekday, 1],
    U: [Math.floor((daysIntoYear(day) + 7 - weekday) / 7), 2],
    W: [Math.floor((daysIntoYear(day) + 7 - sinceMonday) / 7), 2],
    V: [Math.floor(daysIntoYear(thursday) / 7) + 1, 2],
    G: [new Date(thursday).getUTCFullYear(), 4],
  };
  const [month, dayName] = [{ month: "long" } as const, { weekday: "long" } as const].map((part) =>
    date.toLocaleString("en-US", part),
  );
  const names: Record<string, string> = {
    B: month,
    b: month.slice(0, 3),
    A: dayName,
    a: dayName.slice(0, 3),
    p: hour < 12 ? "AM" : "PM",
  };
  const takingNoFlag: Record<string, string> = {
    "%P": names.p.toLowerCase(),
    "%f": String(date.getMilliseconds() * 1000).padStart(6, "0"),
    "%z": "",
    "%Z": "",
    "%n": "\n",
    "%t": "\t",
    "%%": "%",
  };
  return format.replace(/%([-_0^]?)(.?)/gs, (whole, flag, field) => {
    if (field in numbers) {
      const [value, width, fill = "0"] = numbers[field];
      return String(value).padStart(flag === "-" ? 0 : width, flag === "_" ? " " : flag === "0" ? "0" : fill);
    }
    const text =
      field in COMPOUND_FIELDS ? strftime(date, COMPOUND_FIELDS[field]) : (names[field] ?? takingNoFlag[whole]);
    if (text === undefined) throw unsupported(`the date field ${whole}`);
    return flag === "^" ? text.toUpperCase() : text;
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

function callable(...definition: Parameters<typeof taking<undefined>>): Callable {
  return taking(...definition).bind(undefined, undefined);
}

const refusing =
  (name: string): Callable =>
  () => {
    throw unsupported(name);
  };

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
