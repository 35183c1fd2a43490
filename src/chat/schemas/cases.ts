// Splits a formula into cases, each a plain description of values of one type. What is inside a value stays a formula.

import { Refusal } from "./budget.ts";
import { bounded, commonMultiple, digitCount, fewNumbers, isMultiple } from "./decimals.ts";
import {
  ANY_TEXT,
  anyLength,
  canFinishText,
  complement,
  fewTexts,
  hasText,
  intersection,
  type Language,
  languageOfLengths,
  languageOfTexts,
  textStart,
} from "./languages.ts";
import type { LiteralForm, NumberForm, StringForm } from "./schema.ts";
import type { Condition, Term, Terms } from "./terms.ts";

/** Of arrays and objects, for one value. The grammar follows them all at once. */
const MAX_CASES = 1024;
/** Of formulas inside each other that speak of the same value. */
const MAX_NESTING = 256;
/** How far ahead the required members are searched for a contradiction. One that lies deeper is found at the end. */
const MAX_LOOKAHEAD = 8;
/** The search for a number that is a multiple of none of them grows with these. */
const MAX_NOT_STEPS = 16;
/** A language with more names than this is taken never to run out. */
const MANY_NAMES = 256;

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

export interface ObjectCase {
  type: "object";
  min: number;
  max: number;
  members: Map<string, Term>;
  required: Set<string>;
  others: { names: Language; value: Term }[];
  /** Some member with such a name must fit. */
  demands: { names: Language; except: Set<string>; value: Term }[];
}

export type Case = LiteralForm | NumberForm | StringForm | ArrayCase | ObjectCase;
type Members = Omit<Extract<Condition, { kind: "members" }>, "kind" | "on">;

/** Conditions come before the choices that they may rule out. */
const RANKS: Record<string, number> = { type: -1, any: 1, one: 2, not: 3 };

export class Cases {
  private readonly everything: Case[];
  /** Undefined while a term is being split. */
  private readonly known = new Map<Term, Case[] | undefined>();
  private readonly conjuncts = new Map<Term, Term[]>();
  private readonly nameLanguages = new Map<Term, Language>();
  private lookahead = 0;

  /** With `skipsNegation`, what a value must not be is passed over. */
  constructor(
    private readonly terms: Terms,
    private readonly skipsNegation: boolean,
  ) {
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
    const cases = this.distinct(found.flatMap((each) => this.settled(each)));
    this.known.set(term, cases);
    return cases;
  }

  /** False if that cannot be told yet. */
  private isEmpty(term: Term): boolean {
    if (this.known.has(term)) return this.known.get(term)?.length === 0;
    if (this.lookahead >= MAX_LOOKAHEAD) return term === this.terms.never;
    this.lookahead++;
    const { length } = this.of(term);
    this.lookahead--;
    return length === 0;
  }

  private distinct(cases: Case[]): Case[] {
    if (cases.length < 2) return cases;
    const left = [...new Map(cases.map((each) => [this.terms.keyOf(each), each])).values()];
    if (left.filter((each) => "demands" in each).length > MAX_CASES)
      throw new Refusal(`has branches that combine into over ${MAX_CASES} cases for one value: simplify it`);
    return left;
  }

  /** The values of a case that meet a term, or with `holds` false, that fail it. It is the same object if they all do. */
  private restrict(from: Case, term: Term, holds: boolean, depth: number): Case[] {
    this.terms.budget.spend(0.5);
    if (depth > MAX_NESTING)
      throw new Refusal(`has a $ref that leads only to itself, or through ${MAX_NESTING} others`);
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
          if (inner === term) throw new Refusal("has a $ref that leads only to itself");
          found.add(inner);
        }
      this.terms.budget.spend(found.size);
      return [...found]
        .filter(({ kind }) => kind !== "all" && kind !== "ref")
        .sort((a, b) => (RANKS[a.kind] ?? 0) - (RANKS[b.kind] ?? 0));
    });
  }

  /** Nothing, if the case is seen to have no values. */
  private checked(given: Case): Case[] {
    const { budget } = this.terms;
    budget.spend(2);
    if ("min" in given && given.min > given.max) return [];
    switch (given.type) {
      case "number":
        if (given.notSteps.length > MAX_NOT_STEPS)
          throw new Refusal(`bars the multiples of over ${MAX_NOT_STEPS} numbers`);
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
        const isBarred = (name: string): boolean => this.isEmpty(this.memberOf(given, name));
        budget.spend(given.required.size / 4);
        return given.required.size > given.max || given.required.values().some(isBarred) ? [] : [given];
      }
      default:
        return [given];
    }
  }

  private apply(from: Case, condition: Condition, holds: boolean): Case[] {
    const { terms } = this;
    const [number, string, array, object] = [
      from as NumberForm,
      from as StringForm,
      from as ArrayCase,
      from as ObjectCase,
    ];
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
      case "items": {
        const { prefix, rest } = condition;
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
      case "unique":
        if (array.isUnique || array.max < 2) return holds ? [from] : [];
        if (holds) return [{ ...array, isUnique: true }];
        throw new Refusal("needs a list to fail uniqueItems, which cannot be enforced");
      case "required": {
        const missing = condition.names.filter((name) => !object.required.has(name));
        if (missing.length === 0) return holds ? [from] : [];
        if (holds) return [{ ...this.listing(object, missing), required: object.required.union(new Set(missing)) }];
        if (missing.some((name) => this.memberOf(object, name) === terms.never)) return [from];
        return missing.map((name) => ({ ...object, members: this.listing(object, []).members.set(name, terms.never) }));
      }
      case "names": {
        const patterns: Members["patterns"] = [[this.namesOf(condition.part), terms.always]];
        const members = { listed: new Map(), patterns, additional: terms.never };
        return holds ? [this.meeting(object, members)] : this.failing(object, members);
      }
      case "members":
        return holds ? [this.meeting(object, condition)] : this.failing(object, condition);
    }
  }

  private withItem(array: ArrayCase, index: number, value: Term): ArrayCase[] {
    const item = this.terms.all([array.prefix[index], value]);
    if (item === this.terms.never) return [];
    this.terms.budget.spend(array.prefix.length / 4);
    return [{ ...array, prefix: array.prefix.with(index, item), min: Math.max(array.min, index + 1) }];
  }

  /** The witness is one of the prefix, or comes after it. */
  private withSomeItem(array: ArrayCase, { from, value }: ArrayCase["demands"][number]): ArrayCase[] {
    const inPrefix = array.prefix.flatMap((_, index) => (index < from ? [] : this.withItem(array, index, value)));
    if (this.isEmpty(this.terms.all([array.rest, value]))) return inPrefix;
    const { length } = array.prefix;
    const demands = array.demands.filter((demand) => demand.value !== value);
    if (value !== this.terms.always) demands.push({ from: length, value });
    return [...inPrefix, { ...array, min: Math.max(array.min, length + 1), demands }];
  }

  private memberOf({ members, others }: ObjectCase, name: string): Term {
    return members.get(name) ?? others.find(({ names }) => hasText(anyLength(names), name))?.value ?? this.terms.never;
  }

  /** The same values, with these names among the listed ones, in a new map. */
  private listing(object: ObjectCase, names: Iterable<string>): ObjectCase {
    const members = new Map(object.members);
    for (const name of names) members.set(name, this.memberOf(object, name));
    this.terms.budget.spend(members.size / 4);
    return { ...object, members };
  }

  /** The unlisted members, divided into those whose names are in a language and the rest. */
  private divided<Region extends { names: Language }>(regions: Region[], language: Language): [Region[], Region[]] {
    const { budget } = this.terms;
    const within = (part: Language): Region[] =>
      regions
        .map((region) => ({ ...region, names: intersection(region.names, part, budget) }))
        .filter(({ names }) => names.length > 0);
    budget.spend(regions.length);
    return [within(language), within(complement(language, budget))];
  }

  private meeting(object: ObjectCase, { listed, patterns, additional }: Members): ObjectCase {
    const { terms } = this;
    // The model is steered to the order of `properties`, so these come before names that only `required` has given.
    const members = new Map<string, Term>();
    const isPlaced = (name: string): boolean => object.members.get(name) !== terms.always || !listed.has(name);
    for (const name of new Set([...object.members.keys().filter(isPlaced), ...listed.keys()])) {
      const rules = patterns.filter(([names]) => hasText(anyLength(names), name)).map(([, value]) => value);
      const own = listed.get(name) ?? (rules.length > 0 ? terms.always : additional);
      members.set(name, terms.all([this.memberOf(object, name), own, ...rules]));
    }
    terms.budget.spend(members.size * (1 + patterns.length));
    let regions = object.others.map((region) => ({ ...region, isMatched: false }));
    for (const [language, rule] of patterns) {
      const [inside, outside] = this.divided(regions, language);
      const matched = inside.map(({ names, value }) => ({ names, value: terms.all([value, rule]), isMatched: true }));
      regions = [...matched, ...outside];
    }
    const others = regions
      .map(({ names, value, isMatched }) => ({ names, value: isMatched ? value : terms.all([value, additional]) }))
      .filter(({ value }) => value !== terms.never);
    return { ...object, members, others };
  }

  private failing(object: ObjectCase, { listed, patterns, additional }: Members): ObjectCase[] {
    const { terms } = this;
    const unmatched = (): Language =>
      patterns.reduce((left, [names]) => intersection(left, complement(names, terms.budget), terms.budget), ANY_TEXT);
    const failures = [
      ...patterns.map(([names, value]) => ({ names, except: new Set<string>(), value })),
      ...(additional === terms.always
        ? []
        : [{ names: unmatched(), except: new Set(listed.keys()), value: additional }]),
    ];
    return [
      ...[...listed].flatMap(([name, value]) => this.withMember(object, name, terms.not(value))),
      ...failures.flatMap((failure) => this.withSomeMember(object, { ...failure, value: terms.not(failure.value) })),
    ];
  }

  private withMember(object: ObjectCase, name: string, value: Term): ObjectCase[] {
    const member = this.terms.all([this.memberOf(object, name), value]);
    if (this.isEmpty(member)) return [];
    const members = this.listing(object, []).members.set(name, member);
    return [{ ...object, members, required: new Set(object.required).add(name) }];
  }

  /** The witness is one of the listed members, or is unlisted. */
  private withSomeMember(given: ObjectCase, { names, except, value }: ObjectCase["demands"][number]): ObjectCase[] {
    const candidates = [...given.members.keys()].filter((name) => !except.has(name) && hasText(anyLength(names), name));
    if (value === this.terms.always && candidates.some((name) => given.required.has(name))) return [given];
    const listed = candidates.flatMap((name) => this.withMember(given, name, value));
    const [regions] = this.divided(given.others, names);
    if (regions.every((region) => this.isEmpty(this.terms.all([region.value, value])))) return listed;
    const object = this.listing(given, except);
    const demands = object.demands.filter((demand) => demand.names !== names || demand.value !== value);
    return [...listed, { ...object, demands: [...demands, { names, except: new Set(object.members.keys()), value }] }];
  }

  private namesOf(term: Term): Language {
    const { budget } = this.terms;
    const barredBy = ({ only, except, language, min, max }: StringForm): Language => {
      if (only) return complement(languageOfTexts(only, budget), budget);
      const limits = [languageOfLengths(min, max, budget), complement(languageOfTexts(except, budget), budget)];
      return complement(
        limits.reduce((left, limit) => intersection(left, limit, budget), language),
        budget,
      );
    };
    return this.nameLanguages.getOrInsertComputed(term, () => {
      const strings = this.of(this.terms.all([this.terms.type("string"), term])) as StringForm[];
      return complement(
        strings.map(barredBy).reduce((left, barred) => intersection(left, barred, budget), ANY_TEXT),
        budget,
      );
    });
  }

  /**
   * Leaves demands only on the items after the prefix and on unlisted members, each language of which is then wholly inside
   * or outside a demand's. Where unlisted members are needed, names that could run out are listed.
   */
  private settled(given: Case): Case[] {
    if (given.type === "array")
      return given.demands.reduce(
        (cases: ArrayCase[], demand) => cases.flatMap((each) => this.withSomeItem(each, demand)),
        [{ ...given, demands: [] }],
      );
    if (given.type !== "object" || (given.demands.length === 0 && given.min <= given.required.size)) return [given];
    const regions = given.demands.reduce((parts, { names }) => this.divided(parts, names).flat(), given.others);
    const [listed, most] = [[...given.members.keys()], Math.max(MANY_NAMES, given.min)];
    const few = regions.map(({ names }) => fewTexts(anyLength(names), listed, most, this.terms.budget));
    const { members } = this.listing(
      given,
      few.flatMap((names) => names ?? []),
    );
    return given.demands.reduce(
      (cases: ObjectCase[], demand) =>
        this.distinct(cases.flatMap((each) => this.withSomeMember(each, demand))) as ObjectCase[],
      [{ ...given, members, others: regions.filter((_, at) => !few[at]), demands: [] }],
    );
  }
}
