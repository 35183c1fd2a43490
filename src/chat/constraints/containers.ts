// How an array or an object may go on, so that it can always be finished. `uniqueItems` bars whole values, and a container
// keeps as its rivals the barred values that it could still turn into.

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
import { type Value, valueKey } from "../schemas/values.ts";

/** The next item, or the next member's value. */
export interface Slot<Progress> {
  shape: Shape;
  barred: Value[];
  /** If so, `after` needs the value that was written. */
  isRecalled: boolean;
  after(value?: Value): Progress;
}

export const stringsOf = (values: Value[]): string[] => values.filter((value) => typeof value === "string");

/** Whether a value other than these has this form. */
export function hasOtherValue(form: Form, barred: Value[]): boolean {
  if (barred.length === 0) return true;
  if (form.type === "array") return ArrayProgress.start(form, barred).canFinish();
  if (form.type === "object") return ObjectProgress.start(form, barred).canFinish();
  if (form.type === "number") return hasOtherNumber(form, new Set(barred.map(valueKey)));
  if (form.type !== "string") return !barred.includes(JSON.parse(form.type));
  if (form.only) return !new Set(form.only).isSubsetOf(new Set(barred));
  return canFinishText(form, textStart([...form.except, ...stringsOf(barred)]));
}

/** A slot for each set of the open demands that the value could meet. `rivalValues` are what the rivals have in its place. */
function slotsOf<Progress extends { canFinish(): boolean }>(
  variants: Variants,
  demands: number,
  rivalValues: Value[],
  taken: Value[] | undefined,
  after: (demands: number, value?: Value) => Progress,
): Slot<Progress>[] {
  const candidates = [...new Map(rivalValues.map((value) => [valueKey(value), value])).values()];
  return variants.flatMap((shape, bits) => {
    const left = demands & ~bits;
    if ((bits & demands) !== bits || !after(left).canFinish()) return [];
    const barred = [...(taken ?? []), ...candidates.filter((value) => !after(left, value).canFinish())];
    if (!shape.forms.some((form) => hasOtherValue(form, barred))) return [];
    const isRecalled = taken !== undefined || candidates.length > 0;
    return { shape, barred, isRecalled, after: (value?: Value) => after(left, value) };
  });
}

const isSame = (a: Value | undefined, b: Value | undefined): boolean =>
  a !== undefined && b !== undefined && valueKey(a) === valueKey(b);

export class ArrayProgress {
  private constructor(
    readonly form: ArrayForm,
    readonly count: number,
    private readonly demands: number,
    private readonly rivals: Value[][],
    /** Kept only if they must be unique. */
    private readonly items: Value[],
  ) {}

  static start(form: ArrayForm, barred: Value[]): ArrayProgress {
    const rivals = barred.filter((value) => Array.isArray(value));
    return new ArrayProgress(form, 0, form.demands, rivals, []);
  }

  /** The same for two that go on alike. Undefined if that depends on the values written. */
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
    return this.rivals.length === 0 || this.mayEnd || this.slots().length > 0;
  }

  slots(): Slot<ArrayProgress>[] {
    const { form, count, items } = this;
    const after = (demands: number, value?: Value): ArrayProgress => {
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
    return slotsOf(variantsOfItem(form, count), this.demands, rivalValues, form.isUnique ? items : undefined, after);
  }
}

export class ObjectProgress {
  private constructor(
    readonly form: ObjectForm,
    readonly written: string[],
    /** The required names that are not written yet. */
    private readonly missing: string[],
    private readonly demands: number,
    private readonly rivals: Map<string, Value>[],
  ) {}

  static start(form: ObjectForm, barred: Value[]): ObjectProgress {
    const rivals = barred.filter((value) => value instanceof Map);
    return new ObjectProgress(form, [], form.required, form.demands, rivals);
  }

  /** The same for two that go on alike. Undefined if that depends on the values written. */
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
    return (missing.length > 0 ? missing.slice(0, 1) : this.names()).some((name) => this.slots(name).length > 0);
  }

  /** The names that are known and not written yet: the schema's in its order, and then the rivals'. */
  names(): string[] {
    const known = new Set([...this.form.members.keys(), ...this.rivals.flatMap((rival) => [...rival.keys()])]);
    return [...known.difference(new Set(this.written))];
  }

  slots(name: string): Slot<ObjectProgress>[] {
    const rivalValues = this.rivals.filter((rival) => rival.has(name)).map((rival) => rival.get(name) as Value);
    return this.slotsOf(variantsOfMember(this.form, name), name, rivalValues);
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
      const hasRoom = this.slotsOf(variants, undefined, []).length > 0;
      return hasRoom && canFinishText(anyLength(names), textStart(barred)) ? { names, barred } : [];
    });
  }

  private slotsOf(variants: Variants, name: string | undefined, rivalValues: Value[]): Slot<ObjectProgress>[] {
    const after = (demands: number, value?: Value): ObjectProgress => {
      const missing = this.missing.filter((each) => each !== name);
      const rivals = this.rivals.filter((rival) => isSame(rival.get(name ?? ""), value));
      return new ObjectProgress(this.form, [...this.written, name ?? ""], missing, demands, rivals);
    };
    return slotsOf(variants, this.demands, rivalValues, undefined, after);
  }
}
