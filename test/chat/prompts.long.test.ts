// Prompts as the command line and the server make them.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { compileTemplate } from "../../src/chat/jinja/interpreter.ts";
import { writeByteLevelTokenizer } from "../support/byte-level.ts";
import { chatModel, WEATHER } from "../support/chats.ts";
import { KIMI, KIMI_CONTROLS, LLAMA, writeCheckpoint } from "../support/checkpoints.ts";
import { dialectModel } from "../support/dialects.ts";
import { converted, editJson, freshPath, waste } from "../support/helpers.ts";
import { STRICT_TEMPLATES } from "../support/histories.ts";
import { post, startServer } from "../support/server.ts";

const ASK = [{ role: "user", content: "hi" }];
const llama = (template) =>
  writeByteLevelTokenizer(writeCheckpoint(freshPath(), { ...LLAMA, max_position_embeddings: 8192 }), {
    chat_template: template,
  });

async function ask({ url }, body) {
  const request = { messages: ASK, max_tokens: 4, temperature: 0, ...body };
  return (await post(url, "/v1/chat/completions", request)).json();
}

test("a template computes as Jinja2 does, or fails", async () => {
  // An error is the one way to see a template's text.
  const template = `{% if messages[0].content == 'fail' %}{{ "a" + none }}{% endif %}{% set all %}{{ 1 < 5 < 3 }} {{ "%.2f"|format(1.5) }}
{{ "abcabc".find("a", 1) }} {{ strftime_now("%I")|int in range(1, 13) }} {{ [1, 2]|sum }} {{ 2.5|round }} {% raw %}{{ x }}{% endraw %}{% endset %}{{ raise_exception(all) }}`;
  using server = await startServer(await converted(llama(template)));
  expect((await ask(server)).error.message).toContain("False 1.50\n3 True 3 2.0 {{ x }}");
  expect((await ask(server, { messages: [{ role: "user", content: "fail" }] })).error.message).toContain("str + none");
});

test("a word that a fine-tune adds has its id in plain text", async () => {
  const checkpoint = llama("");
  editJson(checkpoint, "tokenizer.json", (json) =>
    json.added_tokens.push({ id: 263, content: "Zorblax", special: false }),
  );
  const plain = async (folder, text) => (await waste(["tokenize", folder, text, "--plain", "--json"])).json.ids;
  expect(await plain(checkpoint, "Zorblax<tool_call>")).toEqual([263, ...Buffer.from("<tool_call>")]);
  const kimi = writeCheckpoint(freshPath(), KIMI, { controls: { ...KIMI_CONTROLS, 280: "Zorblax", 281: "finis" } });
  editJson(kimi, "tokenizer_config.json", (json) => Object.assign(json.added_tokens_decoder[281], { special: true }));
  expect(await plain(await converted(kimi), "Zorblax<|im_end|>finis")).toEqual([
    280,
    ...Buffer.from("<|im_end|>finis"),
  ]);
});

test("Kimi-Linear's own template is converted with it and used, with the tools sorted", async () => {
  const [checkpoint, container] = [writeCheckpoint(freshPath(), KIMI), freshPath()];
  fs.writeFileSync(path.join(checkpoint, "chat_template.jinja"), "{{ raise_exception(tools|tojson) if tools }}own");
  expect((await waste(["convert", checkpoint, container, "--experts", "source", "-q"])).code).toBe(0);
  using server = await startServer(container);
  expect((await ask(server)).usage.prompt_tokens).toBe("own".length);
  const parameters = { type: "object", properties: { city: { type: "string", enum: ["Paris", "Rome"] } } };
  const tools = [{ type: "function", function: { name: "weather", parameters } }];
  expect((await ask(server, { tools })).error.message).toContain(
    '[{"function": {"name": "weather", "parameters": {"properties": {"city": {"enum": ["Paris", "Rome"], "type": "string"}',
  );
});

test("K3 thinks at max if no effort is named", async () => {
  using server = await startServer(await chatModel("xtml"), ["--think", "on"]);
  const [unnamed, max] = [await ask(server), await ask(server, { reasoning_effort: "max" })];
  expect(unnamed.usage.prompt_tokens).toBe(max.usage.prompt_tokens);
});

test.each(["harmony", "pairs", "invoke"])(
  "%s, which has no way not to think, thinks at its lowest effort",
  async (name) => {
    using server = await startServer(await dialectModel(name));
    const reply = async (body) => {
      const { choices, usage } = await ask(server, body);
      return [choices[0].message, usage.prompt_tokens, usage.completion_tokens_details.reasoning_tokens];
    };
    const lowest = await reply({ reasoning_effort: "low" });
    expect(await reply({ reasoning_effort: "none" })).toEqual(lowest);
    if (name === "harmony") return;
    expect(lowest[2]).toBe(4);
    expect((await reply({ reasoning_effort: "none", think_tokens: 1 }))[0].reasoning_content.length).toBeLessThan(
      lowest[0].reasoning_content.length,
    );
  },
);

test.each([
  ["a template", () => converted(llama(STRICT_TEMPLATES["a template that needs a user's message"]))],
  ["XTML", () => chatModel("xtml")],
])("a compacted history gets a reply from %s", async (_, make) => {
  using server = await startServer(await make());
  const call = (text) => ({ id: "a", type: "function", function: { name: "weather", arguments: text } });
  const result = { role: "tool", tool_call_id: "a", content: "18" };
  for (const messages of [
    [{ role: "system", content: "Summary" }, { role: "assistant", tool_calls: [call("{}")] }, result],
    [result, ...ASK],
    [...ASK, { role: "assistant", tool_calls: [call("[1]")] }, result],
  ])
    expect(await ask(server, { messages, tools: [WEATHER] })).toMatchObject({ choices: [{ index: 0 }] });
});

test.each([
  ["{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "has not ended"],
  ["{% set n = namespace(l=[0]) %}{% for a in range(99) %}{% set n.l = n.l + n.l %}{% endfor %}", "a list of"],
])("%s fails, and does not run on", (template, reason) => {
  expect(() => compileTemplate(template)([], new Date())).toThrow(reason);
});
