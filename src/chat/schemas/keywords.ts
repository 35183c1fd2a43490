// Translates a JSON Schema, of any draft from 4 to 2020-12, into a formula. A keyword that cannot be enforced is refused by
// name.

import { unescape as unescapeUri } from "node:querystring";
import { isObject, keysOf } from "../json.ts";
import { SchemaRefusal } from "./budget.ts";
import { type Decimal, digitCount, ONE } from "./decimals.ts";
import { formatLanguage, MAX_HOSTNAME_LENGTH } from "./formats.ts";
import type { Language } from "./languages.ts";
import { compilePattern } from "./patterns.ts";
import type { Schema } from "./schema.ts";
import type { JsonType, Term, Terms } from "./terms.ts";
import { exactMember, isDecimal, type JsonValue, valueKey } from "./values.ts";

const MAX_DEPTH = 128;
/** The most digits of a number in a schema, written out without an exponent. */
const MAX_DIGITS = 1000;
/** The largest `minLength`, `minItems` or `minProperties`. No reply could be long enough for more. */
const MAX_LEAST_SIZE = 2 ** 20;
/** Stands for the address of a schema that gives none. Nothing is ever fetched. */
const NO_ADDRESS = "schema://local/root";

const SIZES = { Length: "string", Items: "array", Properties: "object" } as const;
const DATA_KEYWORDS = ["enum", "const", "default", "examples"];
const SCHEMA_MAPS = ["properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas"];
/** The other keywords whose value is a schema, or a list of them. */
const APPLICATORS =
  /^(allOf|anyOf|oneOf|not|if|then|else|items|prefixItems|contains|propertyNames|(additional|unevaluated)(Items|Properties))$/;
/** In these drafts, an `$id` beside a `$ref` is ignored. */
const EARLY_DRAFT = /json-schema\.org\/draft-0[3-7]\//;

/** What a part of a schema takes from the parts around it. */
interface ReferenceScope {
  /** The address that its references are relative to. */
  base: string;
  isEarlyDraft: boolean;
}

const ROOT_SCOPE: ReferenceScope = { base: NO_ADDRESS, isEarlyDraft: false };

const invalid = (schema: Schema, key: string): SchemaRefusal =>
  new SchemaRefusal(`has an invalid ${key}: ${Bun.inspect(schema[key], { compact: true, depth: 1 }).slice(0, 80)}`);

function wellFormed(text: string): string {
  if (!text.isWellFormed()) throw new SchemaRefusal("has a string with half a surrogate pair");
  return text;
}

function checkDigits(number: Decimal): Decimal {
  if (Math.max(digitCount(number) + Math.max(0, number.exponent), -number.exponent) > MAX_DIGITS)
    throw new SchemaRefusal(`has a number of over ${MAX_DIGITS} digits`);
  return number;
}

/** A long list of titled constants is common, and its branches need not be compared in pairs. */
const areDistinctConstants = (branches: unknown[]): boolean =>
  branches.every((branch) => isObject(branch) && branch.const !== undefined) &&
  new Set(branches.map((branch) => valueKey(exactMember(branch as Schema, "const")))).size === branches.length;

export class KeywordReader {
  private readonly read = new Map<object, Term>();
  private readonly languages = new Map<string, Language>();
  private readonly scopes = new Map<object, ReferenceScope>();
  /** The parts that have an address of their own. */
  private readonly addressed = new Map<string, unknown>();
  private depth = 0;

  /** If `isLenient`, a keyword that would be refused is ignored. */
  constructor(
    private readonly root: unknown,
    private readonly terms: Terms,
    private readonly isLenient: boolean,
  ) {}

  term(schema: unknown): Term {
    const { terms } = this;
    if (typeof schema === "boolean") return schema ? terms.always : terms.never;
    return this.guarded(() => {
      if (!isObject(schema))
        throw new SchemaRefusal(`has ${Bun.inspect(schema).slice(0, 80)} in the place of a schema`);
      if (this.depth >= 2 * MAX_DEPTH) throw new SchemaRefusal(`is over the limit of ${MAX_DEPTH} levels`);
      return this.read.getOrInsertComputed(schema, () => {
        terms.budget.spend(4);
        // Early drafts ignore the keywords beside a `$ref`, and Ajv does not. A reply that heeds them is valid for both.
        return terms.all(keysOf(schema).map((key) => this.guarded(() => this.keyword(schema, key) ?? terms.always)));
      });
    });
  }

  private guarded(read: () => Term): Term {
    this.depth++;
    try {
      return read();
    } catch (error) {
      if (!this.isLenient || !(error instanceof SchemaRefusal)) throw error;
      this.terms.budget.spend(1);
      return this.terms.make({ kind: "skipped" });
    } finally {
      this.depth--;
    }
  }

  /** Undefined for an annotation, and for a keyword that is read with another. */
  private keyword(schema: Schema, key: string): Term | undefined {
    const [{ terms }, given] = [this, schema[key]];
    const list = (): unknown[] => {
      if (!Array.isArray(given)) throw invalid(schema, key);
      return given;
    };
    const parts = (): Term[] => list().map((part) => this.term(part));
    switch (key) {
      case "type":
        return terms.any([given, schema.nullable === true ? "null" : []].flat().map((name) => this.type(name)));
      case "const":
        return this.constant(exactMember(schema, key));
      case "enum":
        return this.oneOfValues(exactMember({ list: list() }, "list") as JsonValue[]);
      case "allOf":
        return terms.all(parts());
      case "anyOf":
        return terms.any(parts());
      case "oneOf":
        return areDistinctConstants(list()) ? terms.any(parts()) : terms.make({ kind: "one", parts: parts() });
      case "not":
        return terms.not(this.term(given));
      case "if": {
        const [test, then, otherwise] = [given, schema.then ?? true, schema.else ?? true].map((part) =>
          this.term(part),
        );
        if (then === terms.always) return terms.any([test, otherwise]);
        return terms.any([terms.all([test, then]), terms.all([terms.not(test), otherwise])]);
      }
      case "$ref":
        return this.reference(schema);
      case "minimum":
      case "maximum":
      case "exclusiveMinimum":
      case "exclusiveMaximum": {
        const [side, exclusive] = /inimum/.test(key)
          ? (["low", "exclusiveMinimum"] as const)
          : (["high", "exclusiveMaximum"] as const);
        // In draft 4 it is a flag on the other bound.
        if (key === exclusive && typeof given === "boolean") return undefined;
        const bound = { limit: this.number(schema, key), isExclusive: key === exclusive || schema[exclusive] === true };
        return terms.make({ kind: "bound", on: "number", side, bound });
      }
      case "multipleOf": {
        const step = this.number(schema, key);
        if (step.digits <= 0n) throw invalid(schema, key);
        return terms.make({ kind: "step", on: "number", step });
      }
      case "minLength":
      case "maxLength":
      case "minItems":
      case "maxItems":
      case "minProperties":
      case "maxProperties": {
        const side = key.startsWith("min") ? "min" : "max";
        if (typeof given !== "number" || !Number.isInteger(given) || given < 0) throw invalid(schema, key);
        if (side === "min" && given > MAX_LEAST_SIZE) throw new SchemaRefusal(`has a ${key} over ${MAX_LEAST_SIZE}`);
        return terms.make({ kind: "size", on: SIZES[key.slice(3) as keyof typeof SIZES], side, size: given });
      }
      case "pattern":
        if (typeof given !== "string") throw invalid(schema, key);
        return terms.make({ kind: "language", on: "string", language: this.language(given) });
      case "format": {
        const language = typeof given === "string" && formatLanguage(given);
        if (!language) return undefined;
        const length = given === "hostname" ? this.term({ maxLength: MAX_HOSTNAME_LENGTH }) : terms.always;
        return terms.all([terms.make({ kind: "language", on: "string", language }), length]);
      }
      case "prefixItems":
        return this.items(parts(), terms.always);
      case "items":
        if (Array.isArray(given)) return this.items(parts(), this.term(schema.additionalItems ?? true));
        return this.items(
          Array.isArray(schema.prefixItems) ? schema.prefixItems.map(() => terms.always) : [],
          this.term(given),
        );
      case "uniqueItems":
        if (typeof given !== "boolean") throw invalid(schema, key);
        return given ? terms.make({ kind: "unique", on: "array" }) : undefined;
      case "contains": {
        const { minContains = 1, maxContains } = schema;
        if (maxContains !== undefined || (minContains !== 0 && minContains !== 1))
          throw new SchemaRefusal("uses maxContains or a minContains over 1, which cannot be enforced");
        if (minContains === 0) return undefined;
        return terms.not(terms.all([terms.type("array"), this.items([], terms.not(this.term(given)))]));
      }
      case "required":
        return this.required(schema, key);
      case "properties":
      case "patternProperties":
      case "additionalProperties":
        return this.members(schema);
      case "propertyNames":
        return terms.make({ kind: "names", on: "object", part: this.term(given) });
      case "dependencies":
      case "dependentRequired":
      case "dependentSchemas": {
        if (!isObject(given)) throw invalid(schema, key);
        const dependency = (name: string): Term =>
          terms.any([
            this.listing(new Map([[wellFormed(name), terms.never]]), terms.always),
            Array.isArray(given[name]) ? this.required(given, name) : this.term(given[name]),
          ]);
        return terms.all(keysOf(given).map(dependency));
      }
      case "unevaluatedItems":
      case "unevaluatedProperties":
      case "$dynamicRef":
      case "$recursiveRef":
        if (given === true) return undefined;
        throw new SchemaRefusal(`uses ${key}, which cannot be enforced`);
      default:
        return undefined;
    }
  }

  private type(name: unknown): Term {
    const { terms } = this;
    if (name === "boolean") return terms.type("true", "false");
    if (name === "integer")
      return terms.all([terms.type("number"), terms.make({ kind: "step", on: "number", step: ONE })]);
    if (["null", "number", "string", "array", "object"].includes(name as string)) return terms.type(name as JsonType);
    throw new SchemaRefusal(`has the unknown type ${Bun.inspect(name).slice(0, 80)}`);
  }

  private number(schema: Schema, key: string): Decimal {
    const value = exactMember(schema, key);
    if (!isDecimal(value)) throw invalid(schema, key);
    return checkDigits(value);
  }

  private language(pattern: string): Language {
    return this.languages.getOrInsertComputed(pattern, () => compilePattern(pattern, this.terms.budget));
  }

  private oneOfValues(values: JsonValue[]): Term {
    const { terms } = this;
    const texts = values.filter((value) => typeof value === "string").map(wellFormed);
    return terms.any([
      ...(texts.length > 0
        ? [terms.all([terms.type("string"), terms.make({ kind: "texts", on: "string", texts })])]
        : []),
      ...values.filter((value) => typeof value !== "string").map((value) => this.constant(value)),
    ]);
  }

  private constant(value: JsonValue): Term {
    const { terms } = this;
    if (typeof value === "string") return this.oneOfValues([value]);
    if (value === null || typeof value === "boolean") return terms.type(`${value}`);
    if (Array.isArray(value)) {
      const items = value.map((item) => this.constant(item));
      return terms.all([terms.type("array"), this.items(items, terms.never), this.term({ minItems: items.length })]);
    }
    if (value instanceof Map) {
      const listed = new Map([...value].map(([name, member]) => [wellFormed(name), this.constant(member)]));
      const required = this.term({ required: [...value.keys()] });
      return terms.all([terms.type("object"), this.listing(listed, terms.never), required]);
    }
    const bound = { limit: checkDigits(value), isExclusive: false };
    const bounds = (["low", "high"] as const).map((side) => terms.make({ kind: "bound", on: "number", side, bound }));
    return terms.all([terms.type("number"), ...bounds]);
  }

  private items(prefix: Term[], rest: Term): Term {
    return this.terms.make({ kind: "items", on: "array", prefix, rest });
  }

  private required(holder: Schema, key: string): Term {
    const names = holder[key];
    if (!Array.isArray(names) || !names.every((name) => typeof name === "string")) throw invalid(holder, key);
    return this.terms.make({ kind: "required", on: "object", names: names.map(wellFormed) });
  }

  private listing(listed: Map<string, Term>, additional: Term, patterns: [Language, Term][] = []): Term {
    return this.terms.make({ kind: "members", on: "object", listed, patterns, additional });
  }

  private members(schema: Schema): Term {
    const entries = (key: string): [string, Term][] => {
      const map = schema[key] ?? {};
      if (!isObject(map)) throw invalid(schema, key);
      return keysOf(map).map((name) => [wellFormed(name), this.term(map[name])]);
    };
    const { terms } = this;
    const additional = this.term(schema.additionalProperties ?? true);
    // Any value fits both terms. They differ so that the grammar can tell members that are invited from those that are not forbidden.
    const invitesAny = additional === terms.always && schema.additionalProperties !== undefined;
    return this.listing(
      new Map(entries("properties")),
      invitesAny ? terms.type("null", "true", "false", "number", "string", "array", "object") : additional,
      entries("patternProperties").map(([pattern, part]) => [this.language(pattern), part]),
    );
  }

  private reference(schema: Schema): Term {
    if (typeof schema.$ref !== "string") throw invalid(schema, "$ref");
    const [address, fragment = ""] = this.resolve(schema.$ref, this.scopeOf(schema).base).split("#");
    const pointer = unescapeUri(fragment);
    const steps = pointer.split("/").map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
    let target = this.addressed.get(steps[0] === "" ? address : `${address}#${fragment}`);
    for (const step of steps.slice(1)) target = Object.hasOwn(Object(target), step) ? Object(target)[step] : undefined;
    if (target === undefined) throw new SchemaRefusal(`has a $ref to ${schema.$ref}, which is not inside it`);
    return isObject(target)
      ? this.terms.make({ kind: "ref", target, follow: () => this.term(target) })
      : this.term(target);
  }

  private resolve(reference: string, base: string): string {
    return reference.startsWith("#") ? base + reference : (URL.parse(reference, base)?.href ?? reference);
  }

  /** An `$id` inside an unknown keyword is no address. Schemas do refer to such parts, so it counts if no real one is the same. */
  private scopeOf(schema: Schema): ReferenceScope {
    if (this.scopes.size === 0) {
      const waiting: [unknown, ReferenceScope][] = [[this.root, ROOT_SCOPE]];
      for (const [part, outer] of waiting) this.noteAddresses(part, outer, false, waiting);
    }
    return this.scopes.get(schema) ?? ROOT_SCOPE;
  }

  /** In a map of schemas, a key is a name and no keyword. The values of unknown keywords are added to `waiting`. */
  private noteAddresses(
    part: unknown,
    outer: ReferenceScope,
    isMap: boolean,
    waiting: [unknown, ReferenceScope][],
  ): void {
    if (typeof part !== "object" || part === null || this.scopes.has(part)) return;
    this.terms.budget.spend(1);
    const hasKeywords = !isMap && !Array.isArray(part);
    const scope = hasKeywords ? this.noteOwnAddresses(part as Schema, outer) : outer;
    this.scopes.set(part, scope);
    for (const [key, inner] of Object.entries(part)) {
      if (!hasKeywords || APPLICATORS.test(key)) this.noteAddresses(inner, scope, false, waiting);
      else if (SCHEMA_MAPS.includes(key)) this.noteAddresses(inner, scope, true, waiting);
      else if (typeof inner === "object" && !DATA_KEYWORDS.includes(key)) waiting.push([inner, scope]);
    }
  }

  private noteOwnAddresses(part: Schema, outer: ReferenceScope): ReferenceScope {
    const { $id, id = $id, $anchor, $schema, $ref } = part;
    const isRoot = part === this.root;
    const isEarlyDraft = typeof $schema === "string" ? EARLY_DRAFT.test($schema) : outer.isEarlyDraft;
    // The root's `$id` also stands for the address that it would be fetched from.
    if (isEarlyDraft && typeof $ref === "string" && !isRoot) return { ...outer, isEarlyDraft };
    // Only draft 4 says `id`, and many schemas use it as a mere label.
    const given = $id ?? (isRoot || $schema || String(id).startsWith("#") ? id : undefined);
    const [base, fragment] = (typeof given === "string" ? this.resolve(given, outer.base) : outer.base).split("#");
    this.addressed.getOrInsert(base, part);
    if (typeof id === "string") this.addressed.getOrInsert(this.resolve(id, outer.base).replace(/#$/, ""), part);
    for (const anchor of [fragment, $anchor]) if (anchor) this.addressed.getOrInsert(`${base}#${anchor}`, part);
    return { base, isEarlyDraft };
  }
}
