// Jinja's filters of text and numbers, with transformers' own `tojson`, and the table of all filters.

import { dumps } from "../python-json.ts";
import { percentFormat } from "./python/formatting.ts";
import { ownAttributeOf, sliceOf } from "./python/members.ts";
import { abs, parseFloatText, parseIntText, round, toFloat } from "./python/numbers.ts";
import { operate } from "./python/operators.ts";
import { escapeHtml, str } from "./python/printing.ts";
import { capitalize, replace, SPACE, STRING_METHODS, splitFromRight, splitLines, strip } from "./python/strings.ts";
import {
  asInteger,
  asPlainText,
  asText,
  define,
  isInteger,
  isNumeric,
  isText,
  isTrue,
  itemsOf,
  lengthOf,
  lookUp,
  Markup,
  type Numeric,
  REQUIRED,
  refusing,
  tuple,
  typeOf,
  unsupported,
  type Value,
} from "./python/values.ts";
import { type Filter, mapping, SEQUENCE_FILTERS } from "./sequence-filters.ts";

/** Jinja2 has these too. A template that names one fails only if it gets that far. */
const UNSUPPORTED_FILTERS = "filesizeformat pprint random striptags urlencode urlize wordwrap xmlattr".split(" ");
const TITLE_WORD = new RegExp(String.raw`([^\-${SPACE}(\{\[<])([^\-${SPACE}(\{\[<]*)`, "gu");

/** Changes a value's text, and keeps it marked as safe if it was. */
const changed = (value: Value, change: (text: string) => string): Value =>
  value instanceof Markup ? new Markup(change(value.text)) : change(str(value));
const changing = (change: (text: string) => string): Filter => define({}, (value) => changed(value, change));

function asNumber(value: Value): Numeric {
  if (!isNumeric(value)) throw new Error(`a number was expected, not ${typeOf(value)}`);
  return value;
}

/** An indentation is given as a string, or as a number of spaces. */
const marginOf = (width: Value): string =>
  isText(width) ? asPlainText(width) : " ".repeat(Math.max(0, asInteger(width)));

function indent(value: Value, width: Value, first: Value, blank: Value): Value {
  const margin = marginOf(width);
  const lines = (text: string): string[] =>
    splitLines(`${text}\n`).map((line, at) =>
      (at === 0 ? isTrue(first) : isTrue(blank) || line) ? margin + line : line,
    );
  if (value instanceof Markup && /[&<>'"]/.test(margin)) throw unsupported("this margin for Markup");
  return changed(value, () => lines(asText(value)).join("\n"));
}

function truncate(value: Value, length: Value, cutsWords: Value, end: Value, leeway: Value): Value {
  const [kept, spare] = [asInteger(length) - lengthOf(asPlainText(end)), leeway === null ? 5 : asInteger(leeway)];
  if (kept < 0 || spare < 0) throw new Error("the length is less than the ending's, or the leeway is negative");
  if (lengthOf(value) <= asInteger(length) + spare) return value;
  const start = asText(sliceOf(asPlainText(value), null, BigInt(kept), null));
  return (isTrue(cutsWords) ? start : splitFromRight(start, " ", 1n)[0]) + asText(end);
}

/** Undefined if the value is no number. */
function floatOf(value: Value): number | undefined {
  if (value === undefined) throw new Error("an undefined value is no number");
  return isText(value) ? parseFloatText(asText(value)) : isNumeric(value) ? toFloat(value) : undefined;
}

function integerOf(value: Value, otherwise: Value, base: Value): Value {
  const whole = isInteger(value)
    ? BigInt(value)
    : isText(value)
      ? parseIntText(str(value), asInteger(base))
      : undefined;
  if (whole !== undefined) return whole;
  const float = floatOf(value) ?? Number.NaN;
  if (typeof value === "number" && Math.abs(value) === Number.POSITIVE_INFINITY) throw new Error("inf is no integer");
  return Number.isFinite(float) ? BigInt(Math.trunc(float)) : otherwise;
}

function rounded(value: Value, places: Value, method: Value): Value {
  if (method === "common")
    return places === null ? BigInt(round(asNumber(value), 0)) : round(asNumber(value), asInteger(places));
  const toWhole = lookUp({ ceil: Math.ceil, floor: Math.floor }, method, "rounding");
  const scale = operate("**", 10n, places);
  const large = asNumber(operate("*", asNumber(value), scale));
  return operate("/", typeof large === "number" ? BigInt(toWhole(large)) : large, scale);
}

const withDefault: Filter = define({ default_value: "", boolean: false }, (value, other, ifFalse) =>
  value === undefined || (isTrue(ifFalse) && !isTrue(value)) ? other : value,
);

export const FILTERS: Record<string, Filter> = {
  ...Object.fromEntries(UNSUPPORTED_FILTERS.map((name) => [name, refusing(`the filter ${name}`)])),
  ...SEQUENCE_FILTERS,
  map: mapping(() => FILTERS),
  default: withDefault,
  d: withDefault,
  attr: define({ name: REQUIRED }, (value, name) => ownAttributeOf(value, asText(name))),
  string: changing((text) => text),
  upper: changing((text) => text.toUpperCase()),
  lower: changing((text) => text.toLowerCase()),
  capitalize: changing(capitalize),
  title: define({}, (value) =>
    str(value).replace(TITLE_WORD, (_, first, rest) => first.toUpperCase() + rest.toLowerCase()),
  ),
  trim: define({ chars: null }, (value, chars) => changed(value, (text) => strip(text, chars, true, true))),
  center: define({ width: 80n }, (value, width) =>
    changed(value, (text) => asText(STRING_METHODS.center(text, [width], new Map()))),
  ),
  replace: define({ old: REQUIRED, new: REQUIRED, count: null }, (value, old, by, most) =>
    replace(str(value), str(old), str(by), most === null ? -1 : asInteger(most)),
  ),
  indent: define({ width: 4n, first: false, blank: false }, indent),
  truncate: define({ length: 255n, killwords: false, end: "...", leeway: null }, truncate),
  wordcount: define({}, (value) => BigInt(str(value).match(/[\p{L}\p{N}_]+/gu)?.length ?? 0)),
  format(value, args, named) {
    if (args.length > 0 && named.size > 0) throw new Error("format takes its values by place or by name, not both");
    return percentFormat(isText(value) ? asPlainText(value) : str(value), named.size > 0 ? named : tuple(args));
  },
  safe: define({}, (value) => new Markup(str(value))),
  escape: define({}, escapeHtml),
  e: define({}, escapeHtml),
  forceescape: define({}, (value) => escapeHtml(str(value))),
  tojson: define(
    { ensure_ascii: false, indent: null, separators: null, sort_keys: false },
    (value, ensureAscii, indent, separators, sortKeys) =>
      dumps(value, {
        ensureAscii: isTrue(ensureAscii),
        indent: indent === null ? undefined : marginOf(indent),
        separators: separators === null ? undefined : itemsOf(separators).map(asPlainText),
        sortKeys: isTrue(sortKeys),
      }),
  ),
  int: define({ default: 0n, base: 10n }, integerOf),
  float: define({ default: 0 }, (value, otherwise) => floatOf(value) ?? otherwise),
  abs: define({}, (value) => (typeof value === "number" ? Math.abs(value) : abs(BigInt(asNumber(value))))),
  round: define({ precision: 0n, method: "common" }, rounded),
};
