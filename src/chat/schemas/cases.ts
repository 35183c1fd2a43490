// Puts a schema's formula into disjunctive normal form: a list of cases, each of which describes values of one type. The
// items and members of a case are formulas again.

import { type ArrayCase, ArrayCases } from "./array-cases.ts";
import { SchemaRefusal } from "./budget.ts";
import { bounded, commonMultiple, digitCount, fewNumbers, isMultiple } from "./decimals.ts";
import { ANY_TEXT, anyLength, canFinishText, complement, hasText, intersection, textStart } from "./languages.ts";
import { type ObjectCase, ObjectCases } from "./object-cases.ts";
import type { LiteralForm, NumberForm, StringForm } from "./schema.ts";
import type { CaseSplitter, Condition, Term, Terms } from "./terms.ts";

/** The most cases of arrays and objects for one value. The grammar follows them all at once. */
const MAX_CASES = 1024;
/** The deepest nesting of formulas about one value. */
const MAX_NESTING = 256;
/** How far ahead the required members are searched for a contradiction. One that lies deeper is found at the end. */
const MAX_LOOKAHEAD = 8;
/** The most numbers whose multiples one value must avoid. The search for such a value grows with them. */
const MAX_NOT_STEPS = 16;

export type Case = LiteralForm | NumberForm | StringForm | ArrayCase | ObjectCase;

/** Conditions come before the choices that they may rule out. */
const RANKS: Record<string, number> = { type: -1, any: 1, one: 2, not: 3 };

export class Cases implements CaseSplitter {
  private readonly everything: Case[];
  /** The cases of each term. An entry is undefined while its term is being split. */
  private readonly known = new Map<Term, Case[] | undefined>();
  private readonly conjuncts = new Map<Term, Term[]>();
  private readonly arrays: ArrayCases;
  private readonly objects: ObjectCases;
  private lookahead = 0;

  /** With `skipsNegation`, negated conditions are ignored. */
  constructor(
    private readonly terms: Terms,
    private readonly skipsNegation: boolean,
  ) {
    this.arrays = new ArrayCases(terms, this);
    this.objects = new ObjectCases(terms, this);
    const [{ always }, sizes] = [terms, { min: 0, max: Number.POSITIVE_INFINITY }];
    const others = [{ names: ANY_TEXT, value: always }];
    this.everything = [
      { type: "object", ...sizes, members: new Map(), required: new Set(), others, demands: [] },
      { type: "array", ...sizes, prefix: [], rest: always, isUnique: false, demands: [] },
      { type: "string", ...sizes, language: ANY_TEXT, except: [] },
      { type: "number", notSteps: [] },
      ...(["true", "false", "null"] as const).map((type) => ({ type })),
    ];
  }

  of(term: Term): Case[] {
    const known = this.known.get(term);
    if (known) return known;
    this.known.set(term, undefined);
    const found = this.everything.flatMap((each) => this.restrict(each, term, true, 0));
    const settled = (each: Case): Case[] =>
      each.type === "array" ? this.arrays.settle(each) : each.type === "object" ? this.objects.settle(each) : [each];
    const cases = this.distinct(found.flatMap(settled));
    this.known.set(term, cases);
    return cases;
  }

  /** Whether no value fits a term. False if that cannot be told yet. */
  isEmpty(term: Term): boolean {
    if (this.known.has(term)) return this.known.get(term)?.length === 0;
    if (this.lookahead >= MAX_LOOKAHEAD) return term === this.terms.never;
    this.lookahead++;
    const { length } = this.of(term);
    this.lookahead--;
    return length === 0;
  }

  distinct<Kind extends { type: string }>(cases: Kind[]): Kind[] {
    if (cases.length < 2) return cases;
    const left = [...new Map(cases.map((each) => [this.terms.keyOf(each), each])).values()];
    if (left.filter((each) => "demands" in each).length > MAX_CASES)
      throw new SchemaRefusal(`has branches that combine into over ${MAX_CASES} cases for one value: simplify it`);
    return left;
  }

  /** Narrows a case to the values that meet a term, or if `holds` is false, fail it. Returns `from` itself if all do. */
  private restrict(from: Case, term: Term, holds: boolean, depth: number): Case[] {
    this.terms.budget.spend(0.5);
    if (depth > MAX_NESTING)
      throw new SchemaRefusal(`has a $ref that leads only to itself, or through ${MAX_NESTING} others`);
    if (term.kind === "skipped" || (!holds && this.skipsNegation)) return [from];
    const each = (start: Case[], parts: Term[], sign: boolean): Case[] =>
      parts.reduce((cases, part) => {
        const next = cases.flatMap((one) => this.restrict(one, part, sign, depth + 1));
        return next.length > cases.length && cases.length > 1 ? this.distinct(next) : next;
      }, start);
    const some = (parts: Term[], sign: boolean): Case[] => {
      const found: Case[][] = [];
      for (const part of parts) {
        found.push(this.restrict(from, part, sign, depth + 1));
        if (found.at(-1)?.includes(from)) return [from];
      }
      return found.flat();
    };
    switch (term.kind) {
      case "type":
        return term.types.includes(from.type) === holds ? [from] : [];
      case "ref":
        return this.restrict(from, term.follow(), holds, depth + 1);
      case "not":
        return this.restrict(from, term.part, !holds, depth + 1);
      case "any":
        return holds ? some(term.parts, true) : each([from], term.parts, false);
      case "all": {
        const parts = this.conjunctsOf(term);
        if (holds) return each([from], parts, true);
        // Most branches are told apart by a type or a required member, and then nothing need be taken away.
        const conditions = parts.filter(({ kind }) => !(RANKS[kind] > 0));
        return each([from], conditions, true).length === 0 ? [from] : some(parts, false);
      }
      case "one": {
        const { parts } = term;
        const meeting = parts.map((part) => this.restrict(from, part, true, depth + 1));
        const rivals = (index: number): Term[] => parts.filter((_, at) => at !== index && meeting[at].length > 0);
        if (holds) return meeting.flatMap((cases, at) => (cases.length > 0 ? each(cases, rivals(at), false) : []));
        const twice = meeting.flatMap((cases, at) => parts.slice(at + 1).flatMap((part) => each(cases, [part], true)));
        return [...each([from], parts, false), ...twice];
      }
      default:
        if (term.on !== from.type) return holds ? [from] : [];
        return this.apply(from, term, holds).flatMap((one) => (one === from ? one : this.checked(one)));
    }
  }

  /** The parts of a conjunction, with those of the references among them. */
  private conjunctsOf(term: Term): Term[] {
    return this.conjuncts.getOrInsertComputed(term, () => {
      const found = new Set([term]);
      for (const part of found)
        for (const inner of part.kind === "all" ? part.parts : part.kind === "ref" ? [part.follow()] : []) {
          if (inner === term) throw new SchemaRefusal("has a $ref that leads only to itself");
          found.add(inner);
        }
      this.terms.budget.spend(found.size);
      return [...found]
        .filter(({ kind }) => kind !== "all" && kind !== "ref")
        .sort((a, b) => (RANKS[a.kind] ?? 0) - (RANKS[b.kind] ?? 0));
    });
  }

  /** Returns the case, or nothing if it evidently has no values. */
  private checked(given: Case): Case[] {
    const { budget } = this.terms;
    budget.spend(2);
    if ("min" in given && given.min > given.max) return [];
    switch (given.type) {
      case "number":
        if (given.notSteps.length > MAX_NOT_STEPS)
          throw new SchemaRefusal(`bars the multiples of over ${MAX_NOT_STEPS} numbers`);
        budget.spend(8 + (given.step ? digitCount(given.step) : 0));
        return fewNumbers(given, 0) ? [] : [given];
      case "string": {
        budget.spend(given.except.length + (given.only?.length ?? 0));
        if (!given.only) return canFinishText(given, textStart(given.except), budget) ? [given] : [];
        const except = new Set(given.except);
        const only = given.only.filter((text) => !except.has(text) && hasText(given, text));
        return only.length > 0 ? [{ type: "string", ...anyLength(ANY_TEXT), only, except: [] }] : [];
      }
      case "array":
        return [...given.prefix, given.rest].slice(0, given.min).some((item) => this.isEmpty(item)) ? [] : [given];
      case "object": {
        const isBarred = (name: string): boolean => this.isEmpty(this.objects.memberOf(given, name));
        budget.spend(given.required.size / 4);
        return given.required.size > given.max || given.required.values().some(isBarred) ? [] : [given];
      }
      default:
        return [given];
    }
  }

  private apply(from: Case, condition: Condition, holds: boolean): Case[] {
    const { terms } = this;
    const [number, string, array] = [from as NumberForm, from as StringForm, from as ArrayCase];
    switch (condition.kind) {
      case "bound": {
        const { side, bound } = condition;
        terms.budget.spend(4);
        if (holds) return [bounded(number, side, bound)];
        return [bounded(number, side === "low" ? "high" : "low", { ...bound, isExclusive: !bound.isExclusive })];
      }
      case "step": {
        const { step } = condition;
        if (!holds && number.notSteps.some((each) => isMultiple(step, each))) return [from];
        if (!holds) return [{ ...number, notSteps: [...number.notSteps, step] }];
        if (number.step && isMultiple(number.step, step)) return [from];
        return [{ ...number, step: number.step ? commonMultiple(number.step, step) : step }];
      }
      case "size": {
        const isLeast = (condition.side === "min") === holds;
        const size = condition.size + (holds ? 0 : isLeast ? 1 : -1);
        if (isLeast) return [size > string.min ? { ...string, min: size } : from];
        return [size < string.max ? { ...string, max: size } : from];
      }
      case "language": {
        const language = holds ? condition.language : complement(condition.language, terms.budget);
        return [{ ...string, language: intersection(string.language, language, terms.budget) }];
      }
      case "texts": {
        terms.budget.spend(condition.texts.length / 4);
        if (!holds) return [{ ...string, except: [...new Set([...string.except, ...condition.texts])] }];
        const texts = new Set(condition.texts);
        return [{ ...string, only: string.only?.filter((text) => texts.has(text)) ?? [...texts] }];
      }
      case "items":
        return this.arrays.withItems(array, condition, holds);
      case "unique":
        if (array.isUnique || array.max < 2) return holds ? [from] : [];
        if (holds) return [{ ...array, isUnique: true }];
        throw new SchemaRefusal("needs a list to fail uniqueItems, which cannot be enforced");
      case "required":
      case "names":
      case "members":
        return this.objects.apply(from as ObjectCase, condition, holds);
    }
  }
}
