// Parses a Jinja template's statements into functions that render it. The result is what Jinja2 gives, as transformers
// sets it up, or else an error. test/crosscheck/jinja.py compares the two on generated templates.

import { reasonOf } from "../../util/errors.ts";
import { type Application, type Expression, ExpressionParser, isConstant } from "./expressions.ts";
import { globalsAt, setAttribute } from "./globals.ts";
import { Tokens } from "./lexer.ts";
import { Loop } from "./loop.ts";
import { str } from "./python/printing.ts";
import {
  asText,
  type Callable,
  isTrue,
  itemsOf,
  iterate,
  Namespace,
  tuple,
  typeOf,
  type Value,
} from "./python/values.ts";
import { Frame, Scope } from "./scope.ts";

type Jump = "break" | "continue";
/** Appends its text to `out`. */
type Statement = (scope: Scope, out: string[]) => Jump | undefined;
type Assignment = (scope: Scope, value: Value) => void;

/** A block that has variables of its own. */
interface ScopedBlock {
  frame: Frame;
  run: Statement;
}

class Parser extends ExpressionParser {
  /** Whether `break` and `continue` have a loop to leave, and whether `loop` is a loop's variable. */
  private mayJump = false;
  private loopDepth = 0;

  template(): ScopedBlock {
    const run = this.body();
    if (this.unknownNames.length > 0) throw new Error(`there is no ${this.unknownNames[0]}`);
    return { frame: this.frame, run };
  }

  /** The statements up to a tag with one of these names, which is left as the next token. */
  private body(...ends: string[]): Statement {
    const { tokens } = this;
    const statements: [line: number, Statement][] = [];
    while (tokens.peek().type !== "end" || ends.length > 0) {
      const { type, text, line } = tokens.next();
      if (type === "end") tokens.fail(`${ends.at(-1)} is missing`);
      if (type === "data") statements.push([line, (_, out) => void out.push(text)]);
      else if (text === "{%" && ends.some((end) => tokens.is(end))) break;
      else {
        statements.push([line, text === "{{" ? printing(this.tuple()) : this.statement()]);
        tokens.expect(text === "{{" ? "}}" : "%}");
      }
    }
    return (scope, out) => {
      for (const [line, statement] of statements) {
        scope.progress.line = line;
        const jump = statement(scope, out);
        if (jump) return jump;
      }
    };
  }

  /** The end of an opening tag, and the statements after it. */
  private inner(...ends: string[]): Statement {
    this.tokens.take(":");
    this.tokens.expect("%}");
    return this.body(...ends);
  }

  /** Like `inner`, and also consumes the name of the closing tag. */
  private upTo(end: string): Statement {
    const body = this.inner(end);
    this.tokens.expect(end);
    return body;
  }

  private within<Result>(frame: Frame, parse: () => Result, mayJump: boolean = this.mayJump): Result {
    const outer = { frame: this.frame, mayJump: this.mayJump };
    [this.frame, this.mayJump] = [frame, mayJump];
    const result = parse();
    [this.frame, this.mayJump] = [outer.frame, outer.mayJump];
    return result;
  }

  private statement(): Statement {
    const name = this.tokens.name();
    switch (name) {
      case "if":
        return this.condition();
      case "for":
        return this.loop();
      case "set":
        return this.set();
      case "with":
        return this.with();
      case "macro":
        return this.macroDefinition();
      case "call":
        return this.callBlock();
      case "filter":
        return this.captured("endfilter", true, (_, out, value) => out.push(asText(value)));
      case "generation": {
        const make = this.macro(new Frame(this.frame), [], "endgeneration");
        return printing((scope) => make(scope)([], new Map()));
      }
      case "break":
      case "continue":
        return this.mayJump ? () => name : this.tokens.fail(`${name} is outside a loop`);
      default:
        return this.tokens.fail(`the tag ${name} is unexpected or not supported`);
    }
  }

  private condition(): Statement {
    this.frame.branchDepth++;
    const test = this.tuple(() => this.logical("or"));
    const then = this.inner("elif", "else", "endif");
    const next = this.tokens.name();
    const otherwise = next === "elif" ? this.condition() : next === "else" ? this.upTo("endif") : undefined;
    this.frame.branchDepth--;
    return (scope, out) => (isTrue(test(scope)) ? then : otherwise)?.(scope, out);
  }

  /** A name, or several that a value is unpacked into. They are added to `names`. Only `set` may name an attribute. */
  private target(names: string[], allowsAttribute: boolean = false): Assignment {
    const { tokens } = this;
    const single = (): Assignment => {
      if (tokens.take("(")) {
        const inner = this.target(names);
        tokens.expect(")");
        return inner;
      }
      const name = tokens.name();
      if (isConstant(name) || (name === "loop" && this.loopDepth > 0)) tokens.fail(`${name} cannot be assigned`);
      if (allowsAttribute && tokens.take(".")) return settingAttribute(this.variable(name), tokens.name());
      names.push(name);
      return (scope, value) => scope.set(name, value);
    };
    const parts = [single()];
    if (!tokens.is(",")) return parts[0];
    while (tokens.take(",") && !tokens.is(")")) parts.push(single());
    return (scope, value) => {
      const items = itemsOf(value);
      if (items.length !== parts.length) throw new Error(`${items.length} values are unpacked into ${parts.length}`);
      for (const [at, assign] of parts.entries()) assign(scope, items[at]);
    };
  }

  private set(): Statement {
    const names: string[] = [];
    const assign = this.target(names, true);
    const value = this.tokens.take("=") ? this.tuple() : undefined;
    for (const name of names) this.frame.use(name, true);
    if (value) return (scope) => void assign(scope, value(scope));
    return this.captured("endset", Boolean(this.tokens.take("|")), (scope, _, text) => assign(scope, text));
  }

  /** A block whose text goes through any filters that its tag names, and then to `use`. */
  private captured(
    end: string,
    hasFilter: boolean,
    use: (scope: Scope, out: string[], value: Value) => void,
  ): Statement {
    const frame = new Frame(this.frame);
    const filters: Application[] = [];
    const read = this.namesRead.length;
    if (hasFilter) this.within(frame, () => filters.push(this.filter()));
    while (hasFilter && this.tokens.take("|")) this.within(frame, () => filters.push(this.filter()));
    for (const name of this.namesRead.slice(read)) this.frame.use(name, false);
    const body = this.within(frame, () => this.upTo(end));
    return (outer, out) => {
      const [scope, parts]: [Scope, string[]] = [new Scope(outer, frame), []];
      const jump = body(scope, parts);
      if (jump) return jump;
      const value = filters.reduce((text: Value, apply) => apply(text, scope), parts.join(""));
      use(outer, out, value);
    };
  }

  private with(): Statement {
    const names: string[] = [];
    const bindings: [Assignment, Expression][] = [];
    while (!this.tokens.is("%}")) {
      if (bindings.length > 0) this.tokens.expect(",");
      const assign = this.target(names);
      this.tokens.expect("=");
      bindings.push([assign, this.conditional()]);
    }
    const frame = new Frame(this.frame, names);
    const body = this.within(frame, () => this.upTo("endwith"));
    return (outer, out) => {
      const scope = new Scope(outer, frame);
      for (const [assign, value] of bindings) assign(scope, value(outer));
      return body(scope, out);
    };
  }

  private loop(): Statement {
    const { tokens } = this;
    const names: string[] = [];
    this.loopDepth++;
    const assign = this.target(names);
    tokens.expect("in");
    const source = this.tuple(() => this.logical("or"));
    const test = tokens.take("if") ? this.within(new Frame(this.frame, names), () => this.conditional()) : undefined;
    const isRecursive = Boolean(tokens.take("recursive"));
    const [frame, elseFrame] = [new Frame(this.frame, [...names, "loop"]), new Frame(this.frame)];
    const body = this.within(frame, () => this.inner("else", "endfor"), true);
    const otherwise =
      tokens.name() === "else"
        ? this.within(elseFrame, () => this.upTo("endfor"), this.mayJump && !isRecursive)
        : undefined;
    this.loopDepth--;

    const run = (outer: Scope, out: string[], items: Value, depth: number): Jump | undefined => {
      const bound = (item: Value, within?: Frame): Scope => {
        const scope = new Scope(outer, within);
        assign(scope, item);
        return scope;
      };
      const recurse: Callable = (args) => {
        if (!isRecursive || args.length !== 1) throw new Error("only a recursive loop can be called, with its items");
        return capture((_, parts) => run(outer, parts, args[0], depth + 1), outer);
      };
      const passing = Iterator.from(iterate(items)[Symbol.iterator]()).filter(
        (item) => !test || isTrue(test(bound(item))),
      );
      const loop = new Loop(passing, depth, recurse);
      // Jinja2 runs `else` unless the body has once been run to its end.
      let hasFinished = false;
      while (loop.advance()) {
        const jump = body(bound(loop.item, frame).set("loop", loop.variable), out);
        if (jump === "break") break;
        hasFinished ||= !jump;
      }
      if (!hasFinished) return otherwise?.(new Scope(outer, elseFrame), out);
    };
    return (scope, out) => run(scope, out, source(scope), 0);
  }

  private parameters(frame: Frame): Parameter[] {
    this.tokens.expect("(");
    const parameters = this.within(frame, () =>
      this.listed(")", () => ({
        name: this.tokens.name(),
        fallback: this.tokens.take("=") ? this.conditional() : undefined,
      })),
    );
    for (const [at, { name, fallback }] of parameters.entries()) {
      if (
        isConstant(name) ||
        parameters.slice(0, at).some((each) => each.name === name || (each.fallback && !fallback))
      )
        this.tokens.fail(`the parameter ${name} is repeated or out of order`);
      frame.use(name, false);
    }
    return parameters;
  }

  /** Parses a macro's body, and gives what makes the macro in a scope. */
  private macro(frame: Frame, parameters: Parameter[], end: string): (outer: Scope) => Callable {
    const read = this.namesRead.length;
    const body = this.within(frame, () => this.upTo(end), false);
    // A macro takes these only if its body reads them.
    const [takesCaller, takesMore, takesNamed] = ["caller", "varargs", "kwargs"].map(
      (special) => this.namesRead.includes(special, read) && !parameters.some(({ name }) => name === special),
    );
    return (outer) => (args, named) => {
      const [scope, left] = [new Scope(outer, frame), new Map(named)];
      const take = (name: string): boolean => {
        scope.set(name, left.get(name));
        return left.delete(name);
      };
      for (const [at, { name }] of parameters.slice(0, args.length).entries()) scope.set(name, args[at]);
      const missing = parameters.slice(args.length).filter(({ name }) => !take(name));
      if (takesCaller) take("caller");
      if (takesNamed) scope.set("kwargs", left);
      else if (left.size > 0) throw new Error(`a macro does not expect the argument ${[...left.keys()][0]}`);
      if (takesMore) scope.set("varargs", tuple(args.slice(parameters.length)));
      else if (args.length > parameters.length) throw new Error("a macro is given too many arguments");
      for (const { name, fallback } of missing) scope.set(name, fallback?.(scope));
      return capture(body, scope);
    };
  }

  private macroDefinition(): Statement {
    const [name, frame] = [this.tokens.name(), new Frame(this.frame)];
    this.frame.use(name, true);
    const make = this.macro(frame, this.parameters(frame), "endmacro");
    return (scope) => void scope.set(name, make(scope));
  }

  private callBlock(): Statement {
    const frame = new Frame(this.frame);
    const parameters = this.tokens.is("(") ? this.parameters(frame) : [];
    const call = this.conditional();
    if (!call.isCall) this.tokens.fail("a call was expected");
    const make = this.macro(frame, parameters, "endcall");
    return printing((scope) => asText(call(scope, make(scope))));
  }
}

interface Parameter {
  name: string;
  /** The parameter's default value. */
  fallback: Expression | undefined;
}

const printing =
  (expression: Expression): Statement =>
  (scope, out) =>
    void out.push(str(expression(scope)));

const settingAttribute =
  (holder: Expression, name: string): Assignment =>
  (scope, value) => {
    const namespace = holder(scope);
    if (!(namespace instanceof Namespace)) throw new Error(`an attribute of ${typeOf(namespace)} cannot be set`);
    setAttribute(namespace, name, value);
  };

function capture(body: Statement, scope: Scope): string {
  const out: string[] = [];
  body(scope, out);
  return out.join("");
}

/** Loop passes and macro calls. This many take some seconds. */
const MAX_STEPS = 20_000_000;

/** Renders a template. `date` is what `strftime_now` shows. */
export type Render = (variables: Iterable<[string, Value]>, date: Date, maxSteps?: number) => string;

export function compileTemplate(source: string): Render {
  const { frame, run } = new Parser(new Tokens(source)).template();
  return (variables, date, maxSteps = MAX_STEPS) => {
    const given = new Scope(undefined, undefined, { line: 1, steps: 0, maxSteps });
    for (const [name, value] of [...Object.entries(globalsAt(date)), ...variables]) given.set(name, value);
    try {
      return capture(run, new Scope(given, frame));
    } catch (error) {
      throw new Error(`${reasonOf(error)} (line ${given.progress.line})`);
    }
  };
}
