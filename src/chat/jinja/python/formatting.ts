// Python's two ways to fill in a string: the % operator and `str.format`.

import { abs, isNegative, roundScaled, toFloat } from "./numbers.ts";
import { repr, str } from "./printing.ts";
import { type Dict, isInteger, isNumeric, isText, Tuple, typeOf, unsupported, type Value } from "./values.ts";

interface Field {
  type: string;
  fill: string;
  /** `=` pads between the sign and the digits. */
  align: string;
  /** What stands before a number that is not negative. */
  sign: string;
  width: number;
  precision: number | undefined;
}

const BASES: Record<string, number> = { d: 10, i: 10, u: 10, x: 16, X: 16, o: 8, b: 2 };
const DEFAULT_PRECISION = 6;

function fixed(value: number, places: number): string {
  const digits = String(roundScaled(value, places)).padStart(places + 1, "0");
  return places > 0 ? `${digits.slice(0, -places)}.${digits.slice(-places)}` : digits;
}

function scientific(value: number, places: number): [mantissa: string, exponent: number] {
  // So many digits are never rounded up to the next power of ten.
  const exponent = Number(value.toExponential(100).split("e")[1]);
  const digits = String(roundScaled(value, places - exponent)).padStart(places + 1, "0");
  return [digits[0] + (places > 0 ? `.${digits.slice(1, places + 1)}` : ""), exponent + digits.length - places - 1];
}

/** The magnitude of a float, for the types `f`, `e` and `g`. */
function floatDigits(value: number, type: string, precision: number): string {
  if (!Number.isFinite(value)) return repr(Math.abs(value));
  if (type === "f") return fixed(value, precision);
  const places = type === "g" ? Math.max(0, precision - 1) : precision;
  const [mantissa, exponent] = scientific(value, places);
  const suffix = `e${exponent < 0 ? "-" : "+"}${String(Math.abs(exponent)).padStart(2, "0")}`;
  if (type === "e") return mantissa + suffix;
  const short = (digits: string): string => (digits.includes(".") ? digits.replace(/\.?0*$/, "") : digits);
  return exponent < -4 || exponent > places ? short(mantissa) + suffix : short(fixed(value, places - exponent));
}

/** A number's sign and digits. */
function numberParts(value: Value, { type, sign, precision }: Field): [string, string] {
  const cased = (digits: string): string => (/[A-Z]/.test(type) ? digits.toUpperCase() : digits);
  if (type in BASES && isInteger(value)) {
    const digits = abs(BigInt(value)).toString(BASES[type]);
    return [BigInt(value) < 0n ? "-" : sign, cased(digits).padStart(precision ?? 0, "0")];
  }
  if (!/^[feg%]$/i.test(type) || !isNumeric(value)) throw new Error(`${typeOf(value)} cannot be formatted as ${type}`);
  const float = toFloat(value);
  const places = precision ?? DEFAULT_PRECISION;
  const digits =
    type === "%" ? `${floatDigits(float * 100, "f", places)}%` : cased(floatDigits(float, type.toLowerCase(), places));
  return [isNegative(float) ? "-" : sign, digits];
}

function padded([sign, body]: [string, string], { fill, align, width }: Field): string {
  const room = width && Math.max(0, width - sign.length - [...body].length);
  if (align === "=") return sign + fill.repeat(room) + body;
  const left = align === ">" ? room : align === "^" ? Math.floor(room / 2) : 0;
  return fill.repeat(left) + sign + body + fill.repeat(room - left);
}

const cut = (text: string, { precision }: Field): string =>
  precision === undefined ? text : [...text].slice(0, precision).join("");

/** `format % given` */
export function percentFormat(format: string, given: Value): string {
  const left = given instanceof Tuple ? [...given] : [given];
  const text = format.replace(/%(?:\(([^()]*)\))?([-+ 0]*)(\d*)(?:\.(\d*))?(.?)/gs, (whole, key, flags, ...rest) => {
    const [width, precision, type] = rest;
    if (whole === "%%") return "%";
    if (!/^[srdiuxXofFeEgG]$/.test(type)) throw unsupported(`the format ${whole}`);
    if (key !== undefined) {
      if (!(given instanceof Map && given.has(key))) throw new Error(`there is no value for ${whole}`);
      left.splice(0, 1, given.get(key));
    }
    if (left.length === 0) throw new Error(`there is no value for ${whole}`);
    const value = left.shift();
    const isString = type === "s" || type === "r";
    const hasZeros = !isString && flags.includes("0") && !flags.includes("-");
    const field: Field = {
      type,
      fill: hasZeros ? "0" : " ",
      align: hasZeros ? "=" : flags.includes("-") ? "<" : ">",
      sign: ["+", " "].find((flag) => flags.includes(flag)) ?? "",
      width: Number(width),
      precision: precision === undefined ? undefined : Number(precision),
    };
    if (isString) return padded(["", cut(type === "s" ? str(value) : repr(value), field)], field);
    const isTruncated = BASES[type] === 10 && typeof value === "number";
    return padded(numberParts(isTruncated ? BigInt(Math.trunc(value)) : value, field), field);
  });
  // Python takes these for mappings, which need not be used.
  if (left.length > 0 && !["dict", "list", "range", "undefined"].includes(typeOf(given)))
    throw new Error("the format has no place for some of its values");
  return text;
}

/** Python's `format(value, spec)`. */
function formatValue(value: Value, spec: string): string {
  if (spec === "") return str(value);
  const parts = /^(?:(.)?([<>^=]))?([-+ ])?(0)?(\d*)([,_])?(?:\.(\d+))?([sdxXobfFeEgG%])?$/su.exec(spec);
  const refusal = unsupported(`the format ${spec} for ${typeOf(value)}`);
  if (!parts) throw refusal;
  const [, fill, align, sign, zero, width, separator, precision, type] = parts;
  const field: Field = {
    type: type ?? (isText(value) ? "s" : isInteger(value) ? "d" : ""),
    fill: fill ?? zero ?? " ",
    align: align ?? (isText(value) ? "<" : zero ? "=" : ">"),
    sign: sign === "-" ? "" : (sign ?? ""),
    width: Number(width),
    precision: precision === undefined ? undefined : Number(precision),
  };
  if (isText(value)) {
    if (field.type !== "s" || sign || separator || align === "=") throw refusal;
    return padded(["", cut(str(value), field)], field);
  }
  const base = BASES[field.type];
  if ((precision && (base || !type)) || (separator && (field.fill === "0" || (base ?? 10) !== 10))) throw refusal;
  const [lead, digits] =
    typeof value === "number" && !type
      ? [isNegative(value) ? "-" : field.sign, repr(Math.abs(value))]
      : numberParts(value, field);
  const grouped = digits.replace(/^\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, separator ?? ""));
  return padded([lead, grouped], field);
}

/** `format.format(*args, **named)` */
export function braceFormat(format: string, args: Value[], named: Dict): string {
  let [next, isNumbered] = [0, false];
  return format.replace(/\{\{|\}\}|\{(\w*)(?:!([rs]))?(?::([^{}]*))?\}|[{}]/g, (whole, key, conversion, spec = "") => {
    if (whole.length === 1) throw unsupported(`a field of the format ${repr(format)}`);
    if (key === undefined) return whole[0];
    isNumbered ||= /^\d+$/.test(key);
    const place = key === "" ? next++ : /^\d+$/.test(key) ? Number(key) : undefined;
    if (isNumbered && next > 0) throw new Error("a format numbers only some of its fields");
    if (place === undefined ? !named.has(key) : place >= args.length) throw new Error(`there is no value for ${whole}`);
    const value = place === undefined ? named.get(key) : args[place];
    return formatValue(conversion === "r" ? repr(value) : conversion ? str(value) : value, spec);
  });
}
