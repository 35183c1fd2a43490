// Which characters may come next in a number that must lie in a set. A number is written in plain digits or with an
// exponent.

import {
  bounded,
  compareDecimals,
  type Decimal,
  decimal,
  decimalKey,
  hasNumber,
  hasOtherNumber,
  magnitude,
  type NumberSet,
  negated,
  ONE,
  parseDecimal,
  plainDigits,
  ZERO,
} from "../schemas/decimals.ts";

/** An exponent stays within what a double can hold, so that no client reads a short text as zero or infinity. */
const MAX_EXPONENT = 307;
/** The exponents that programs write. Only these may bring digits into range that would not fit without an exponent. */
const USUAL_EXPONENTS = [
  [-MAX_EXPONENT, -5],
  [16, MAX_EXPONENT],
];
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/;
const BEGUN = /^(-?)(?:(0|[1-9]\d*)(?:\.(\d*))?(?:(?<=\d)[eE]([-+]?)(\d{0,3}))?)?$/;

export class NumberTexts {
  /** `barred` has the keys of numbers that are left out. */
  constructor(
    private readonly set: NumberSet,
    private readonly barred: ReadonlySet<string>,
  ) {}

  /** The texts of the set's one number, if it has just one. */
  only(): string[] | undefined {
    const { low, high } = this.set;
    if (!low || !high || compareDecimals(low.limit, high.limit) !== 0) return undefined;
    const power = magnitude(low.limit);
    const hasExponent = power < -4 || (power > 20 && low.limit.exponent > 20);
    const mantissa = plainDigits({ ...low.limit, exponent: low.limit.exponent - power });
    return [plainDigits(low.limit), ...(hasExponent ? [`${mantissa}e${power}`] : [])];
  }

  /** A canonical text with the same continuations. If only the sign is constrained, significant digits all become 1. */
  alike(text: string): string {
    const { low, high, step, notSteps } = this.set;
    const isBounded = [low, high].some((bound) => bound && bound.limit.digits !== 0n);
    if (isBounded || notSteps.length > 0 || this.barred.size > 0 || (step && compareDecimals(step, ONE) !== 0))
      return text;
    return text.replace(/^([-0.]*)([\d.]*)/, (_, zeros: string, rest: string) => zeros + rest.replace(/\d/g, "1"));
  }

  isWhole(text: string): boolean {
    return NUMBER.test(text) && this.has(parseDecimal(text), text[0] === "-", /[eE](.*)/.exec(text)?.[1]);
  }

  /** The characters after which some number of the set can still be finished. */
  after(text: string): string[] {
    return [..."0123456789-+.eE"].filter((character) => this.canFinish(text + character));
  }

  private has(value: Decimal, isNegative: boolean, exponent: string | number | undefined): boolean {
    if (value.digits === 0n && (isNegative || exponent !== undefined)) return false;
    if (exponent !== undefined && Math.abs(magnitude(value)) > MAX_EXPONENT) return false;
    return hasNumber(this.set, value) && !this.barred.has(decimalKey(value));
  }

  private canFinish(text: string): boolean {
    const [isBegun, minus, whole, fraction, sign, power] = BEGUN.exec(text) ?? [];
    if (!isBegun) return false;
    const { step } = this.set;
    const isNegative = minus === "-";
    // A client may read any number with a point or an exponent as a float, so an integer has neither.
    if (step && step.exponent >= 0 && (fraction ?? power) !== undefined) return false;
    if (whole === undefined) return this.hasBetween(ZERO, undefined, true);
    const [digits, places] = [BigInt(whole + (fraction ?? "")), fraction?.length ?? 0];
    if (power !== undefined) {
      for (let size = 0; size <= MAX_EXPONENT; size++)
        for (const exponent of sign === "-" ? [-size] : sign || power ? [size] : [size, -size]) {
          if (!String(size).startsWith(power) && !String(size).padStart(2, "0").startsWith(power)) continue;
          if (this.has(decimal(isNegative ? -digits : digits, exponent - places), isNegative, exponent)) return true;
        }
      return false;
    }
    const canShift = (least: number, most: number): boolean => this.canShift(digits, places, least, most, isNegative);
    // Zeros past the step's last digit would add nothing.
    const mayBePlain = !step || places <= Math.max(0, -step.exponent);
    if (mayBePlain && canShift(0, fraction === undefined && whole !== "0" ? Number.POSITIVE_INFINITY : 0)) return true;
    const isNormal = /^[1-9]$/.test(whole) && !(step && step.exponent >= 0);
    return isNormal && USUAL_EXPONENTS.some(([least, most]) => canShift(least, most));
  }

  /** Whether a number starts with these digits, once their point is moved right by from `least` to `most` places. */
  private canShift(digits: bigint, places: number, least: number, most: number, isNegative: boolean): boolean {
    const { low, high, step } = this.set;
    const [near, far] = (isNegative ? [high, low] : [low, high]).map(
      (bound) => bound && (isNegative ? negated(bound.limit) : bound.limit),
    );
    const smallest = [near, step].flatMap((size) => (size && size.digits > 0n ? magnitude(size) : []));
    const first = digits === 0n ? least : Math.max(...smallest) - magnitude(decimal(digits, -places));
    for (let shift = Math.max(least, first); shift <= most; shift++) {
      const from = decimal(digits, shift - places);
      if (far && compareDecimals(from, far) > 0) return false;
      if (this.hasBetween(from, decimal(digits + 1n, shift - places), isNegative)) return true;
      if (far && far.digits === 0n) return false;
    }
    return false;
  }

  /** Whether a number of this sign has a size from `from` to just under `to`. Zero is not negative. */
  private hasBetween(from: Decimal, to: Decimal | undefined, isNegative: boolean): boolean {
    const [near, far] = isNegative ? (["high", "low"] as const) : (["low", "high"] as const);
    const signed = (size: Decimal): Decimal => (isNegative ? negated(size) : size);
    const set = bounded(this.set, near, { limit: signed(from), isExclusive: isNegative && from.digits === 0n });
    return hasOtherNumber(to ? bounded(set, far, { limit: signed(to), isExclusive: true }) : set, this.barred);
  }
}
