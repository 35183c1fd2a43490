// Exact decimal numbers, and the sets of them that bounds and `multipleOf` describe.

/** `digits` times ten to the `exponent`. The digits do not end in a zero, so each number has one form. */
export interface Decimal {
  digits: bigint;
  exponent: number;
}

export interface Bound {
  limit: Decimal;
  isExclusive: boolean;
}

export interface NumberSet {
  low?: Bound;
  high?: Bound;
  /** Each number is a multiple of this, and of none of `notSteps`. */
  step?: Decimal;
  notSteps: Decimal[];
}

export function decimal(digits: bigint, exponent: number): Decimal {
  if (digits === 0n) return { digits, exponent: 0 };
  const text = String(digits);
  let end = text.length;
  while (text[end - 1] === "0") end--;
  return { digits: end === text.length ? digits : BigInt(text.slice(0, end)), exponent: exponent + text.length - end };
}

export const ZERO = decimal(0n, 0);
export const ONE = decimal(1n, 0);

/** Parses the text of a JSON number. */
export function parseDecimal(text: string): Decimal {
  const [mantissa, exponent = "0"] = text.split(/e/i);
  const [whole, fraction = ""] = mantissa.split(".");
  return decimal(BigInt(whole + fraction), Number(exponent) - fraction.length);
}

export const negated = ({ digits, exponent }: Decimal): Decimal => ({ digits: -digits, exponent });
export const digitCount = ({ digits }: Decimal): number => String(digits < 0n ? -digits : digits).length;
/** The power of ten of the first digit. */
export const magnitude = (value: Decimal): number => value.exponent + digitCount(value) - 1;
export const decimalKey = ({ digits, exponent }: Decimal): string => `${digits}e${exponent}`;
const scaled = ({ digits, exponent }: Decimal, to: number): bigint => digits * 10n ** BigInt(exponent - to);

export function compareDecimals(a: Decimal, b: Decimal): number {
  const [signA, signB] = [a, b].map(({ digits }) => Math.sign(Number(digits)));
  if (signA !== signB || signA === 0) return signA - signB;
  if (magnitude(a) !== magnitude(b)) return signA * (magnitude(a) - magnitude(b));
  const unit = Math.min(a.exponent, b.exponent);
  return Number(scaled(a, unit) - scaled(b, unit));
}

export function isMultiple(value: Decimal, step: Decimal): boolean {
  // A power of ten brings only twos and fives, and the step has fewer than four of either for each of its digits.
  const shift = Math.min(value.exponent - step.exponent, 4 * digitCount(step));
  return value.digits === 0n || (shift >= 0 && (value.digits * 10n ** BigInt(shift)) % step.digits === 0n);
}

export function commonMultiple(a: Decimal, b: Decimal): Decimal {
  const unit = Math.min(a.exponent, b.exponent);
  let [divisor, rest] = [scaled(a, unit), scaled(b, unit)];
  while (rest > 0n) [divisor, rest] = [rest, divisor % rest];
  return decimal((scaled(a, unit) * scaled(b, unit)) / divisor, unit);
}

/** Writes a number in plain digits, with no exponent. */
export function plainDigits({ digits, exponent }: Decimal): string {
  if (digits < 0n) return `-${plainDigits({ digits: -digits, exponent })}`;
  if (exponent >= 0) return digits + "0".repeat(exponent);
  const padded = String(digits).padStart(1 - exponent, "0");
  return `${padded.slice(0, exponent)}.${padded.slice(exponent)}`;
}

/** Adds a bound to a set. Returns the same object if the bound excludes nothing more. */
export function bounded<Set extends NumberSet>(set: Set, side: "low" | "high", bound: Bound): Set {
  const order = set[side] ? compareDecimals(bound.limit, set[side].limit) * (side === "low" ? 1 : -1) : 1;
  return order > 0 || (order === 0 && bound.isExclusive) ? { ...set, [side]: bound } : set;
}

export function hasNumber({ low, high, step, notSteps }: NumberSet, value: Decimal): boolean {
  const isBeyond = (order: number, { isExclusive }: Bound): boolean => order > 0 || (order === 0 && isExclusive);
  if (low && isBeyond(compareDecimals(low.limit, value), low)) return false;
  if (high && isBeyond(compareDecimals(value, high.limit), high)) return false;
  return (!step || isMultiple(value, step)) && !notSteps.some((each) => isMultiple(value, each));
}

/** All the numbers of a set, or undefined if there are more than `most`. */
export function fewNumbers(set: NumberSet, most: number): Decimal[] | undefined {
  const { low, high, step, notSteps } = set;
  if (step && notSteps.some((each) => isMultiple(step, each))) return [];
  if (!low || !high) return undefined;
  if (!step && compareDecimals(low.limit, high.limit) < 0) return undefined;
  const found: Decimal[] = [];
  if (!step) found.push(...[low.limit].filter((value) => hasNumber(set, value)));
  else {
    const unit = Math.min(low.limit.exponent, high.limit.exponent, step.exponent);
    const [from, to, stride] = [low.limit, high.limit, step].map((value) => scaled(value, unit));
    for (let at = (from / stride) * stride; at <= to && found.length <= most; at += stride)
      if (hasNumber(set, decimal(at, unit))) found.push(decimal(at, unit));
  }
  return found.length > most ? undefined : found;
}

/** Whether the set has a number whose key is not among these. */
export const hasOtherNumber = (set: NumberSet, keys: ReadonlySet<string>): boolean =>
  fewNumbers(set, keys.size)?.some((value) => !keys.has(decimalKey(value))) ?? true;
