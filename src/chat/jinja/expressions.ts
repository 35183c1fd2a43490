// Parses expressions into functions of a scope. The methods go from the loosest operator to the tightest.

import { FILTERS } from "./filters.ts";
import type { Tokens } from "./lexer.ts";
import { attributeOf, itemOf, sliceOf } from "./python/members.ts";
import { COMPARISONS, operate } from "./python/operators.ts";
import { str } from "./python/printing.ts";
import {
  asText,
  type BuiltinMethod,
  type Callable,
  type Dict,
  dictOf,
  Instance,
  isNumeric,
  isTrue,
  itemsOf,
  lookUp,
  tuple,
  typeOf,
  unsupported,
  type Value,
} from "./python/values.ts";
import { Frame, type Scope } from "./scope.ts";
import { TESTS } from "./tests.ts";

export interface Expression {
  /** A `call` block gives its body as `caller`. */
  (scope: Scope, caller?: Callable): Value;
  isCall?: boolean;
  /** The last name in the expression, for error messages. */
  label?: string;
}

type Arguments = (scope: Scope) => [Value[], Dict];
export type Application = (value: Value, scope: Scope) => Value;

const CONSTANTS: Record<string, Value> = { true: true, True: true, false: false, False: false, none: null, None: null };
const ARITHMETIC_LEVELS = [["+", "-"], ["~"], ["*", "/", "//", "%"], ["**"]];
const NO_ARGUMENTS: Arguments = () => [[], new Map()];

export const isConstant = (name: string): boolean => Object.hasOwn(CONSTANTS, name);

function defined(expression: Expression, scope: Scope): Value {
  const value = expression(scope);
  if (value === undefined) throw new Error(`${expression.label ?? "a value"} is undefined`);
  return value;
}

export class ExpressionParser {
  protected frame = new Frame();
  /** The variables that have been read so far, in order. */
  protected readonly namesRead: string[] = [];
  /** Jinja2 refuses a template with a filter or test that it lacks, unless that is under a condition. */
  protected readonly unknownNames: string[] = [];

  constructor(protected readonly tokens: Tokens) {}

  /** One expression, or several with commas between them. */
  protected tuple(item: () => Expression = () => this.conditional()): Expression {
    const first = item();
    if (!this.tokens.is(",")) return first;
    const items = [first];
    while (this.tokens.take(",") && ![")", "%}", "}}"].some((end) => this.tokens.is(end))) items.push(item());
    return (scope) => tuple(items.map((each) => each(scope)));
  }

  protected conditional(): Expression {
    const known = this.unknownNames.length;
    let result = this.logical("or");
    while (this.tokens.take("if")) {
      const [then, test] = [result, this.logical("or")];
      const otherwise = this.tokens.take("else") ? this.conditional() : undefined;
      result = (scope) => (isTrue(test(scope)) ? then(scope) : otherwise?.(scope));
      this.unknownNames.length = known;
    }
    return result;
  }

  protected logical(operator: "or" | "and"): Expression {
    const operand = (): Expression => (operator === "or" ? this.logical("and") : this.negation());
    let result = operand();
    while (this.tokens.take(operator)) {
      const [left, right] = [result, operand()];
      result = (scope) => {
        const value = left(scope);
        return isTrue(value) === (operator === "or") ? value : right(scope);
      };
    }
    return result;
  }

  private negation(): Expression {
    if (!this.tokens.take("not")) return this.comparison();
    const operand = this.negation();
    return (scope) => !isTrue(operand(scope));
  }

  /** `a < b < c` means `a < b and b < c`. */
  private comparison(): Expression {
    const { tokens } = this;
    const operator = (): string | undefined =>
      tokens.is("in", 1) && tokens.take("not") ? `not ${tokens.name()}` : tokens.take(...Object.keys(COMPARISONS));
    const first = this.arithmetic(0);
    const links: [string, Expression][] = [];
    for (let name = operator(); name; name = operator()) links.push([name, this.arithmetic(0)]);
    if (links.length === 0) return first;
    return (scope) => {
      let left = first(scope);
      return links.every(([name, operand]) => {
        const [a, b] = [left, operand(scope)];
        left = b;
        return COMPARISONS[name](a, b);
      });
    };
  }

  private arithmetic(level: number): Expression {
    if (level === ARITHMETIC_LEVELS.length) return this.filtered(this.unary());
    const start = this.namesRead.length;
    let result = this.arithmetic(level + 1);
    for (;;) {
      const operator = this.tokens.take(...ARITHMETIC_LEVELS[level]);
      if (!operator) return result;
      const isLeftConstant = this.namesRead.length === start;
      const [left, right] = [result, this.arithmetic(level + 1)];
      // Jinja2 compiles a constant base without brackets, so that Python negates the power instead.
      const losesSign = operator === "**" && isLeftConstant && this.namesRead.length > start;
      result = (scope) => {
        if (operator === "~") return str(left(scope)) + str(right(scope));
        const a = defined(left, scope);
        if (losesSign && str(a).startsWith("-")) throw unsupported("a negative constant to a variable power");
        return operate(operator, a, operator === "%" ? right(scope) : defined(right, scope));
      };
    }
  }

  private unary(): Expression {
    const sign = this.tokens.take("-", "+");
    if (!sign) return this.postfix(this.primary());
    const operand = this.unary();
    return (scope) => {
      const value = defined(operand, scope);
      if (!isNumeric(value)) throw new Error(`${typeOf(value)} has no sign`);
      return operate("*", value, sign === "-" ? -1n : 1n);
    };
  }

  /** Items with commas between them, and perhaps after the last, up to `end`. */
  protected listed<Item>(end: string, item: () => Item): Item[] {
    const items: Item[] = [];
    while (!this.tokens.take(end)) {
      items.push(item());
      if (!this.tokens.is(end)) this.tokens.expect(",");
    }
    return items;
  }

  private primary(): Expression {
    const { tokens } = this;
    if (tokens.take("(")) {
      const inner = tokens.is(")") ? (): Value => tuple([]) : this.tuple();
      tokens.expect(")");
      return inner;
    }
    if (tokens.take("[")) {
      const items = this.listed("]", () => this.conditional());
      return (scope) => items.map((item) => item(scope));
    }
    if (tokens.take("{")) {
      const pairs = this.listed("}", () => {
        const key = this.conditional();
        tokens.expect(":");
        return [key, this.conditional()];
      });
      return (scope) => dictOf(pairs.map((pair) => pair.map((part) => part(scope))));
    }
    if (tokens.peek().type === "name" && !isConstant(tokens.peek().text)) return this.variable(tokens.name());
    const value = this.literal();
    return () => value;
  }

  protected variable(name: string): Expression {
    this.frame.use(name, false);
    this.namesRead.push(name);
    return Object.assign((scope: Scope) => scope.find(name), { label: name });
  }

  private literal(): Value {
    let { type, text } = this.tokens.next();
    while (type === "string" && this.tokens.peek().type === "string") text += this.tokens.next().text;
    if (type === "string") return text;
    if (type === "name") return CONSTANTS[text];
    if (type === "integer") return BigInt(text.replaceAll("_", ""));
    return type === "float" ? Number(text.replaceAll("_", "")) : this.tokens.fail(`${text} is unexpected`);
  }

  private postfix(target: Expression): Expression {
    const { tokens } = this;
    if (tokens.is("(")) return this.postfix(this.call(target));
    if (tokens.take("[")) return this.postfix(this.subscript(target));
    if (!tokens.take(".")) return target;
    if (tokens.peek().type === "integer") {
      const index = this.literal();
      return this.postfix((scope) => itemOf(defined(target, scope), index));
    }
    const label = tokens.name();
    return this.postfix(Object.assign((scope: Scope) => attributeOf(defined(target, scope), label), { label }));
  }

  private subscript(target: Expression): Expression {
    const { tokens } = this;
    const label = tokens.peek().type === "string" ? tokens.peek().text : undefined;
    const bound = (): Expression => (tokens.is(":") || tokens.is("]") ? (): Value => null : this.conditional());
    const parts = [tokens.is(":") ? bound() : this.conditional()];
    while (parts.length < 3 && tokens.take(":")) parts.push(bound());
    tokens.expect("]");
    const [start, stop, step = (): Value => null] = parts;
    if (stop) return (scope) => sliceOf(defined(target, scope), start(scope), stop(scope), step(scope));
    return Object.assign((scope: Scope) => itemOf(defined(target, scope), start(scope)), { label });
  }

  private arguments(): Arguments {
    const { tokens } = this;
    if (!tokens.take("(")) return NO_ARGUMENTS;
    // A kind is "" for an argument by place, "*" or "**" for those that are spread, or else a name.
    const kinds: string[] = [];
    const values = this.listed(")", () => {
      const isNamed = tokens.peek().type === "name" && tokens.is("=", 1);
      const kind = isNamed ? tokens.name() : (tokens.take("*", "**") ?? "");
      if (isNamed) tokens.expect("=");
      if (kinds.includes("**") || (kind ? kinds.includes(kind) : kinds.some(Boolean)))
        tokens.fail("an argument is repeated or out of order");
      kinds.push(kind);
      return this.conditional();
    });
    return (scope) => {
      const [args, named]: [Value[], Dict] = [[], new Map()];
      for (const [at, kind] of kinds.entries()) {
        const value = values[at](scope);
        if (kind === "" || kind === "*") args.push(...(kind ? itemsOf(value) : [value]));
        else if (kind !== "**") named.set(kind, value);
        else if (!(value instanceof Map)) throw new Error(`${typeOf(value)} cannot be spread as named arguments`);
        else
          for (const [name, each] of value) {
            if (named.has(name)) throw new Error(`the argument ${name} is repeated`);
            named.set(asText(name), each);
          }
      }
      return [args, named];
    };
  }

  private call(target: Expression): Expression {
    const given = this.arguments();
    const call: Expression = (scope, caller) => {
      const callee = defined(target, scope);
      const run = callee instanceof Instance ? callee.call : callee;
      if (typeof run !== "function") throw new Error(`${target.label ?? typeOf(callee)} cannot be called`);
      const [args, named] = given(scope);
      return run(args, caller ? named.set("caller", caller) : named);
    };
    return Object.assign(call, { isCall: true });
  }

  private applying(
    table: Record<string, BuiltinMethod<Value>>,
    kind: string,
    name: string,
    given: Arguments,
  ): Application {
    if (!Object.hasOwn(table, name) && this.frame.branchDepth === 0) this.unknownNames.push(`${kind} named ${name}`);
    return (value, scope) => lookUp(table, name, kind)(value, ...given(scope));
  }

  /** A filter's name and arguments. */
  protected filter(): Application {
    return this.applying(FILTERS, "filter", this.tokens.name(), this.arguments());
  }

  /** A test's one argument needs no brackets. */
  private test(): Application {
    const { tokens } = this;
    const [isNegated, name] = [Boolean(tokens.take("not")), tokens.name()];
    if (tokens.is("is")) tokens.fail("tests cannot be chained");
    const isBare =
      tokens.peek().type === "symbol"
        ? tokens.is("[") || tokens.is("{")
        : !["else", "or", "and"].some((word) => tokens.is(word));
    const bare = isBare ? this.postfix(this.primary()) : undefined;
    const test = this.applying(TESTS, "test", name, bare ? (scope) => [[bare(scope)], new Map()] : this.arguments());
    return (value, scope) => test(value, scope) !== isNegated;
  }

  private filtered(operand: Expression): Expression {
    if (this.tokens.is("(")) return this.filtered(this.call(operand));
    const apply = this.tokens.take("|") ? this.filter() : this.tokens.take("is") ? this.test() : undefined;
    return apply ? this.filtered((scope) => apply(operand(scope), scope)) : operand;
  }
}
