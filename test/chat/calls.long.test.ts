// Tool calls, from a model that writes what it wants wherever its constraints let it.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { KIMI_LINEAR_MARKUP } from "../../src/chat/formats/role-markup.ts";
import { chat, chatFormat, Model, ModelFiles } from "../../src/index.ts";
import { chatModel, otherModel, wishing } from "../support/chats.ts";
import { copyOf } from "../support/helpers.ts";

const properties = {
  path: { type: "string" },
  offset: { type: "integer" },
  limit: { type: "integer", maximum: 99 },
  all: { type: "boolean" },
  tags: { type: "array", items: { type: "string" } },
};
const read = (more) => ({
  type: "function",
  function: { name: "read", parameters: { type: "object", properties, required: ["path"] }, ...more },
});
const ARGUMENTS = '{"path": "7", "limit": 5, "offset": 2}';
const OBJECT = `{"name": "read", "arguments": ${ARGUMENTS}}`;
const ELEMENTS =
  "<function=read>\n<parameter=path>\n7\n</parameter>\n<parameter=limit>\n5\n</parameter>\n<parameter=offset>\n2\n</parameter>\n</function>\n";

async function reply(folder, wish, options) {
  await using model = await Model.open(await folder, { threads: 1 });
  const { content, toolCalls = [] } = await chat(wishing(model.session(), wish), [{ role: "user", content: "hi" }], {
    tools: [read()],
    think: "off",
    maxTokens: 400,
    ...options,
  }).whole();
  return [content, ...toolCalls.map((call) => call.arguments)];
}

test.each([
  ["jinja", chatModel, `<tool_call>\n${OBJECT}\n</tool_call>`],
  [
    "kimi-linear",
    chatModel,
    `<|tool_calls_section_begin|><|tool_call_begin|>functions.read:0<|tool_call_argument_begin|>${ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>`,
  ],
  ["elements", otherModel, `<tool_call>\n${ELEMENTS}</tool_call>`],
  ["granite", otherModel, `<|tool_call|>[${OBJECT}]`],
])("%s: members come in the model's order, under any constraint", async (name, modelOf, wish) => {
  for (const options of [{}, { toolChoice: "required" }, { tools: [read({ strict: true })] }])
    expect(await reply(modelOf(name), wish, options)).toEqual(["", ARGUMENTS]);
});

describe.each([
  ["granite", `<tool_call>[${OBJECT}, ${OBJECT}]`],
  ["elements", `${ELEMENTS}</tool_call>\n<tool_call>\n${ELEMENTS}</tool_call>`],
])("%s: a call that opens in plain text", (name, wish) => {
  test("is a call, and keeps to the constraints", async () => {
    const ask = (options, text = wish) => reply(otherModel(name), text, options);
    expect(await ask({})).toEqual(["", ARGUMENTS, ARGUMENTS]);
    expect(await ask({ parallelCalls: false })).toEqual(["", ARGUMENTS]);
    expect(await ask({ toolChoice: "none" })).toHaveLength(1);
    expect(await ask({ tools: [] }, wish.split("</tool_call>")[0])).toHaveLength(1);
    const [, first] = await ask({ tools: [read({ strict: true })], parallelCalls: false }, wish.replace(/5./s, "500"));
    expect(JSON.parse(first).limit).toBe(50);
  });
});

test.each([
  [
    "<tool_call><function=read><parameter=path>a b</parameter><parameter=offset>3</parameter></function></tool_call>",
    "",
    { path: "a b", offset: 3 },
  ],
  [
    'Let me see.\n\n<function=read>\n<parameter=all>\nTrue\n</parameter>\n<parameter=tags>\n["x"]\n</parameter>\n</function>',
    "Let me see.",
    { all: true, tags: ["x"] },
  ],
  [
    "<tool_call>\n<function=read>\n<parameter=path>\n\n</function> <parameter=x>\n\n</parameter>\n</function>\n</tool_call>",
    "",
    { path: "\n</function> <parameter=x>\n" },
  ],
  [
    "<function=read>\n<parameter=path>\na</parameter>\n<parameter=offset>\n3\n</parameter>\n</function>",
    "",
    { path: "a", offset: 3 },
  ],
  ["Write <function=read> to call.\n<functional>", "Write <function=read> to call.\n<functional>", undefined],
])("the elements of %j", async (wish, content, values) => {
  const [text, call] = await reply(otherModel("elements"), wish, {});
  expect([text, call && JSON.parse(call)]).toEqual([content, values]);
});

test.each([
  [{ type: "string", minLength: 1, maxLength: 99 }, "a\r\nb\n", "a\r\nb\n"],
  [{ type: "boolean" }, "True", true],
  [{ type: "string", nullable: true }, "None", null],
  [{ type: "string", pattern: "@" }, "a@b", "a@b"],
  [{ type: "object", properties: {} }, '{"k": 1}', { k: 1 }],
  [{ type: "object", patternProperties: { "^k": {} }, additionalProperties: false }, '{"k": 1}', { k: 1 }],
  [{ $ref: "#/$defs/a", properties: { k: {} } }, '{"k": 1, "a": 2}', { k: 1, a: 2 }],
  [{ type: "integer" }, "1500000000000000000", 1.5e18],
])("a required call keeps a valid value of %j", async (x, text, value) => {
  const tools = [read({ parameters: { properties: { x }, $defs: { a: { properties: { a: {} } } } } })];
  const wish = `<tool_call>\n<function=read>\n<parameter=x>\n${text}\n</parameter>\n</function>\n</tool_call>`;
  const [, call] = await reply(otherModel("elements"), wish, { tools, toolChoice: "required" });
  expect(JSON.parse(call)).toEqual({ x: value });
});

test("a name that would end its tag is refused", async () => {
  const tools = [read({ parameters: { properties: { "a>b": {} } } })];
  await expect(reply(otherModel("elements"), "", { tools })).rejects.toThrow('cannot spell the name "a>b"');
});

test("what cannot be enforced is refused only under strict, and the rest still holds", async () => {
  const parameters = {
    properties: {
      path: { type: "string", pattern: "^(?!x)", maxLength: 2 },
      tags: { type: "array", uniqueItems: true },
      odd: { type: "int" },
    },
    anyOf: [{ required: ["path"] }, { required: ["tags"] }],
  };
  const ask = (strict) =>
    reply(chatModel("jinja"), '<tool_call>\n{"name": "read", "arguments": {"path": "ab"}}\n</tool_call>', {
      tools: [read({ parameters, strict })],
      toolChoice: "required",
    });
  expect(await ask(false)).toEqual(["", '{"path": "ab"}']);
  await expect(ask(true)).rejects.toMatchObject({ code: "argument" });
});

test("the C converter's stock chat.json for Kimi-Linear keeps the tools, and an edited one is followed", async () => {
  const folder = copyOf(await chatModel("kimi-linear"));
  const nameWith = (markup) => {
    fs.writeFileSync(path.join(folder, "chat.json"), JSON.stringify(markup, null, 1));
    return chatFormat(new ModelFiles(folder)).name;
  };
  expect(KIMI_LINEAR_MARKUP.user).toEqual(["<|im_user|>user<|im_middle|>", "<|im_end|>"]);
  expect([KIMI_LINEAR_MARKUP, { ...KIMI_LINEAR_MARKUP, open: "" }].map(nameWith)).toEqual(["kimi-linear", "chat.json"]);
});
