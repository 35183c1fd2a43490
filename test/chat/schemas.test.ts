// A schema that is accepted is held exactly: its grammar gives only valid values, and every one of them. Ajv is the judge.

import { expect, test } from "bun:test";
import * as fc from "fast-check";
import { readElements } from "../../src/chat/calls/read-tagged.ts";
import { ELEMENT_TAGS } from "../../src/chat/calls/tagged.ts";
import { parseExactly } from "../../src/chat/json.ts";
import { pythonJson } from "../../src/chat/python-json.ts";
import { compileParameters, compileSchema } from "../../src/chat/schemas/compile.ts";
import { fits } from "../../src/chat/schemas/schema.ts";
import { parseValue } from "../../src/chat/schemas/values.ts";
import { range } from "../../src/util/units.ts";
import { ajvJudge, reaches, reachesValue, walk } from "../support/grammar-walks.ts";

const RUNS = Number(process.env.WASTE_SCHEMA_RUNS ?? 150);
const SEED = Number(process.env.WASTE_SCHEMA_SEED ?? 1);
const atom = fc.constantFrom(
  ...'a b 7 " / é 😀 . ^ $ \\d \\w \\W \\s \\n \\r \\\\ \\. \\x01 \\u2028 \\p{Lu} \\b (?=a) [a-c] [^a-z] [一-龥] [\\s\\S] [^\\s\\S] ["\\\\] [\\w-] [\\x00-\\x1f] \\n</parameter'.split(
    " ",
  ),
);
const { pattern } = fc.letrec((tie) => ({
  piece: fc
    .tuple(
      fc.oneof(
        { maxDepth: 2 },
        atom,
        atom,
        tie("pattern").map((inner) => `(${inner})`),
      ),
      fc.constantFrom("", "", "", "?", "*", "+", "{2}", "{0,3}", "{1,}?"),
    )
    .map((parts) => parts.join("")),
  pattern: fc
    .array(fc.array(tie("piece"), { maxLength: 3 }), { minLength: 1, maxLength: 2 })
    .map((branches) => branches.map((pieces) => pieces.join("")).join("|")),
}));
const some = (fields) => fc.record(fields, { requiredKeys: [] });
const count = fc.nat(3);
const name = fc.constantFrom("a", "a", "b", "ab", 'q"\\', "é😀", "1", "type");
const bound = fc.constantFrom(0, 1, -1, 2, 7, 0.1, 0.29, -2.5, 1e-7, 99.999999, 1e9 + 0.5);
const text = fc.oneof(name, fc.constantFrom("", "5", "null", 'a"\n', "\x01", "aab", "B7", "a b/", "一\u2028"));
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 2 },
    fc.oneof(text, bound, fc.constantFrom(null, true, false, 3, 6, 1.5, 3e-8)),
    fc.array(tie("value"), { maxLength: 3 }),
    fc.dictionary(name, tie("value"), { maxKeys: 3, noNullPrototype: true }),
  ),
}));
const type = fc.constantFrom("object", "array", "string", "number", "integer", "boolean", "null");
const { schema } = fc.letrec((tie) => {
  const inner = tie("schema");
  const orBoolean = fc.oneof(inner, inner, fc.boolean());
  const branches = fc.array(inner, { minLength: 1, maxLength: 3 });
  const named = (keys, values) => fc.dictionary(keys, values, { maxKeys: 2, noNullPrototype: true });
  const names = fc.uniqueArray(name, { maxLength: 2 });
  const plain = fc.oneof(
    some({ pattern, minLength: count, maxLength: fc.oneof(count, fc.constant(5000)) }),
    some({ minimum: bound, exclusiveMaximum: bound, multipleOf: fc.constantFrom(2, 3, 0.5) }),
    some({ exclusiveMinimum: bound, maximum: bound }),
    fc.record({ enum: fc.uniqueArray(value, { minLength: 1, maxLength: 3, selector: JSON.stringify }) }),
    fc.record({ const: value }),
    fc.record({ required: names }),
    fc.constantFrom({}, { $ref: "#" }, { $ref: "#/$defs/d" }),
  );
  const nested = fc.oneof(
    some({ properties: named(name, orBoolean), required: names, additionalProperties: orBoolean }),
    some({
      patternProperties: named(fc.constantFrom("^a", "b$", "^(a|b)$", "\\d"), orBoolean),
      additionalProperties: orBoolean,
      minProperties: count,
      maxProperties: count,
    }),
    some({ propertyNames: plain, dependentRequired: named(name, names), dependentSchemas: named(name, inner) }),
    some({ items: orBoolean, prefixItems: branches, minItems: count, maxItems: count }),
    some({ items: inner, minItems: count, uniqueItems: fc.constant(true) }),
    fc.record({ contains: inner, maxItems: count }, { requiredKeys: ["contains"] }),
    fc.tuple(fc.constantFrom("anyOf", "oneOf", "oneOf", "allOf"), branches).map(([key, list]) => ({ [key]: list })),
    fc.record({ not: inner }),
    fc
      .tuple(inner, inner, inner)
      .map((parts) => Object.fromEntries(["if", "then", "else"].map((key, i) => [key, parts[i]]))),
  );
  const typed = fc.oneof(
    fc.constant({}),
    some({ type: fc.oneof(type, fc.uniqueArray(type, { minLength: 1, maxLength: 2 })) }),
  );
  return {
    schema: fc.tuple(typed, fc.oneof({ maxDepth: 3 }, plain, nested, nested)).map(([a, b]) => ({ ...a, ...b })),
  };
});
const roots = fc
  .tuple(schema, schema, schema)
  .map(([first, second, d]) => JSON.parse(JSON.stringify({ ...first, ...second, $defs: { d } })));

/** Undefined where Ajv cannot tell: it never ends on a schema that refers to itself for the same value. */
function verdictsOf(given, values) {
  try {
    // Beside `prefixItems`, Ajv forgets that an empty list contains nothing.
    const mend = (_key, part) => (part?.contains ? { ...part, minItems: Math.max(1, part.minItems ?? 0) } : part);
    const isValid = ajvJudge(JSON.parse(JSON.stringify(given), mend));
    return values.map((each) => isValid(each));
  } catch (error) {
    if (!(error instanceof RangeError || error instanceof SyntaxError)) throw error;
  }
}

function shapeOrRefusal(given) {
  try {
    return compileSchema(given, "it");
  } catch (error) {
    expect(error.code).toBe("argument");
    return error.message;
  }
}

/** Ajv reads numbers as doubles, and rounds when it divides them. */
const suitsDoubles = (json) => !/\d[eE][-+]?\d|\d{8}|\.0{5}|\.9{5}/.test(json);

test("a schema is refused, or its grammar has just its values", () => {
  const judged = { walks: 0, valid: 0, invalid: 0 };
  fc.assert(
    fc.property(roots, fc.array(value, { minLength: 12, maxLength: 12 }), fc.nat(), (given, values, seed) => {
      const shape = shapeOrRefusal(given);
      if (typeof shape === "string") {
        if (shape.includes("no value")) expect(verdictsOf(given, values) ?? []).not.toContain(true);
        return;
      }
      const walks = range(3).flatMap((i) => walk(shape, seed + i, "json", 400) ?? []);
      for (const json of walks) expect([json, fits(shape, parseValue(json))]).toEqual([json, true]);
      const texts = [...values.map((each) => pythonJson(each)), ...walks.filter(suitsDoubles)];
      const verdicts = verdictsOf(
        given,
        texts.map((json) => JSON.parse(json)),
      );
      for (const [at, isValid] of (verdicts ?? []).entries()) {
        const json = texts[at];
        const isReached = reaches(shape, json) || (at < values.length && reachesValue(shape, values, at));
        expect([json, isReached, fits(shape, parseValue(json))]).toEqual([json, isValid, isValid]);
        judged[at >= values.length ? "walks" : isValid ? "valid" : "invalid"]++;
      }
    }),
    { numRuns: RUNS, seed: SEED, endOnFailure: true },
  );
  for (const total of Object.values(judged)) expect(total).toBeGreaterThan(RUNS);
});

test("a tool that is not strict is never refused, and its calls fit what is enforced, as JSON and as elements", () => {
  const ended = [0, 0];
  const numRuns = RUNS / 2;
  fc.assert(
    fc.property(roots, fc.boolean(), fc.nat(), (root, isWrapped, seed) => {
      const tool = {
        name: "f",
        parameters: isWrapped ? { properties: { x: root }, required: ["x"], $defs: root.$defs } : root,
      };
      const shape = compileParameters(tool, true);
      const [json, elements] = ["json", ELEMENT_TAGS].map((style) => walk(shape, seed, style, 400));
      const read = elements && readElements(`<function=f>\n${elements}`, [{ function: tool }])[0].arguments;
      for (const [at, text] of [json, read].entries()) {
        if (text === undefined) continue;
        expect([elements, text, fits(shape, parseValue(text))]).toEqual([elements, text, true]);
        ended[at]++;
      }
    }),
    { numRuns, seed: SEED, endOnFailure: true },
  );
  for (const total of ended) expect(total).toBeGreaterThan(numRuns / 2);
});

const closed = (properties) => JSON.stringify({ type: "object", properties, additionalProperties: false });
const DRAFT_7 = '"$schema": "http://json-schema.org/draft-07/schema#"';
const BOOLEAN = { type: "boolean" };

test.each([
  ['{"enum": [1234567890123456789]}', ["1234567890123456789"], ["1234567890123456800", "1234567890123456788"]],
  [
    '{"const": {"a": [0.10000000000000000001], "b": 1}}',
    ['{"b": 1, "a": [0.10000000000000000001]}'],
    ['{"a": [0.1], "b": 1}'],
  ],
  [
    '{"type": "integer", "exclusiveMinimum": 9007199254740992, "maximum": 9007199254740993}',
    ["9007199254740993"],
    ["9007199254740992", "9007199254740994"],
  ],
  [
    '{"type": "number", "exclusiveMinimum": 0, "maximum": 1e-9}',
    ["1e-9", "2.5e-12", "0.0000000001"],
    ["0", "2e-9", "-1e-10"],
  ],
  ['{"type": "number", "minimum": 0}', ["6.02e23", "1e+300", "0.123456789012345678901", "1.0"], ["-1e-7"]],
  ['{"type": "integer"}', [`-${"9".repeat(40)}`, "0"], ["1.5"]],
  ['{"multipleOf": 0.01, "maximum": 20}', ["0.07", "19.99", "-3"], ["0.075", "20.01"]],
  ['{"minimum": 1, "exclusiveMinimum": true}', ["1.0000001"], ["1"]],
  ['{"pattern": "b+", "maxLength": 3}', ['"abc"', '"\\nb"', '"b\\u00e9"', '"b\\ud83d\\ude00a"'], ['"ac"', '"abcd"']],
  ['{"pattern": "^a|b$"}', ['"ax"', '"xb"'], ['"xax"']],
  ['{"pattern": "^(?!x)(?=.*\\\\d)[\\\\w-.]+$"}', ['"a-1"'], ['"x1"', '"ab"']],
  ['{"type": "string"}', ['"\\u0000\\u001b"'], ["1"]],
  ['{"properties": {"a": {"type": "null"}}}', ['{"b": 1, "a": null}', "5"], ['{"a": 1}']],
  ['{"required": [""]}', ['{"": 1, "a": 1}'], ['{"a": 1}']],
  ['{"prefixItems": [{"type": "null"}]}', ["[null, 2]"], ["[2]"]],
  ['{"minProperties": 2}', ['{"a": 1, "b": 1}'], ['{"a": 1, "a": 1}', '{"é": 1, "\\u00e9": 1}']],
  ['{"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}', ['{"a": 1}', '{"b": 1}'], ['{"a": 1, "b": 1}', "{}", "1"]],
  [
    '{"uniqueItems": true}',
    ['[1, "1", [1], {"a": 1}, 10]'],
    ["[1, 1.0]", '[{"a": 1, "b": 2}, {"b": 2, "a": 1}]', '["\\"", "\\""]'],
  ],
  [
    `{${DRAFT_7}, "$ref": "#/definitions/a", "maximum": 1, "definitions": {"a": {"type": "number"}}}`,
    ["1"],
    ["2", "null"],
  ],
  ['{"$ref": "#/$defs/a", "maximum": 1, "$defs": {"a": {"type": "number"}}}', ["1"], ["2", "null"]],
  [
    `{${DRAFT_7}, "$id": "urn:a", "allOf": [{"$id": "urn:b", "$ref": "#/definitions/n", "definitions": {"n": {"const": 2}}}], "definitions": {"n": {"const": 1}}}`,
    ["1"],
    ["2"],
  ],
  ['{"$ref": "urn:a", "x": {"$id": "urn:a", "const": 2}, "$defs": {"a": {"$id": "urn:a", "const": 1}}}', ["1"], ["2"]],
  ['{"$ref": "urn:a", "components": {"a": {"$id": "urn:a", "const": 2}}}', ["2"], ["1"]],
  ['{"format": "date"}', ['"2024-02-29"', '"2000-02-29"'], ['"2023-02-29"', '"1900-02-29"', '"2024-04-31"']],
  [
    '{"format": "date-time"}',
    ['"1998-12-31T23:59:60Z"', '"2020-01-01T00:00:00.1234567891+01:00"'],
    ['"2020-01-01T00:00:00"'],
  ],
  [
    '{"format": "ipv6"}',
    ['"::"', '"fe80::1:2"', '"1:2:3:4:5:6:7:8"', '"::ffff:1.2.3.4"'],
    ['"1::2::3"', '"1:2:3:4:5:6:7"', '":1"'],
  ],
  ['{"format": "duration"}', ['"P1Y2M"', '"PT5S"', '"P3W"'], ['"P"', '"PT"', '"P1S"']],
  ['{"format": "email"}', ['"a.b+c@example.org"'], ['"a..b@example.org"', '"a"']],
  ['{"format": "uri"}', ['"https://example.org/a%20b?c#d"', '"urn:a:b"'], ['"/a"', '"http://a b"']],
])("%s", (source, good, bad) => {
  const shape = compileSchema(parseExactly(source), "it");
  expect([...good, ...bad].filter((json) => reaches(shape, json))).toEqual(good);
  expect([...good, ...bad].filter((json) => fits(shape, parseValue(json)))).toEqual(good);
});

test.each([
  ['{"enum": ["a", "ab", 1, 10, null]}', 5],
  ['{"type": "string", "pattern": "^[ab]{1,2}$"}', 6],
  ['{"type": "integer", "minimum": 8, "maximum": 11}', 4],
  [closed({ a: BOOLEAN, b: { const: 1 } }), 6],
  ['{"type": "array", "items": {"type": "boolean"}, "maxItems": 2, "uniqueItems": true}', 5],
])("a list of unique %s can take all %d, and never gets stuck", (items, total) => {
  const shape = compileSchema({ type: "array", uniqueItems: true, items: JSON.parse(items) }, "it");
  const isValid = ajvJudge({ uniqueItems: true, items: JSON.parse(items) });
  let longest = "[]";
  const candidates = new Set(range(150).map((seed) => walk(compileSchema(JSON.parse(items), "it"), seed)));
  for (const item of [...candidates, ...candidates]) {
    const longer = longest === "[]" ? `[${item}]` : `${longest.slice(0, -1)}, ${item}]`;
    expect([longer, reaches(shape, longer)]).toEqual([longer, isValid(JSON.parse(longer))]);
    if (reaches(shape, longer)) longest = longer;
  }
  expect(JSON.parse(longest)).toHaveLength(total);
  expect(() => walk(shape, 1, "json", 100, `${longest.slice(0, -1)},`)).toThrow("cannot start");
  for (const seed of range(20)) expect(isValid(JSON.parse(walk(shape, seed)))).toBe(true);
});

test.each([
  [{ enum: [5, "5"] }, { 5: 5, '"5"': "5" }],
  [
    { type: ["integer", "string"], pattern: "^\\d+$" },
    { 5: 5, '"5"': "5", "05": "05" },
  ],
  [{ type: ["null", "string"] }, { None: null, '"None"': "None", '"\\"None\\""': '"None"', '"5"': '"5"', 5: "5" }],
  [{ type: "string" }, { 5: "5", '"5"': '"5"' }],
])("between tags, quotes tell a string from another value of %j", (x, values) => {
  const tool = { name: "f", parameters: { properties: { x } } };
  for (const [text, value] of Object.entries(values)) {
    const elements = `<parameter=x>\n${text}${ELEMENT_TAGS.end}${ELEMENT_TAGS.last}`;
    const [call] = readElements(`<function=f>\n${elements}`, [{ function: tool }]);
    const isReached = reaches(compileParameters(tool, false), elements, ELEMENT_TAGS);
    expect([text, isReached, JSON.parse(call.arguments).x]).toEqual([text, true, value]);
  }
});

test("thousands of titled constants are accepted", () => {
  const shape = compileSchema({ oneOf: range(3000).map((i) => ({ const: `zone ${i}`, title: `${i}` })) }, "it");
  expect(['"zone 2999"', '"zone 3000"'].map((json) => reaches(shape, json))).toEqual([true, false]);
});

test("branches that overlap at every level do not multiply", () => {
  const branch = (key) => ({
    type: "object",
    properties: { next: { $ref: "#" }, [key]: { type: "null" } },
    required: [key],
  });
  const shape = compileSchema({ anyOf: ["a", "b", "c"].map(branch) }, "it");
  expect(reaches(shape, `${'{"next": '.repeat(60)}{"c": null}${', "c": null}'.repeat(60)}`)).toBe(true);
});

test.each([
  ["a pattern that repeats without end", { pattern: "((a{1000}){1000}){1000}" }, "steps to compile"],
  [
    "choices that multiply",
    { allOf: range(40).map((i) => ({ anyOf: [{ required: [`a${i}`] }, { required: [`b${i}`] }] })) },
    "1024 cases",
  ],
  ["a number with no end of digits", parseExactly('{"minimum": 1e999999999}'), "1000 digits"],
  ["a sieve", { allOf: range(99).map((i) => ({ not: { multipleOf: i + 2 } })) }, "multiples of over"],
  ["deep nesting", range(200).reduce((items) => ({ items }), {}), "128 levels"],
  ["too few unique items", { type: "array", items: BOOLEAN, uniqueItems: true, minItems: 3 }, "too few"],
])("%s is refused", (_, given, reason) => {
  expect(() => compileSchema(given, "it")).toThrow(reason);
});
