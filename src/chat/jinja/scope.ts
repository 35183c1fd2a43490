// A template's variables. A loop's body, a macro and most other blocks have their own; an `if` does not.

import type { Value } from "./python/values.ts";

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

/** What all scopes of one rendering share. Each loop pass and each macro call makes a scope, which counts as a step. */
interface Progress {
  line: number;
  steps: number;
  maxSteps: number;
}

export class Scope extends Map<string, Value> {
  constructor(
    private readonly parent: Scope | undefined,
    frame: Frame | undefined,
    readonly progress: Progress = (parent as Scope).progress,
  ) {
    super();
    if (++progress.steps > progress.maxSteps)
      throw new Error(`it has not ended after ${progress.maxSteps} loop passes and calls`);
    for (const name of frame?.localNames ?? []) this.set(name, undefined);
  }

  find(name: string): Value {
    return this.has(name) ? this.get(name) : this.parent?.find(name);
  }
}
