// Compiles a JSON Schema into a shape with just the same values, or refuses it.

import { WasteError } from "../../util/errors.ts";
import { range } from "../../util/units.ts";
import type { Tool } from "../messages.ts";
import { Budget, Refusal } from "./budget.ts";
import { type Case, Cases } from "./cases.ts";
import { decimalKey, fewNumbers } from "./decimals.ts";
import { KeywordReader } from "./keywords.ts";
import { anyLength, canFinishText, fewTexts, intersection, textStart } from "./languages.ts";
import { type ArrayForm, canMeet, type Form, isPossible, type Shape, type Variants, variantsOfItem } from "./schema.ts";
import { type Term, Terms } from "./terms.ts";

/** Of witnesses that one array or object must have. Each set of them has a shape of its own. */
const MAX_DEMANDS = 6;

/** `strict` refuses what it cannot hold, and `lenient` passes over it. `loose` also passes over what a value must not be. */
type Rigour = "strict" | "lenient" | "loose";

function formOf(given: Case, terms: Terms, shapeOf: (term: Term) => Shape): Form {
  if (given.type !== "array" && given.type !== "object") return given;
  const { min, max, demands: wanted } = given;
  if (wanted.length > MAX_DEMANDS)
    throw new Refusal(`needs over ${MAX_DEMANDS} kinds of item or member in one value: simplify it`);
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

/** At least this many different values fit the shape. It counts no further than `most`. */
function countValues({ forms }: Shape, most: number, depth: number, budget: Budget): number {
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

/** The grammar bars each item that a list already has. So it must be sure that the list cannot run out of items too early. */
function checkUnique({ demands, min, prefix, rest }: ArrayForm, budget: Budget): void {
  if (demands > 0) throw new Refusal("needs a certain item in a list with uniqueItems, which cannot be enforced");
  const isShort = (item: Shape, index: number): boolean => {
    const needed = index < prefix.length ? index + 1 : min;
    return needed > 1 && countValues(item, needed, 3, budget) < needed;
  };
  if ([...prefix, rest[0]].slice(0, min).some(isShort))
    throw new Refusal("has uniqueItems with a minItems that its items may be too few for");
}

function compile(schema: unknown, rigour: Rigour, isObjectOnly: boolean, shared?: Budget): Shape {
  const terms = new Terms(new Budget(shared));
  const cases = new Cases(terms, rigour === "loose");
  const shapes = new Map<Term, Shape>();
  const shapeOf = (term: Term): Shape => shapes.getOrInsertComputed(term, () => ({ forms: [] }));
  const given = new KeywordReader(schema, terms, rigour !== "strict").term(schema);
  const root = shapeOf(isObjectOnly ? terms.all([terms.type("object"), given]) : given);
  let waiting: [Shape, Form][] = [];
  for (const [term, shape] of shapes)
    for (const each of cases.of(term)) waiting.push([shape, formOf(each, terms, shapeOf)]);

  // A form is admitted once it is known to have a value that ends, since a reply that entered any other could never end.
  const forms = waiting.map(([, form]) => form);
  waiting.reverse();
  for (let before = -1; before !== waiting.length; ) {
    before = waiting.length;
    terms.budget.spend(before);
    waiting = waiting.filter(([shape, form]) => !(hasValue(form) && shape.forms.unshift(form)));
  }
  if (!isPossible(root))
    throw new Refusal(isObjectOnly ? "is fitted by no object that ends" : "is fitted by no value that ends");
  const impossible = new Set(waiting.map(([, form]) => form));
  for (const form of forms) {
    if (form.type === "array") form.max = longest(form);
    if (form.type === "object") form.others = form.others.filter(({ variants }) => isPossible(variants[0]));
  }
  for (const form of forms) {
    if (form.type !== "array" || !form.isUnique || impossible.has(form)) continue;
    if (rigour === "loose") form.isUnique = false;
    else checkUnique(form, terms.budget);
  }
  return root;
}

/** Gives the reason instead, if the schema is refused. */
function attempt(schema: unknown, rigour: Rigour, isObjectOnly: boolean, shared?: Budget): Shape | string {
  try {
    return compile(schema, rigour, isObjectOnly, shared);
  } catch (error) {
    if (error instanceof Refusal) return error.message;
    if (error instanceof RangeError) return "is nested too deeply";
    throw error;
  }
}

function accepted(result: Shape | string, what: string): Shape {
  if (typeof result === "string") throw new WasteError("argument", `${what} ${result}`);
  return result;
}

/** `what` names the schema, for errors. `shared` is the budget of the whole request. */
export const enforceable = (schema: unknown, what: string, shared?: Budget): Shape =>
  accepted(attempt(schema, "strict", false, shared), what);

const lenientShapes = new WeakMap<object, Shape>();

/** A tool's schema, which only objects fit. A lenient one is never refused: as much of it is held as can be. */
export function parametersOf(tool: Tool["function"], isLenient: boolean, shared?: Budget): Shape {
  const schema = tool.parameters ?? { additionalProperties: false };
  if (!isLenient) return accepted(attempt(schema, "strict", true, shared), `the schema of the tool ${tool.name}`);
  return lenientShapes.getOrInsertComputed(tool, () => {
    for (const rigour of ["lenient", "loose"] as const) {
      const result = attempt(schema, rigour, true, shared);
      if (typeof result !== "string") return result;
    }
    return compile(true, "strict", true);
  });
}
