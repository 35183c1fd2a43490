// Compiles a JSON Schema into a `Shape` that has exactly the same values, or refuses it. The steps are keywords.ts (schema
// to formula), cases.ts (formula to cases) and this file (cases to forms, without those that have no finite value).

import { WasteError } from "../../util/errors.ts";
import { range } from "../../util/units.ts";
import type { Tool } from "../messages.ts";
import { SchemaRefusal, StepBudget } from "./budget.ts";
import { type Case, Cases } from "./cases.ts";
import { decimalKey, fewNumbers } from "./decimals.ts";
import { KeywordReader } from "./keywords.ts";
import { anyLength, canFinishText, fewTexts, intersection, textStart } from "./languages.ts";
import { type ArrayForm, canMeet, type Form, isPossible, type Shape, type Variants, variantsOfItem } from "./schema.ts";
import { type Term, Terms } from "./terms.ts";

/** The most demands that one array or object may have. Each subset of them needs a shape of its own. */
const MAX_DEMANDS = 6;

/** `strict` refuses a keyword that cannot be enforced, `lenient` ignores it, and `loose` also ignores negations. */
type Strictness = "strict" | "lenient" | "loose";

function formOf(given: Case, terms: Terms, shapeOf: (term: Term) => Shape): Form {
  if (given.type !== "array" && given.type !== "object") return given;
  const { min, max, demands: wanted } = given;
  if (wanted.length > MAX_DEMANDS)
    throw new SchemaRefusal(`needs over ${MAX_DEMANDS} kinds of item or member in one value: simplify it`);
  const demands = 2 ** wanted.length - 1;
  const variantsOf = (value: Term, witnesses: Term[]): Variants =>
    range(demands + 1).map((bits) => shapeOf(terms.all([value, ...witnesses.filter((_, at) => (bits >> at) & 1)])));
  if (given.type === "array") {
    const rest = variantsOf(
      given.rest,
      wanted.map(({ value }) => value),
    );
    return { type: "array", min, max, demands, prefix: given.prefix.map(shapeOf), rest, isUnique: given.isUnique };
  }
  const others = given.others
    .filter(({ names }) => canFinishText(anyLength(names), textStart([...given.members.keys()])))
    .map(({ names, value }) => {
      const witnesses = given.demands.map((demand) =>
        intersection(names, demand.names, terms.budget).length > 0 ? demand.value : terms.never,
      );
      return { names, variants: variantsOf(value, witnesses), isMentioned: value !== terms.always };
    });
  const members = new Map([...given.members].map(([name, value]) => [name, shapeOf(value)]));
  terms.budget.spend(members.size);
  return { type: "object", min, max, demands, members, required: [...given.required], others };
}

function longest({ prefix, rest, max }: ArrayForm): number {
  const firstImpossible = [...prefix, rest[0]].findIndex((item) => !isPossible(item));
  return firstImpossible < 0 ? max : Math.min(max, firstImpossible);
}

/** Whether a form has a value, as far as the shapes inside it are known to have one. */
function hasValue(form: Form): boolean {
  if (form.type === "array")
    return form.min <= longest(form) && canMeet(form, form.demands, Math.max(0, longest(form) - form.prefix.length));
  if (form.type !== "object") return true;
  const { members, required, others, min, max, demands } = form;
  if (!required.every((name) => isPossible(members.get(name) as Shape))) return false;
  const isOpen = others.some(({ variants }) => isPossible(variants[0]));
  return (
    (isOpen || [...members.values()].filter(isPossible).length >= min) && canMeet(form, demands, max - required.length)
  );
}

/** A lower bound on the number of different values of a shape. It counts no further than `most`. */
function countValues({ forms }: Shape, most: number, depth: number, budget: StepBudget): number {
  const scalars = new Set<string>();
  let containers = 0;
  const inside = (shape: Shape): number => (depth > 0 ? countValues(shape, most, depth - 1, budget) : 1);
  for (const form of forms) {
    budget.spend(most);
    if (form.type === "array") {
      const lengths = form.isUnique || form.demands > 0 ? 1 : form.max - form.min + 1;
      containers = Math.max(
        containers,
        lengths,
        form.max > 0 && !form.demands ? inside(variantsOfItem(form, 0)[0]) : 1,
      );
    } else if (form.type === "object") {
      const hasRoom = form.demands === 0 && form.required.length < form.max;
      if (
        hasRoom &&
        form.others.some(({ names }) => !fewTexts(anyLength(names), [...form.members.keys()], most, budget))
      )
        return most;
      const members = [...form.members].filter(([name]) => hasRoom || form.required.includes(name));
      containers = members.reduce(
        (best, [, shape]) => (best < most ? Math.max(best, inside(shape)) : best),
        containers || 1,
      );
    } else {
      const keys =
        form.type === "number"
          ? fewNumbers(form, most)?.map(decimalKey)
          : form.type === "string"
            ? (form.only ?? fewTexts(form, form.except, most, budget))?.map((text) => `"${text}`)
            : [form.type];
      if (!keys) return most;
      for (const key of keys) scalars.add(key);
    }
  }
  return scalars.size + containers;
}

/** Refuses a `uniqueItems` list that could run out of new items before `minItems`, where the grammar would be stuck. */
function checkUnique({ demands, min, prefix, rest }: ArrayForm, budget: StepBudget): void {
  if (demands > 0) throw new SchemaRefusal("needs a certain item in a list with uniqueItems, which cannot be enforced");
  const isShort = (item: Shape, index: number): boolean => {
    const needed = index < prefix.length ? index + 1 : min;
    return needed > 1 && countValues(item, needed, 3, budget) < needed;
  };
  if ([...prefix, rest[0]].slice(0, min).some(isShort))
    throw new SchemaRefusal("has uniqueItems with a minItems that its items may be too few for");
}

function compile(schema: unknown, strictness: Strictness, isObjectOnly: boolean, shared?: StepBudget): Shape {
  const terms = new Terms(new StepBudget(shared));
  const cases = new Cases(terms, strictness === "loose");
  const shapes = new Map<Term, Shape>();
  const shapeOf = (term: Term): Shape => shapes.getOrInsertComputed(term, () => ({ forms: [] }));
  const given = new KeywordReader(schema, terms, strictness !== "strict").term(schema);
  const root = shapeOf(isObjectOnly ? terms.all([terms.type("object"), given]) : given);
  let waiting: [Shape, Form][] = [];
  for (const [term, shape] of shapes)
    for (const each of cases.of(term)) waiting.push([shape, formOf(each, terms, shapeOf)]);

  // A form joins its shape once it is known to have a finite value, since a reply that entered any other could never end.
  const forms = waiting.map(([, form]) => form);
  waiting.reverse();
  for (let before = -1; before !== waiting.length; ) {
    before = waiting.length;
    terms.budget.spend(before);
    waiting = waiting.filter(([shape, form]) => !(hasValue(form) && shape.forms.unshift(form)));
  }
  if (!isPossible(root))
    throw new SchemaRefusal(isObjectOnly ? "is fitted by no object that ends" : "is fitted by no value that ends");
  const impossible = new Set(waiting.map(([, form]) => form));
  for (const form of forms) {
    if (form.type === "array") form.max = longest(form);
    if (form.type === "object") form.others = form.others.filter(({ variants }) => isPossible(variants[0]));
  }
  for (const form of forms) {
    if (form.type !== "array" || !form.isUnique || impossible.has(form)) continue;
    if (strictness === "loose") form.isUnique = false;
    else checkUnique(form, terms.budget);
  }
  return root;
}

/** Turns a refusal into an error for the user, in which `what` names the schema. */
function explained(what: string, work: () => Shape): Shape {
  try {
    return work();
  } catch (error) {
    if (error instanceof RangeError) throw new WasteError("argument", `${what} is nested too deeply`);
    throw error instanceof SchemaRefusal ? new WasteError("argument", `${what} ${error.message}`) : error;
  }
}

/** `what` names the schema in errors. `shared` is the step budget of the whole request. */
export const compileSchema = (schema: unknown, what: string, shared?: StepBudget): Shape =>
  explained(what, () => compile(schema, "strict", false, shared));

const lenientShapes = new WeakMap<object, Shape>();

/** Compiles a tool's schema, which only objects fit. If `isLenient`, nothing is refused: as much of it is enforced as can be. */
export function compileParameters(tool: Tool["function"], isLenient: boolean, shared?: StepBudget): Shape {
  const schema = tool.parameters ?? { additionalProperties: false };
  if (!isLenient)
    return explained(`the schema of the tool ${tool.name}`, () => compile(schema, "strict", true, shared));
  return lenientShapes.getOrInsertComputed(tool, () => {
    for (const strictness of ["lenient", "loose"] as const) {
      try {
        return compile(schema, strictness, true, shared);
      } catch (error) {
        if (!(error instanceof SchemaRefusal || error instanceof RangeError)) throw error;
      }
    }
    return compile(true, "strict", true);
  });
}
