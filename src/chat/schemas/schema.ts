// A compiled schema, and whether a value fits it. It is plain data, which can be sent to the grammars' thread.

import { hasNumber, type NumberSet } from "./decimals.ts";
import { anyLength, hasText, type Language, type TextSet } from "./languages.ts";
import { isDecimal, type JsonValue, valueKey } from "./values.ts";

/** A JSON Schema as it was given. */
export type Schema = Record<string, unknown>;

/** A compiled schema: a union of forms, each of one JSON type and with a finite value. A shape may contain itself. */
export interface Shape {
  forms: Form[];
}

export type Form = LiteralForm | NumberForm | StringForm | ArrayForm | ObjectForm;

export interface LiteralForm {
  type: "null" | "true" | "false";
}

export interface NumberForm extends NumberSet {
  type: "number";
}

export interface StringForm extends TextSet {
  type: "string";
  /** If the strings are listed, they are just these. */
  only?: string[];
  except: string[];
}

/**
 * `contains`, and the negation of a keyword about all items or members, ask for a witness: some item or member of a certain
 * kind. Each such demand is a bit. Entry `bits` of these variants is the shape of a value that meets those demands.
 */
export type Variants = Shape[];

interface CollectionForm {
  min: number;
  max: number;
  /** A bit for each witness that is needed. Only the items after the prefix, or the unlisted members, can be one. */
  demands: number;
}

export interface ArrayForm extends CollectionForm {
  type: "array";
  prefix: Shape[];
  rest: Variants;
  isUnique: boolean;
}

export interface ObjectForm extends CollectionForm {
  type: "object";
  members: Map<string, Shape>;
  required: string[];
  /**
   * The unlisted members. No name is in two of these languages, and a name that is in none is forbidden. `isMentioned` is
   * false where the schema only fails to forbid them.
   */
  others: { names: Language; variants: Variants; isMentioned: boolean }[];
}

export const isPossible = (shape: Shape): boolean => shape.forms.length > 0;

/** JSON's own name for the type. */
export const typeOfForm = ({ type }: Form): string => (type === "true" || type === "false" ? "boolean" : type);

export function variantsOfMember({ members, others }: ObjectForm, name: string): Variants {
  const listed = members.get(name);
  return listed ? [listed] : (others.find(({ names }) => hasText(anyLength(names), name))?.variants ?? []);
}

export const variantsOfItem = ({ prefix, rest }: ArrayForm, index: number): Variants =>
  index < prefix.length ? [prefix[index]] : rest;

/** Whether `room` more items or unlisted members can meet these demands. */
export function canMeet(form: ArrayForm | ObjectForm, demands: number, room: number): boolean {
  if (demands === 0 || room <= 0) return demands === 0 && room >= 0;
  const entries = form.type === "array" ? [form.rest] : form.others.map(({ variants }) => variants);
  const lowest = demands & -demands;
  const helps = (shape: Shape, bits: number): boolean =>
    (bits & lowest) !== 0 && (bits & demands) === bits && isPossible(shape) && canMeet(form, demands & ~bits, room - 1);
  return entries.some((variants) => variants.some(helps));
}

const hasString = (form: StringForm, text: string): boolean =>
  form.only?.includes(text) ?? (hasText(form, text) && !form.except.includes(text));

export function fits(root: Shape, whole: JsonValue): boolean {
  // Forms that overlap would otherwise check an inner value again at each level.
  const known = new Map<Shape, Map<JsonValue, boolean>>();
  const fitsShape = (shape: Shape, value: JsonValue): boolean =>
    known
      .getOrInsertComputed(shape, () => new Map())
      .getOrInsertComputed(value, () => shape.forms.some((form) => fitsForm(form, value)));
  const holds = ({ min, max, demands }: CollectionForm, entries: [Variants, JsonValue][]): boolean => {
    let met = 0;
    for (const [variants, value] of entries) {
      if (variants.length === 0 || !fitsShape(variants[0], value)) return false;
      for (const [bits, shape] of variants.entries()) if (bits & ~met && fitsShape(shape, value)) met |= bits;
    }
    return met === demands && min <= entries.length && entries.length <= max;
  };
  const fitsForm = (form: Form, value: JsonValue): boolean => {
    if (form.type === "number") return isDecimal(value) && hasNumber(form, value);
    if (form.type === "string") return typeof value === "string" && hasString(form, value);
    if (form.type === "array") {
      if (!Array.isArray(value) || (form.isUnique && new Set(value.map(valueKey)).size < value.length)) return false;
      return holds(
        form,
        value.map((item, index) => [variantsOfItem(form, index), item]),
      );
    }
    if (form.type !== "object") return value === JSON.parse(form.type);
    if (!(value instanceof Map) || !form.required.every((name) => value.has(name))) return false;
    return holds(
      form,
      [...value].map(([name, member]) => [variantsOfMember(form, name), member]),
    );
  };
  return fitsShape(root, whole);
}
