// A schema allows more than its author meant. A model can reach all of it, and does not drift there.

import { expect, test } from "bun:test";
import { compileSchema } from "../../src/chat/schemas/compile.ts";
import { fits } from "../../src/chat/schemas/schema.ts";
import { parseValue } from "../../src/chat/schemas/values.ts";
import { chat, Model } from "../../src/index.ts";
import { chatModel } from "../support/chats.ts";

const properties = { a: { type: "boolean" } };
const biasFor = (bias, characters) => Object.fromEntries([...characters].map((each) => [each.charCodeAt(0), bias]));

async function replies(schema, logitBias) {
  await using model = await Model.open(await chatModel("kimi-linear"));
  const options = { responseFormat: { type: "json_schema", schema }, logitBias, temperature: 1, maxTokens: 40 };
  const ask = async (seed) =>
    (await chat(model.session(), [{ role: "user", content: "x" }], { ...options, seed }).whole()).content;
  return await Promise.all([1, 2, 3, 4, 5, 6].map(ask));
}
const six = (pattern) => Array(6).fill(expect.stringMatching(pattern));

test("a member that is not listed comes only if the schema invites it, or the model insists", async () => {
  const schema = { properties, required: ["a"] };
  const withOther = six(/^{"a": (true|false), "/);
  expect(await replies(schema)).toEqual(six(/^{"a": (true|false)}$/));
  expect(await replies(schema, { ...biasFor(100, ","), ...biasFor(50, "{") })).toEqual(withOther);
  expect(await replies({ ...schema, additionalProperties: true }, biasFor(7, ","))).toEqual(withOther);
  expect(await replies(schema, biasFor(100, "n"))).toEqual(six(/^null$/));
});

test("so does a number's twenty-first character", async () => {
  const schema = { type: "integer", minimum: 1 };
  expect(await replies(schema, biasFor(7, "0123456789"))).toEqual(six(/^\d{20}$/));
  expect(await replies(schema, biasFor(100, "0123456789"))).toEqual(six(/^\d{40}$/));
});

test("invited members have any value", () => {
  const shape = compileSchema({ properties, additionalProperties: true }, "it");
  for (const value of ["null", "true", "false", "1.5", '"x"', "[1]", '{"a": 1}'])
    expect([value, fits(shape, parseValue(`{"b": ${value}}`))]).toEqual([value, true]);
});
