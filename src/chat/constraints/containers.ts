// Tracks an array or object as it is written, and offers only continuations that can still be finished. `uniqueItems` bars
// whole values, so a container keeps its `rivals`: the barred values that it could still turn into. `demands` are explained
// in schemas/schema.ts.

import { hasOtherNumber } from "../schemas/decimals.ts";
import { anyLength, canFinishText, type Language, textStart } from "../schemas/languages.ts";
import {
  type ArrayForm,
  canMeet,
  type Form,
  type ObjectForm,
  type Shape,
  type Variants,
  variantsOfItem,
  variantsOfMember,
} from "../schemas/schema.ts";
import { type JsonValue, valueKey } from "../schemas/values.ts";

/** What may be written as the next item, or as the next member's value. */
export interface Child<Progress> {
  shape: Shape;
  barred: JsonValue[];
  /** Whether `after` needs the value that was written. */
  isRecalled: boolean;
  after(value?: JsonValue): Progress;
}

export const stringsOf = (values: JsonValue[]): string[] => values.filter((value) => typeof value === "string");

/** Whether the form has a value that is not barred. */
export function hasOtherValue(form: Form, barred: JsonValue[]): boolean {
  if (barred.length === 0) return true;
  if (form.type === "array") return ArrayProgress.start(form, barred).canFinish();
  if (form.type === "object") return ObjectProgress.start(form, barred).canFinish();
  if (form.type === "number") return hasOtherNumber(form, new Set(barred.map(valueKey)));
  if (form.type !== "string") return !barred.includes(JSON.parse(form.type));
  if (form.only) return !new Set(form.only).isSubsetOf(new Set(barred));
  return canFinishText(form, textStart([...form.except, ...stringsOf(barred)]));
}

/** A child for each set of open demands that the next value could meet. `rivalValues` are the rivals' values there. */
function childrenOf<Progress extends { canFinish(): boolean }>(
  variants: Variants,
  demands: number,
  rivalValues: JsonValue[],
  taken: JsonValue[] | undefined,
  after: (demands: number, value?: JsonValue) => Progress,
): Child<Progress>[] {
  const candidates = [...new Map(rivalValues.map((value) => [valueKey(value), value])).values()];
  return variants.flatMap((shape, bits) => {
    const left = demands & ~bits;
    if ((bits & demands) !== bits || !after(left).canFinish()) return [];
    const barred = [...(taken ?? []), ...candidates.filter((value) => !after(left, value).canFinish())];
    if (!shape.forms.some((form) => hasOtherValue(form, barred))) return [];
    const isRecalled = taken !== undefined || candidates.length > 0;
    return { shape, barred, isRecalled, after: (value?: JsonValue) => after(left, value) };
  });
}

const isSame = (a: JsonValue | undefined, b: JsonValue | undefined): boolean =>
  a !== undefined && b !== undefined && valueKey(a) === valueKey(b);

export class ArrayProgress {
  private constructor(
    readonly form: ArrayForm,
    readonly count: number,
    private readonly demands: number,
    private readonly rivals: JsonValue[][],
    /** The items so far, which are kept only under `uniqueItems`. */
    private readonly items: JsonValue[],
  ) {}

  static start(form: ArrayForm, barred: JsonValue[]): ArrayProgress {
    const rivals = barred.filter((value) => Array.isArray(value));
    return new ArrayProgress(form, 0, form.demands, rivals, []);
  }

  /** A key that two states share if they have the same continuations. Undefined if those depend on the values written. */
  get key(): string | undefined {
    const { min, max, prefix, isUnique } = this.form;
    if (isUnique || this.rivals.length > 0) return undefined;
    return `${Number.isFinite(max) ? this.count : Math.min(this.count, Math.max(1, min, prefix.length))} ${this.demands}`;
  }

  get mayEnd(): boolean {
    return (
      this.count >= this.form.min && this.demands === 0 && this.rivals.every(({ length }) => length !== this.count)
    );
  }

  canFinish(): boolean {
    const { form, count, demands } = this;
    if (count > form.max || !canMeet(form, demands, Math.max(0, form.max - Math.max(count, form.prefix.length))))
      return false;
    return this.rivals.length === 0 || this.mayEnd || this.children().length > 0;
  }

  children(): Child<ArrayProgress>[] {
    const { form, count, items } = this;
    const after = (demands: number, value?: JsonValue): ArrayProgress => {
      const rivals = this.rivals.filter((rival) => isSame(rival[count], value));
      return new ArrayProgress(
        form,
        count + 1,
        demands,
        rivals,
        form.isUnique && value !== undefined ? [...items, value] : items,
      );
    };
    const rivalValues = this.rivals.filter(({ length }) => length > count).map((rival) => rival[count]);
    return childrenOf(variantsOfItem(form, count), this.demands, rivalValues, form.isUnique ? items : undefined, after);
  }
}

export class ObjectProgress {
  private constructor(
    readonly form: ObjectForm,
    readonly written: string[],
    /** The required names that are not written yet. */
    private readonly missing: string[],
    private readonly demands: number,
    private readonly rivals: Map<string, JsonValue>[],
  ) {}

  static start(form: ObjectForm, barred: JsonValue[]): ObjectProgress {
    const rivals = barred.filter((value) => value instanceof Map);
    return new ObjectProgress(form, [], form.required, form.demands, rivals);
  }

  /** A key that two states share if they have the same continuations. Undefined if those depend on the values written. */
  get key(): string | undefined {
    return this.rivals.length > 0 ? undefined : `${this.demands} ${JSON.stringify(this.written.toSorted())}`;
  }

  get mayEnd(): boolean {
    const { length } = this.written;
    const isRival = this.rivals.some(({ size }) => size === length);
    return length >= this.form.min && this.missing.length === 0 && this.demands === 0 && !isRival;
  }

  canFinish(): boolean {
    const { form, missing } = this;
    if (!canMeet(form, this.demands, form.max - this.written.length - missing.length)) return false;
    if (this.rivals.length === 0 || this.mayEnd || this.unlisted().length > 0) return true;
    // A required member has to come at some point, and the order makes no difference.
    return (missing.length > 0 ? missing.slice(0, 1) : this.names()).some((name) => this.children(name).length > 0);
  }

  /** The names that are known and not written yet: the schema's in its order, and then the rivals'. */
  names(): string[] {
    const known = new Set([...this.form.members.keys(), ...this.rivals.flatMap((rival) => [...rival.keys()])]);
    return [...known.difference(new Set(this.written))];
  }

  children(name: string): Child<ObjectProgress>[] {
    const rivalValues = this.rivals.filter((rival) => rival.has(name)).map((rival) => rival.get(name) as JsonValue);
    return this.childrenOf(variantsOfMember(this.form, name), name, rivalValues);
  }

  /**
   * The languages from which another name may come, and the names that it must not be. Such names wait until the required ones
   * are written. That bars no value, and a model that would misspell a required name cannot go on inventing members for ever.
   * With `isPlain`, an object that lists its members gets no others that it does not need or mention.
   */
  unlisted(isPlain: boolean = false): { names: Language; barred: string[] }[] {
    if (this.form.others.length === 0 || this.missing.length > 0) return [];
    const barred = [...this.written, ...this.names()];
    return this.form.others.flatMap(({ names, variants, isMentioned }) => {
      if (isPlain && !isMentioned && this.form.members.size > 0 && this.mayEnd) return [];
      const hasRoom = this.childrenOf(variants, undefined, []).length > 0;
      return hasRoom && canFinishText(anyLength(names), textStart(barred)) ? { names, barred } : [];
    });
  }

  private childrenOf(variants: Variants, name: string | undefined, rivalValues: JsonValue[]): Child<ObjectProgress>[] {
    const after = (demands: number, value?: JsonValue): ObjectProgress => {
      const missing = this.missing.filter((each) => each !== name);
      const rivals = this.rivals.filter((rival) => isSame(rival.get(name ?? ""), value));
      return new ObjectProgress(this.form, [...this.written, name ?? ""], missing, demands, rivals);
    };
    return childrenOf(variants, this.demands, rivalValues, undefined, after);
  }
}
