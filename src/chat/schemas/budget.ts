// The work that one schema may take to compile. It is counted in steps, so a schema is refused on every machine or on none.

/** Its message continues a sentence whose subject is the schema. */
export class Refusal extends Error {}

/** A step makes about one small object, so this bounds memory as well as time. */
const MAX_STEPS = 4_000_000;

/** For all the schemas of one request. */
export const MAX_REQUEST_STEPS = 3 * MAX_STEPS;

export class Budget {
  private spent = 0;

  /** What is spent here is spent from `shared` too. */
  constructor(
    private readonly shared?: Budget,
    private readonly limit: number = MAX_STEPS,
  ) {}

  spend(steps: number): void {
    this.shared?.spend(steps);
    this.spent += steps;
    if (this.spent > this.limit) throw new Refusal(`is over the limit of ${this.limit} steps to compile: simplify it`);
  }
}

export const UNLIMITED = new Budget(undefined, Number.POSITIVE_INFINITY);
