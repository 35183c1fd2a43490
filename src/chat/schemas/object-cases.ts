// Narrows a case of objects by a condition on its members, or by that condition's negation.

import {
  ANY_TEXT,
  anyLength,
  complement,
  fewTexts,
  hasText,
  intersection,
  type Language,
  languageOfLengths,
  languageOfTexts,
} from "./languages.ts";
import type { StringForm } from "./schema.ts";
import type { CaseSplitter, Condition, Term, Terms } from "./terms.ts";

/** A language with more names than this is taken never to run out. */
const MANY_NAMES = 256;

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

type Members = Omit<Extract<Condition, { kind: "members" }>, "kind" | "on">;

export class ObjectCases {
  private readonly nameLanguages = new Map<Term, Language>();

  constructor(
    private readonly terms: Terms,
    private readonly cases: CaseSplitter,
  ) {}

  /** The objects that meet a condition, or with `holds` false, that fail it. */
  apply(object: ObjectCase, condition: Extract<Condition, { on: "object" }>, holds: boolean): ObjectCase[] {
    if (condition.kind === "required") return this.requiring(object, condition.names, holds);
    const members = condition.kind === "names" ? this.onlyNamed(condition.part) : condition;
    return holds ? [this.meeting(object, members)] : this.failing(object, members);
  }

  private requiring(object: ObjectCase, names: string[], holds: boolean): ObjectCase[] {
    const { terms } = this;
    const missing = names.filter((name) => !object.required.has(name));
    if (missing.length === 0) return holds ? [object] : [];
    if (holds) return [{ ...this.listing(object, missing), required: object.required.union(new Set(missing)) }];
    if (missing.some((name) => this.memberOf(object, name) === terms.never)) return [object];
    return missing.map((name) => ({ ...object, members: this.listing(object, []).members.set(name, terms.never) }));
  }

  /** `propertyNames`, as a condition on members. */
  private onlyNamed(names: Term): Members {
    return { listed: new Map(), patterns: [[this.namesOf(names), this.terms.always]], additional: this.terms.never };
  }

  memberOf({ members, others }: ObjectCase, name: string): Term {
    return members.get(name) ?? others.find(({ names }) => hasText(anyLength(names), name))?.value ?? this.terms.never;
  }

  /** An equivalent case in which these names are listed. Its map of members is a copy. */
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
    if (this.cases.isEmpty(member)) return [];
    const members = this.listing(object, []).members.set(name, member);
    return [{ ...object, members, required: new Set(object.required).add(name) }];
  }

  /** The objects in which some member fits a term. That member is either listed or unlisted. */
  private withSomeMember(given: ObjectCase, { names, except, value }: ObjectCase["demands"][number]): ObjectCase[] {
    const candidates = [...given.members.keys()].filter((name) => !except.has(name) && hasText(anyLength(names), name));
    if (value === this.terms.always && candidates.some((name) => given.required.has(name))) return [given];
    const listed = candidates.flatMap((name) => this.withMember(given, name, value));
    const [regions] = this.divided(given.others, names);
    if (regions.every((region) => this.cases.isEmpty(this.terms.all([region.value, value])))) return listed;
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
      const strings = this.cases.of(this.terms.all([this.terms.type("string"), term])) as StringForm[];
      return complement(
        strings.map(barredBy).reduce((left, barred) => intersection(left, barred, budget), ANY_TEXT),
        budget,
      );
    });
  }

  /**
   * Splits a finished case so that its demands concern only unlisted members, and each language of names lies wholly inside or
   * outside a demand's. Where unlisted members are needed, names that could run out become listed.
   */
  settle(given: ObjectCase): ObjectCase[] {
    if (given.demands.length === 0 && given.min <= given.required.size) return [given];
    const regions = given.demands.reduce((parts, { names }) => this.divided(parts, names).flat(), given.others);
    const [listed, most] = [[...given.members.keys()], Math.max(MANY_NAMES, given.min)];
    const few = regions.map(({ names }) => fewTexts(anyLength(names), listed, most, this.terms.budget));
    const { members } = this.listing(
      given,
      few.flatMap((names) => names ?? []),
    );
    return given.demands.reduce(
      (cases: ObjectCase[], demand) => this.cases.distinct(cases.flatMap((each) => this.withSomeMember(each, demand))),
      [{ ...given, members, others: regions.filter((_, at) => !few[at]), demands: [] }],
    );
  }
}
