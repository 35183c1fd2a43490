// Narrows a case of arrays by a condition on its items, or by that condition's negation.

import type { CaseSplitter, Term, Terms } from "./terms.ts";

export interface ArrayCase {
  type: "array";
  min: number;
  max: number;
  prefix: Term[];
  rest: Term;
  isUnique: boolean;
  /** Some item from this index on must fit. */
  demands: { from: number; value: Term }[];
}

export class ArrayCases {
  constructor(
    private readonly terms: Terms,
    private readonly cases: CaseSplitter,
  ) {}

  /** The arrays whose items fit `prefix` and then `rest`, or with `holds` false, those in which some item does not. */
  withItems(array: ArrayCase, { prefix, rest }: Pick<ArrayCase, "prefix" | "rest">, holds: boolean): ArrayCase[] {
    const { terms } = this;
    terms.budget.spend(prefix.length + array.prefix.length);
    const longer = {
      ...array,
      prefix: [...array.prefix, ...prefix.slice(array.prefix.length).map(() => array.rest)],
    };
    if (!holds)
      return [
        ...prefix.flatMap((item, index) => this.withItem(longer, index, terms.not(item))),
        ...this.withSomeItem(longer, { from: prefix.length, value: terms.not(rest) }),
      ];
    const both = longer.prefix.map((item, index) => terms.all([item, prefix[index] ?? rest]));
    return [{ ...array, prefix: both, rest: terms.all([array.rest, rest]) }];
  }

  /** Splits a finished case so that its demands concern only the items after the prefix. */
  settle(array: ArrayCase): ArrayCase[] {
    return array.demands.reduce(
      (cases: ArrayCase[], demand) => cases.flatMap((each) => this.withSomeItem(each, demand)),
      [{ ...array, demands: [] }],
    );
  }

  private withItem(array: ArrayCase, index: number, value: Term): ArrayCase[] {
    const item = this.terms.all([array.prefix[index], value]);
    if (item === this.terms.never) return [];
    this.terms.budget.spend(array.prefix.length / 4);
    return [{ ...array, prefix: array.prefix.with(index, item), min: Math.max(array.min, index + 1) }];
  }

  /** The arrays in which some item fits a term. That item is either in the prefix or after it. */
  private withSomeItem(array: ArrayCase, { from, value }: ArrayCase["demands"][number]): ArrayCase[] {
    const inPrefix = array.prefix.flatMap((_, index) => (index < from ? [] : this.withItem(array, index, value)));
    if (this.cases.isEmpty(this.terms.all([array.rest, value]))) return inPrefix;
    const { length } = array.prefix;
    const demands = array.demands.filter((demand) => demand.value !== value);
    if (value !== this.terms.always) demands.push({ from: length, value });
    return [...inPrefix, { ...array, min: Math.max(array.min, length + 1), demands }];
  }
}
