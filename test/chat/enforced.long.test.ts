// Replies of random weights, held to schemas. Ajv judges them, which the engine does not use.

import { describe, expect, test } from "bun:test";
import Ajv from "ajv/dist/2020";
import { compileSchema } from "../../src/chat/schemas/compile.ts";
import { chat, Model } from "../../src/index.ts";
import { range } from "../../src/util/units.ts";
import { chatModel, FORMATS, WEATHER } from "../support/chats.ts";
import { reaches } from "../support/grammar-walks.ts";

const ASK = [{ role: "user", content: "hi" }];
const object = (properties, required = Object.keys(properties)) => ({
  type: "object",
  properties,
  required,
  additionalProperties: false,
});
const short = { type: "string", minLength: 1, maxLength: 5 };
const kind = (name, more) => object({ kind: { const: name }, ...more });
const SCHEMAS = [
  object(
    {
      name: short,
      age: { type: "integer", minimum: -7, exclusiveMaximum: 130 },
      'a "b"': { type: ["boolean", "null"] },
    },
    ["name", "age"],
  ),
  object({
    tags: { type: "array", items: { enum: ["é", 1, null, 'q"'] }, minItems: 1, maxItems: 3 },
    share: { type: "number", minimum: 0.25, maximum: 7.5 },
  }),
  object({
    code: { type: "string", pattern: "^[A-Z]{2}-\\d{1,3}$" },
    note: { type: "string" },
    mode: { enum: ["on", "only", 3] },
  }),
  {
    ...object({ tree: { $ref: "#/$defs/node" } }),
    $defs: { node: { anyOf: [{ type: "null" }, object({ next: { $ref: "#/$defs/node" } })] } },
  },
  object(
    {
      low: { type: "integer", minimum: 5 },
      odd: { type: "string", pattern: '^[ -#]{2}.[^a]"\\\\$' },
      pair: {
        prefixItems: [
          { type: "number", maximum: -1.5 },
          { type: "string", format: "date" },
        ],
        type: "array",
        items: false,
      },
    },
    ["low", "pair"],
  ),
  object({ any: { type: "string", pattern: "^[\\s\\S]{2}$" }, never: false }, ["any"]),
  object({ shape: { oneOf: [kind("dot"), kind("word", { text: short })] }, wrapped: { allOf: [short] } }),
  object({
    set: { type: "array", items: { enum: ["a", "ab", 1] }, uniqueItems: true, minItems: 3 },
    map: {
      type: "object",
      patternProperties: { "^[xy]$": { const: 1 } },
      additionalProperties: false,
      minProperties: 2,
    },
    odd: { type: "integer", minimum: 0, maximum: 20, oneOf: [{ multipleOf: 2 }, { multipleOf: 3 }] },
  }),
  {
    type: "object",
    patternProperties: { "^[a-z]$": { type: "boolean" } },
    additionalProperties: false,
    maxProperties: 3,
  },
];
const isValid = (schema, text) => new Ajv({ strict: false, validateFormats: false }).validate(schema, JSON.parse(text));
/** Noise would otherwise take a thousand tokens to end a string. */
const HURRY = { temperature: 1, maxTokens: 1500, thinkTokens: 4, logitBias: { 34: 3, 260: 3, 125: 3 } };

describe.each(FORMATS)("%s", (format) => {
  test("21 seeded answers and 21 required calls all validate", async () => {
    await using model = await Model.open(await chatModel(format), { threads: 1 });
    const texts = await Promise.all(
      range(42).map(async (seed) => {
        await using session = model.session();
        const schema = SCHEMAS[seed % SCHEMAS.length];
        const tools = [{ type: "function", function: { name: "f", parameters: schema } }];
        const demand =
          seed < 21
            ? { responseFormat: { type: "json_schema", schema } }
            : { tools, toolChoice: "required", parallelCalls: false };
        const reply = chat(session, ASK, { ...HURRY, seed, ...demand });
        const { content, toolCalls } = await reply.whole();
        const text = toolCalls?.[0].arguments ?? content;
        expect([text, reply.finishReason, isValid(schema, text)]).toEqual([
          text,
          seed < 21 ? "stop" : "tool_calls",
          true,
        ]);
        return text;
      }),
    );
    expect(new Set(texts).size).toBeGreaterThan(28);
  });

  test("a named tool, no tools, a strict tool that is optional, and a cut answer", async () => {
    await using model = await Model.open(await chatModel(format), { threads: 1 });
    const session = model.session();
    const tools = [
      { type: "function", function: { name: "ping" } },
      { ...WEATHER, function: { ...WEATHER.function, strict: true } },
    ];
    const ask = (options) => chat(session, ASK, { ...HURRY, seed: 1, tools, ...options }).whole();
    expect((await ask({ toolChoice: { name: "ping" } })).toolCalls).toMatchObject([{ name: "ping", arguments: "{}" }]);
    const eager = Object.fromEntries(
      ["<|open|>", "<|close|>", "<|tool_calls_section_begin|>", "<tool_call>"]
        .flatMap((text) => model.tokenizer.controlId(text) ?? [])
        .map((id, at) => [id, 50 - 20 * at]),
    );
    expect((await ask({ toolChoice: "none", logitBias: eager, maxTokens: 60 })).toolCalls).toBeUndefined();
    const [call] = (await ask({ tools: tools.slice(1), logitBias: eager, parallelCalls: false })).toolCalls;
    expect(isValid(WEATHER.function.parameters, call.arguments)).toBe(true);
    const cut = chat(session, ASK, {
      think: "off",
      maxTokens: 5,
      responseFormat: { type: "json_schema", schema: SCHEMAS[0] },
    });
    expect([(await cut.whole()).content, cut.finishReason]).toEqual([expect.stringMatching(/^{"[an]..$/), "length"]);
  });
});

test.each([
  [{ unevaluatedProperties: false }, "unevaluatedProperties"],
  [{ contains: short, maxContains: 2 }, "maxContains"],
  [{ oneOf: [short, short] }, "no value"],
  [{ type: "str" }, 'unknown type "str"'],
  [{ $ref: "#" }, "only to itself"],
  [{ $ref: "other.json" }, "not inside it"],
  [{ type: "string", pattern: "(" }, "Unterminated group"],
  [{ type: "string", pattern: "a^b" }, "no value"],
  [{ type: "string", pattern: "(?=a)a" }, "lookaround"],
  [object({ next: { $ref: "#" } }), "no value that ends"],
])("%j is refused by name", async (schema, named) => {
  await using model = await Model.open(await chatModel("xtml"), { threads: 1 });
  const reply = (given) =>
    Promise.try(() =>
      chat(model.session(), ASK, { think: "off", responseFormat: { type: "json_schema", schema: given } }).whole(),
    );
  await expect(reply(schema)).rejects.toMatchObject({ code: "argument", message: expect.stringContaining(named) });
});

test.each([
  ["integer", -130, 7],
  ["integer", 19, undefined],
  ["number", 0, 1],
  ["number", -10.05, -0.3],
  ["number", 0.25, 17.501],
])("the grammar for an %s from %p to %p takes those numbers and no others", (type, minimum, maximum) => {
  const grammar = compileSchema({ type, minimum, maximum }, "it");
  const near = [minimum, maximum ?? 1000, 0].flatMap((at) =>
    [-100, -10, -1, -0.1, -0.01, -0.001, 0, 0.001, 0.01, 0.1, 1, 10, 100].map((step) => Number((at + step).toFixed(3))),
  );
  for (const text of [...near.map(String), "", "-", "0.", "01", "1."]) {
    const fits =
      String(Number(text)) === text &&
      text >= minimum &&
      !(text > maximum) &&
      (type === "number" || Number.isInteger(Number(text)));
    expect([text, reaches(grammar, text)]).toEqual([text, fits]);
  }
});

test.each([
  [{ type: "string", pattern: String.raw`^[\w-.]{3}\@[a\-c\_]{4}\ \-\"$` }, /^"[\w.-]{3}@[ac_-]{4} -\\""$/],
  [{ type: "string", pattern: "^https?://" }, /^"https?:\/\/[^"]/],
  [{ enum: [1, 2, 5], minimum: 3 }, /^5$/],
  [{ $ref: "#/$defs/50%", $defs: { "50%": { type: "null" } } }, /^null$/],
])("%j is written as it is meant", async (schema, expected) => {
  await using model = await Model.open(await chatModel("kimi-linear"), { threads: 1 });
  await using session = model.session();
  const options = { seed: 1, temperature: 1, maxTokens: 40, responseFormat: { type: "json_schema", schema } };
  expect((await chat(session, ASK, options).whole()).content).toMatch(expected);
});
