// A template's variables. A loop's body, a macro and most other blocks have their own; an `if` does not.

import type { Value } from "./python/values.ts";

/** What the parser learns about the variable names in one block that has its own scope. */
export class Frame {
  /** Whether each name's first use is an assignment outside any `if`. */
  private readonly startsAssigned = new Map<string, boolean>();
  private locals: string[] | undefined;
  /** How many `if` blocks the parser is inside. */
  branchDepth = 0;

  constructor(
    readonly parent?: Frame,
    parameters: string[] = [],
  ) {
    for (const name of parameters) this.use(name, false);
  }

  use(name: string, assigns: boolean): void {
    if (!this.startsAssigned.has(name)) this.startsAssigned.set(name, assigns && this.branchDepth === 0);
  }

  /** The names that Jinja2 treats as undefined until they are assigned, even if the caller passes variables of those names. */
  get localNames(): string[] {
    this.locals ??= [...this.startsAssigned].flatMap(([name, is]) => (is && !this.parent?.knows(name) ? name : []));
    return this.locals;
  }

  private knows(name: string): boolean {
    return this.startsAssigned.has(name) || this.parent?.knows(name) === true;
  }
}

/** What all scopes of one rendering share. Each loop pass and each macro call makes a scope, which counts as a step. */
interface RenderProgress {
  line: number;
  steps: number;
  maxSteps: number;
}

export class Scope extends Map<string, Value> {
  constructor(
    private readonly parent: Scope | undefined,
    frame: Frame | undefined,
    readonly progress: RenderProgress = (parent as Scope).progress,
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
