// Walks through a schema's grammar as a model would, a byte at a time, and judges values with Ajv, which the product does not use.

import Ajv7 from "ajv";
import Ajv2020 from "ajv/dist/2020";
import type { DfaState } from "../../src/chat/constraints/automaton.ts";
import { Grammar, type Style } from "../../src/chat/constraints/grammar.ts";
import { isObject, keysOf } from "../../src/chat/json.ts";
import { pythonJsonAt } from "../../src/chat/python-json.ts";
import type { Shape } from "../../src/chat/schemas/schema.ts";
import { Random } from "../../src/util/random.ts";

function cursor(shape: Shape, style: Style) {
  const grammar = new Grammar(shape);
  let bytes = Buffer.alloc(1024);
  let length = 0;
  return {
    state: grammar.stateAt([grammar.start(style)]),
    text: () => bytes.subarray(0, length),
    take(byte: number): boolean {
      if (length === bytes.length) bytes = Buffer.concat([bytes, bytes]);
      bytes[length++] = byte;
      grammar.tidy();
      const next = grammar.step(this.state, byte);
      if (next) this.state = grammar.recalled(next, this.text());
      return next !== null;
    },
  };
}

/** Whether the model may write just this text. */
export function reaches(shape: Shape, text: string, style: Style = "json"): boolean {
  const at = cursor(shape, style);
  return Buffer.from(text).every((byte) => at.take(byte)) && at.state.isComplete;
}

interface Written {
  state: DfaState;
  bytes: Buffer;
}

const MAX_TRIES = 100_000;

/** Whether the model may write the value `holder[key]`, with the members of its objects in any order. */
export function reachesValue(shape: Shape, holder: object, key: string): boolean {
  const grammar = new Grammar(shape);
  let tries = 0;
  function* literal(from: Written, text: string): Generator<Written> {
    if (++tries > MAX_TRIES) return;
    const bytes = Buffer.concat([from.bytes, Buffer.from(text)]);
    let state: DfaState | null = from.state;
    for (let at = from.bytes.length; state && at < bytes.length; at++) {
      state = grammar.step(state, bytes[at]);
      state &&= grammar.recalled(state, bytes.subarray(0, at + 1));
    }
    if (state) yield { state, bytes };
  }
  function* entries(from: Written, container: object, left: string[], lead: string): Generator<Written> {
    const isList = Array.isArray(container);
    if (left.length === 0) yield* literal(from, isList ? "]" : "}");
    for (const name of isList ? left.slice(0, 1) : left)
      for (const named of literal(from, isList ? lead : `${lead}${JSON.stringify(name)}: `))
        for (const after of member(named, container, name))
          yield* entries(after, container, left.toSpliced(left.indexOf(name), 1), ", ");
  }
  function* member(from: Written, container: object, name: string): Generator<Written> {
    const value = Object(container)[name];
    if (typeof value !== "object" || value === null) return yield* literal(from, pythonJsonAt(container, name));
    for (const opened of literal(from, isObject(value) ? "{" : "[")) yield* entries(opened, value, keysOf(value), "");
  }
  const start = { state: grammar.stateAt([grammar.start("json")]), bytes: Buffer.alloc(0) };
  return member(start, holder, key).some(({ state }) => state.isComplete);
}

const CLOSING = Buffer.from('"]},\n</pa');

/** A random text, which hurries to its end more as it grows. Undefined if it is not over in `most` bytes. It throws at a dead end. */
export function walk(shape: Shape, seed: number, style: Style = "json", most = 4000, start = ""): string | undefined {
  const tagEnd = typeof style === "object" && style.stop && style.end;
  const [at, random] = [cursor(shape, style), new Random(seed)];
  if (!Buffer.from(start).every((byte) => at.take(byte))) throw new Error(`a text cannot start with ${start}`);
  const pick = (bytes: number[]): number => bytes[Math.floor(random.next() * bytes.length)];
  for (let count = 0; count < most; count++) {
    const { nodes, isComplete } = at.state;
    const all = [...new Set(nodes.map(({ byte }) => byte as number))];
    if (isComplete && (all.length === 0 || random.next() < 0.3))
      return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(at.text());
    if (all.length === 0) throw new Error(`a dead end after ${at.text()}`);
    const isHurried = random.next() < Math.min(0.9, 0.3 + count / 1000);
    const isFree = all.length > 64;
    if (isHurried && isFree && tagEnd && random.next() < 0.3) {
      for (const byte of Buffer.from(tagEnd)) if (at.state.nodes.some((node) => node.byte === byte)) at.take(byte);
      continue;
    }
    const preferred = [
      isHurried && tagEnd && !isFree && all.filter((byte) => byte === 0x2f),
      isHurried && !isFree && all.filter((byte) => byte === 0x7d || byte === 0x5d),
      random.next() < (isHurried ? 0.98 : 0.8) &&
        nodes.filter(({ isUsual }) => isUsual).map(({ byte }) => byte as number),
      isHurried && all.includes(0x22) && all.filter((byte) => byte === 0x22 || (tagEnd && byte === 0x3e)),
      isHurried && random.next() < 0.7 && all.filter((byte) => CLOSING.includes(byte)),
      random.next() < 0.8 && all.filter((byte) => byte < 0x7f),
    ];
    at.take(pick(preferred.find((bytes) => bytes && bytes.length > 0) || all));
  }
}

/** Compiled when used, since a branch that no value can take may hold an invalid pattern. Many need the older syntax. */
const regExp = (source: string) => ({
  toString: () => source,
  test(text: string) {
    try {
      return new RegExp(source, "u").test(text);
    } catch {
      return new RegExp(source).test(text);
    }
  },
});

/** A function that tells whether a value fits. Formats are not checked. */
export function ajvJudge(schema: object, isLatest = true): (value: unknown) => boolean {
  const options = {
    strict: false,
    validateSchema: false,
    validateFormats: false,
    logger: false as const,
    ownProperties: true,
  };
  const ajv = new (isLatest ? Ajv2020 : Ajv7)({
    ...options,
    multipleOfPrecision: 9,
    code: { regExp: Object.assign(regExp, { code: "RegExp" }), optimize: false },
  });
  return ajv.removeKeyword("id").compile(schema);
}
