// The work that one schema may take to compile. It is counted in steps, so a schema is refused on every machine or on none.

/** A schema cannot be enforced. The message continues a sentence whose subject is the schema. */
export class SchemaRefusal extends Error {}

/** A step makes about one small object, so this bounds memory as well as time. */
const MAX_STEPS = 4_000_000;

/** For all the schemas of one request. */
export const MAX_REQUEST_STEPS = 3 * MAX_STEPS;

export class StepBudget {
  private spent = 0;

  /** Steps are also charged to `shared`, the budget of the whole request. */
  constructor(
    private readonly shared?: StepBudget,
    private readonly limit: number = MAX_STEPS,
  ) {}

  spend(steps: number): void {
    this.shared?.spend(steps);
    this.spent += steps;
    if (this.spent > this.limit)
      throw new SchemaRefusal(`is over the limit of ${this.limit} steps to compile: simplify it`);
  }
}

export const UNLIMITED = new StepBudget(undefined, Number.POSITIVE_INFINITY);
