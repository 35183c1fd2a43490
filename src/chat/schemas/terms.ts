// A schema as a Boolean formula. Equal formulas are interned as one object, so that a term and its negation visibly cancel.

import type { StepBudget } from "./budget.ts";
import type { Bound, Decimal } from "./decimals.ts";
import type { Language } from "./languages.ts";

/** The two booleans count as types, so that a type alone can tell them apart. */
export type JsonType = "null" | "true" | "false" | "number" | "string" | "array" | "object";

/** A condition on the values of the type `on`, which values of other types all meet. */
export type Condition =
  | { kind: "bound"; on: "number"; side: "low" | "high"; bound: Bound }
  | { kind: "step"; on: "number"; step: Decimal }
  | { kind: "size"; on: "string" | "array" | "object"; side: "min" | "max"; size: number }
  | { kind: "language"; on: "string"; language: Language }
  | { kind: "texts"; on: "string"; texts: string[] }
  | { kind: "items"; on: "array"; prefix: Term[]; rest: Term }
  | { kind: "unique"; on: "array" }
  | { kind: "required"; on: "object"; names: string[] }
  | { kind: "members"; on: "object"; listed: Map<string, Term>; patterns: [Language, Term][]; additional: Term }
  | { kind: "names"; on: "object"; part: Term };

type Formula =
  | Condition
  | { kind: "type"; types: JsonType[] }
  | { kind: "all" | "any" | "one"; parts: Term[] }
  | { kind: "not"; part: Term }
  /** It is followed only when it is needed, since it may lead back to itself. */
  | { kind: "ref"; target: object; follow: () => Term }
  /** A keyword that lenient compilation ignores. Every value meets both it and its negation. */
  | { kind: "skipped" };

export type Term = Formula & { id: number };

/** What the cases of arrays and objects need to know about the terms inside them. `Cases` provides it. */
export interface CaseSplitter {
  of(term: Term): { type: string }[];
  isEmpty(term: Term): boolean;
  distinct<Kind extends { type: string }>(cases: Kind[]): Kind[];
}

export class Terms {
  private readonly ids = new Map<object, number>();
  private readonly interned = new Map<string, Term>();
  readonly always: Term;
  readonly never: Term;

  constructor(readonly budget: StepBudget) {
    this.always = this.make({ kind: "all", parts: [] });
    this.never = this.make({ kind: "any", parts: [] });
  }

  /** Tells objects apart by their identity. */
  idOf(object: object): number {
    return this.ids.getOrInsert(object, this.ids.size);
  }

  /** A key that two structures of terms share exactly when they are equal. */
  keyOf(part: unknown): string {
    this.budget.spend(0.25);
    if (typeof part === "string") return JSON.stringify(part);
    if (typeof part !== "object" || part === null) return typeof part === "function" ? "" : String(part);
    if (this.ids.has(part)) return `#${this.idOf(part)}`;
    if (part instanceof Map || part instanceof Set) return `{${[...part].map((each) => this.keyOf(each)).sort()}}`;
    if (!Array.isArray(part)) return this.keyOf(new Map(Object.entries(part)));
    const isLanguage = part[0]?.edges !== undefined;
    return isLanguage ? `#${this.idOf(part)}` : `[${part.map((each) => this.keyOf(each))}]`;
  }

  make(formula: Formula): Term {
    const key =
      formula.kind === "ref"
        ? `ref ${this.idOf(formula.target)}`
        : "parts" in formula
          ? `${formula.kind} ${formula.parts.map(({ id }) => id).sort()}`
          : this.keyOf(formula);
    this.budget.spend(1 + key.length / 32);
    return this.interned.getOrInsertComputed(key, () => {
      const term = { ...formula, id: this.interned.size };
      this.idOf(term);
      return term;
    });
  }

  all(given: Term[]): Term {
    if (given.length === 2 && given[0] === this.always) return given[1];
    if (given.length === 2 && given[1] === this.always) return given[0];
    const parts = new Set(given.flatMap((part) => (part.kind === "all" ? part.parts : part)));
    const isDenied = (term: Term): boolean =>
      term.kind === "all" ? term.parts.every(isDenied) : term.kind !== "skipped" && parts.has(term);
    for (const part of parts)
      if (part === this.never || (part.kind === "not" && isDenied(part.part))) return this.never;
    return parts.size === 1 ? [...parts][0] : this.make({ kind: "all", parts: [...parts] });
  }

  any(given: Term[]): Term {
    const parts = new Set(given.flatMap((part) => (part.kind === "any" ? part.parts : part)));
    if (parts.has(this.always)) return this.always;
    return parts.size === 1 ? [...parts][0] : this.make({ kind: "any", parts: [...parts] });
  }

  not(part: Term): Term {
    if (part === this.always || part === this.never) return part === this.always ? this.never : this.always;
    return part.kind === "not" ? part.part : this.make({ kind: "not", part });
  }

  type(...types: JsonType[]): Term {
    return this.make({ kind: "type", types });
  }
}
