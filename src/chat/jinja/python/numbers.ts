// Python's arithmetic, rounding and reading of numbers. Floats are rounded as exact fractions, since JavaScript rounds a
// tie up where Python rounds it to even.

import { isInteger, type Numeric, unsupported } from "./values.ts";

/** The most bits of an integer power. Python refuses to print a longer integer. */
const MAX_POWER_BITS = 14_000;
/** Enough decimal places to tell any two floats apart. */
const EXACT_PLACES = 1100;

type Fraction = [numerator: bigint, denominator: bigint];

export const abs = (value: bigint): bigint => (value < 0n ? -value : value);
export const isNegative = (value: number): boolean => value < 0 || Object.is(value, -0);

export function toFloat(value: Numeric): number {
  if (typeof value === "bigint" && !Number.isFinite(Number(value)))
    throw new Error("an integer is too large for a float");
  return Number(value);
}

/** The magnitude of a finite number. */
function fractionOf(value: bigint | number): Fraction {
  if (typeof value === "bigint") return [abs(value), 1n];
  let [whole, denominator] = [Math.abs(value), 1n];
  for (; !Number.isInteger(whole); whole *= 2) denominator *= 2n;
  return [BigInt(whole), denominator];
}

function nearestFloat([numerator, denominator]: Fraction): number {
  const float = Number(`${(numerator * 10n ** BigInt(EXACT_PLACES)) / denominator}e-${EXACT_PLACES}`);
  if (!Number.isFinite(float)) throw new Error("the result is too large for a float");
  return float;
}

/** The magnitude of a finite number times 10 to the power of `places`, rounded with ties to even. */
export function roundScaled(value: bigint | number, places: number): bigint {
  if (Math.abs(places) > EXACT_PLACES) throw unsupported(`a precision of ${places}`);
  const [top, bottom] = fractionOf(value);
  const factor = 10n ** BigInt(Math.abs(places));
  const [numerator, denominator] = places < 0 ? [top, bottom * factor] : [top * factor, bottom];
  const whole = numerator / denominator;
  return whole + BigInt(2n * (numerator % denominator) + (whole % 2n) > denominator);
}

export function round(value: Numeric, places: number): Numeric {
  if (typeof value === "number")
    return Number.isFinite(value)
      ? Number(`${roundScaled(value, places)}e${-places}`) * (isNegative(value) ? -1 : 1)
      : value;
  const whole = BigInt(value);
  return places >= 0 ? whole : roundScaled(whole, places) * 10n ** BigInt(-places) * (whole < 0n ? -1n : 1n);
}

function power(a: Numeric, b: Numeric): Numeric {
  const [base, exponent] = [toFloat(a), toFloat(b)];
  if (!Number.isFinite(base) || !Number.isFinite(exponent)) throw unsupported("a power of inf or nan");
  if (base === 0 && exponent < 0) throw new Error("division by zero");
  if (!Number.isInteger(exponent)) {
    if (!Number.isFinite(base ** exponent)) throw unsupported("a power that is complex or too large");
    return base ** exponent;
  }
  // JavaScript multiplies repeatedly, which rounds at each step.
  const isWhole = isInteger(a) && isInteger(b) && exponent >= 0;
  const fraction = fractionOf(isWhole ? BigInt(a) : base);
  if (fraction.some((part) => part.toString(2).length * Math.abs(exponent) > MAX_POWER_BITS))
    throw unsupported("so large a power");
  if (isWhole) return BigInt(a) ** BigInt(b);
  const [top, bottom] = fraction.map((part) => part ** BigInt(Math.abs(exponent)));
  return nearestFloat(exponent < 0 ? [bottom, top] : [top, bottom]) * (isNegative(base) && exponent % 2 ? -1 : 1);
}

function integerArithmetic(operator: string, a: bigint, b: bigint): Numeric {
  if (operator === "+") return a + b;
  if (operator === "-") return a - b;
  if (operator === "*") return a * b;
  if (operator === "/") return nearestFloat([abs(a), abs(b)]) * (a < 0n === b < 0n ? 1 : -1);
  const remainder = ((a % b) + b) % b;
  return operator === "%" ? remainder : (a - remainder) / b;
}

function floatArithmetic(operator: string, a: number, b: number): number {
  if (operator === "+") return a + b;
  if (operator === "-") return a - b;
  if (operator === "*") return a * b;
  if (operator === "/") return a / b;
  // A remainder has the sign of the divisor.
  const remainder = a % b;
  const wraps = remainder !== 0 && remainder < 0 !== b < 0;
  if (operator === "%") return remainder === 0 ? 0 * Math.sign(b) : wraps ? remainder + b : remainder;
  const quotient = (a - remainder) / b - Number(wraps);
  if (quotient === 0) return isNegative(a / b) ? -0 : 0;
  return Math.floor(quotient) + Number(quotient - Math.floor(quotient) > 0.5);
}

export function arithmetic(operator: string, a: Numeric, b: Numeric): Numeric {
  if (operator === "**") return power(a, b);
  if (["/", "//", "%"].includes(operator) && Number(b) === 0) throw new Error("division by zero");
  return isInteger(a) && isInteger(b)
    ? integerArithmetic(operator, BigInt(a), BigInt(b))
    : floatArithmetic(operator, toFloat(a), toFloat(b));
}

function numeral(text: string): string {
  if (/[\p{Nd}--[0-9]]/v.test(text)) throw unsupported("reading digits of another script");
  return text
    .replace(/^\p{White_Space}+/u, "")
    .replace(/(?<!\p{White_Space})\p{White_Space}+$/u, "")
    .toLowerCase();
}

const BASE_PREFIXES: Record<number, string> = { 2: "0b", 8: "0o", 10: "", 16: "0x" };

/** Python's `int` of a string. Undefined if it is no integer. */
export function parseIntText(text: string, base: number): bigint | undefined {
  const prefix = BASE_PREFIXES[base];
  if (prefix === undefined) throw unsupported(`the base ${base}`);
  const digit = `[${"0123456789abcdef".slice(0, base)}]`;
  const pattern = new RegExp(`^([-+]?)${prefix && `(?:${prefix}_?)?`}(${digit}+(?:_${digit}+)*)$`);
  const [, sign, digits] = pattern.exec(numeral(text)) ?? [];
  return digits === undefined ? undefined : BigInt(prefix + digits.replaceAll("_", "")) * (sign === "-" ? -1n : 1n);
}

/** Python's `float` of a string. Undefined if it is no number. */
export function parseFloatText(text: string): number | undefined {
  const plain = numeral(text).replace(/(?<=\d)_(?=\d)/g, "");
  const isNumber = /^[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$/.test(plain);
  return isNumber ? Number(plain.replace(/inf.*/, "Infinity")) : undefined;
}
