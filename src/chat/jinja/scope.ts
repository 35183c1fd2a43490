// A template's variables. A loop's body, a macro and most other blocks have their own; an `if` does not.

import type { Value } from "./python/values.ts";

/** Each pass of a loop and each call of a macro has a scope. This many take some seconds. */
const MAX_SCOPES = 20_000_000;

/** What the parser learns of the names in one such block. */
export class Frame {
  /** Whether each name's first use is an assignment outside any `if`. */
  private readonly startsAssigned = new Map<string, boolean>();
  private locals: string[] | undefined;
  /** How many `if` blocks the parser is inside. */
  branchDepth = 0;

  constructor(readonly parent?: Frame) {}

  use(name: string, assigns: boolean): void {
    if (!this.startsAssigned.has(name)) this.startsAssigned.set(name, assigns && this.branchDepth === 0);
  }

  /** Jinja2 has these undefined until they are assigned, even if the caller gives variables of the same names. */
  get localNames(): string[] {
    this.locals ??= [...this.startsAssigned].flatMap(([name, is]) => (is && !this.parent?.knows(name) ? name : []));
    return this.locals;
  }

  private knows(name: string): boolean {
    return this.startsAssigned.has(name) || this.parent?.knows(name) === true;
  }
}

export class Scope extends Map<string, Value> {
  /** The line that is being run and the scopes made so far, which all scopes of a rendering share. */
  readonly position: { line: number; scopes: number };

  constructor(
    private readonly parent?: Scope,
    frame?: Frame,
  ) {
    super();
    this.position = parent?.position ?? { line: 1, scopes: 0 };
    if (++this.position.scopes > MAX_SCOPES)
      throw new Error(`it has not ended after ${MAX_SCOPES} loop passes and calls`);
    for (const name of frame?.localNames ?? []) this.set(name, undefined);
  }

  find(name: string): Value {
    return this.has(name) ? this.get(name) : this.parent?.find(name);
  }
}
