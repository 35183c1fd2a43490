// A schema is held exactly, from a request or a file to the bytes of the reply. Random weights write whatever it allows.

import { afterAll, expect, test } from "bun:test";
import fs from "node:fs";
import { chatModel } from "../support/chats.ts";
import { ajvJudge } from "../support/grammar-walks.ts";
import { freshPath, waste } from "../support/helpers.ts";
import { startServer } from "../support/server.ts";

const folder = await chatModel("kimi-linear");
const server = await startServer(folder, ["--threads", "1"]);
afterAll(() => server[Symbol.dispose]());

/** Schemas and replies stay text here, since a JavaScript number would round them. */
async function ask(route, fields) {
  const body = `{"model": "m", "max_tokens": 200, "temperature": 1, "seed": 1, "messages": [{"role": "user", "content": "hi"}], ${fields}}`;
  const response = await fetch(`${server.url}/v1/${route}`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body,
  });
  const text = await response.text();
  expect([response.status, text]).toEqual([200, text]);
  return text;
}

async function answer(schema) {
  const format = `"response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": ${schema}}}`;
  const [{ message, finish_reason: reason }] = JSON.parse(await ask("chat/completions", format)).choices;
  expect(reason).toBe("stop");
  return message.content;
}

test.each([
  ['{"enum": [1234567890123456789]}', "1234567890123456789"],
  ['{"const": 0.10000000000000000001}', "0.10000000000000000001"],
  [
    '{"type": "integer", "exclusiveMinimum": 9007199254740992, "exclusiveMaximum": 9007199254740994}',
    "9007199254740993",
  ],
  ['{"type": "number", "minimum": 0.12345671, "maximum": 0.12345671}', "0.12345671"],
  [`{"type": "integer", "minimum": ${"7".repeat(30)}, "maximum": ${"7".repeat(30)}}`, "7".repeat(30)],
])("%s gives its one value", async (schema, expected) => {
  expect(await answer(schema)).toBe(expected);
});

test.each([
  { type: "integer", minimum: 1, maximum: 12, oneOf: [{ multipleOf: 2 }, { multipleOf: 3 }] },
  { type: "object", patternProperties: { "^[ab]$": { type: "null" } }, additionalProperties: false, minProperties: 2 },
  { type: "string", pattern: "^[a-c]+$", minLength: 3, maxLength: 4 },
  { allOf: [{ enum: ["a", "b", 1] }, { type: "string" }, { not: { const: "a" } }] },
  { type: "array", items: { enum: ["a", "ab", 1] }, uniqueItems: true, minItems: 3 },
])("%j is held", async (schema) => {
  const text = await answer(JSON.stringify(schema));
  expect([text, ajvJudge(schema)(JSON.parse(text))]).toEqual([text, true]);
});

test("a call's arguments keep their digits", async () => {
  const schema =
    '{"properties": {"id": {"const": 1234567890123456789}}, "required": ["id"], "additionalProperties": false}';
  const openAi = `"tools": [{"type": "function", "function": {"name": "f", "parameters": ${schema}}}], "tool_choice": {"type": "function", "function": {"name": "f"}}`;
  const anthropic = `"tools": [{"name": "f", "input_schema": ${schema}}], "tool_choice": {"type": "tool", "name": "f"}`;
  expect(await ask("chat/completions", openAi)).toContain('{\\"id\\": 1234567890123456789}');
  expect(await ask("messages", anthropic)).toContain('"input":{"id":1234567890123456789}');
});

test("a --schema file keeps its digits, in run and in batch", async () => {
  const [file, items, results] = ["schema.json", "items.jsonl", "results.jsonl"].map((name) => freshPath(name));
  fs.writeFileSync(file, '{"const": 1234567890123456789}');
  fs.writeFileSync(items, '{"prompt": "hi"}\n');
  const flags = ["--schema", file, "-n", "40", "--threads", "1"];
  expect((await waste(["run", folder, "hi", ...flags])).out.trim()).toBe("1234567890123456789");
  expect(await waste(["batch", folder, items, "--out", results, ...flags])).toMatchObject({ code: 0 });
  expect(fs.readFileSync(results, "utf8")).toContain("1234567890123456789");
});
