// What the official SDKs send to `waste serve` and get back, where a model of random weights is enough to show it.

import { afterAll, beforeAll, expect, test } from "bun:test";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { chatModel } from "../support/chats.ts";
import { post, startServer } from "../support/server.ts";

const user = (content) => ({ role: "user", content });
const IMAGE = "data:image/png;base64,AAAA";
const FILE = "the first half, and then the second half";
const SCHEMA = { type: "object", properties: { text: { const: FILE } }, required: ["text"] };
const up = {};

beforeAll(async () => {
  up.server = await startServer(await chatModel("xtml"), ["--temp", "0", "--threads", "1", "--no-thinking"]);
  up.openai = new OpenAI({ baseURL: `${up.server.url}/v1`, apiKey: "k", maxRetries: 0 });
  up.anthropic = new Anthropic({ baseURL: up.server.url, apiKey: "k", maxRetries: 0 });
});
afterAll(() => up.server[Symbol.dispose]());

const count = async (fields) =>
  (await up.anthropic.messages.countTokens({ model: "m", messages: [user("hi")], ...fields })).input_tokens;
const answered = (result) => [
  user("hi"),
  { role: "assistant", content: [{ type: "tool_use", id: "t", name: "f", input: {} }] },
  user([{ type: "tool_result", tool_use_id: "t", ...result }]),
];
const statusOf = async (route, body) => (await post(up.server.url, route, body)).status;

test("a call that the limit cuts inside a value leaves nothing to run, whole or streamed", async () => {
  const { openai, anthropic } = up;
  const messages = [user("hi")];
  const ask = {
    model: "m",
    messages,
    tools: [{ name: "write", input_schema: SCHEMA }],
    tool_choice: { type: "tool", name: "write" },
  };
  const { content, usage } = await anthropic.messages.create({ ...ask, max_tokens: 400 });
  expect(content).toMatchObject([{ input: { text: FILE } }]);
  // The closing markup has 35 tokens.
  const limit = usage.output_tokens - 50;
  const cut = { ...ask, max_tokens: limit };
  for (const reply of [await anthropic.messages.create(cut), await anthropic.messages.stream(cut).finalMessage()])
    expect([reply.stop_reason, reply.content]).toEqual(["max_tokens", []]);

  const tool = { name: "write", parameters: SCHEMA };
  const chat = {
    model: "m",
    messages,
    max_tokens: limit,
    tools: [{ type: "function", function: tool }],
    tool_choice: "required",
  };
  const { completions } = openai.chat;
  for (const { choices } of [await completions.create(chat), await completions.stream(chat).finalChatCompletion()])
    expect([choices[0].finish_reason, choices[0].message.tool_calls]).toEqual(["length", undefined]);

  const request = {
    model: "m",
    input: "hi",
    max_output_tokens: limit,
    tools: [{ type: "function", ...tool }],
    tool_choice: "required",
  };
  for (const reply of [await openai.responses.create(request), await openai.responses.stream(request).finalResponse()])
    expect([reply.status, reply.output]).toEqual(["incomplete", []]);
});

test("text that mentions the billing line reaches the model as it was sent", async () => {
  for (const text of ["Q: what does x-anthropic-billing-header: mean?", "x-anthropic-billing-header: a=b; is what?"]) {
    const { usage } = await up.openai.completions.create({ model: "m", prompt: text, max_tokens: 0 });
    const same = text.replace("x-", "y-");
    const other = await up.openai.completions.create({ model: "m", prompt: same, max_tokens: 0 });
    expect(usage.prompt_tokens).toBe(other.usage.prompt_tokens);
    expect(await count({ messages: [user(text)], system: `Note:\n${text}` })).toBe(
      await count({ messages: [user(same)], system: `Note:\n${same}` }),
    );
  }
});

test("a name that two namespaces have can be called in each, also from additional_tools", async () => {
  const space = (name) => ({
    type: "namespace",
    name,
    description: "",
    tools: [
      {
        type: "function",
        name: "search",
        parameters: { type: "object", properties: { in: { const: name } }, required: ["in"] },
      },
    ],
  });
  const input = [{ type: "additional_tools", role: "developer", tools: [space("mail")] }, user("hi")];
  for (const namespace of ["web", "mail"]) {
    const tool_choice = { type: "function", name: "search", namespace };
    const { output } = await up.openai.responses.create({ model: "m", input, tools: [space("web")], tool_choice });
    expect(output).toMatchObject([{ name: "search", namespace, arguments: `{"in": "${namespace}"}` }]);
  }
});

test("between_tools, a result's status and the wait tool are as Anthropic's types say", async () => {
  const thinking = (type) => count({ thinking: { type } });
  expect(await thinking("between_tools")).toBe(await thinking("disabled"));
  expect(await thinking("between_tools")).not.toBe(await thinking("adaptive"));
  const result = (fields) => count({ messages: answered({ content: "no", ...fields }) });
  expect(await result({ status: "failed" })).toBe(await result({ is_error: true }));
  expect(await result({ status: "running" })).toBeGreaterThan(await result({ status: "completed" }));
  const { content } = await up.anthropic.messages.create({
    model: "m",
    max_tokens: 400,
    messages: [user("hi")],
    tools: [{ type: "wait_20261101", name: "wait" }],
    tool_choice: { type: "tool", name: "wait" },
  });
  expect(content).toMatchObject([{ name: "wait" }]);
});

test("without a tower, an image in a result or an earlier turn gets a note, and only a new one is refused", async () => {
  const image = { type: "image", source: { type: "base64", media_type: "image/png", data: "AAAA" } };
  expect(await count({ messages: answered({ content: [image] }) })).toBe(
    await count({
      messages: answered({ content: "[An image was left out here, because this model cannot see images.]" }),
    }),
  );
  const part = [{ type: "image_url", image_url: { url: IMAGE } }];
  const called = [
    user("hi"),
    { role: "assistant", tool_calls: [{ id: "t", function: { name: "f", arguments: "{}" } }] },
  ];
  const result = (content) => ({ role: "tool", tool_call_id: "t", content });
  const chat = (...messages) => statusOf("/v1/chat/completions", { messages, max_tokens: 1 });
  const input = [
    user("hi"),
    { type: "function_call", call_id: "t", name: "f", arguments: "{}" },
    { type: "function_call_output", call_id: "t", output: [{ type: "input_image", image_url: IMAGE }] },
  ];
  expect([
    await chat(...called, result(part)),
    await chat(...called, result("see below"), user(part)),
    await chat(user(part), user("never mind")),
    await statusOf("/v1/responses", { input, max_output_tokens: 1 }),
    await chat(user(part)),
  ]).toEqual([200, 200, 200, 200, 400]);
});

test("a result whose call was compacted away, or that comes late, is still shown", async () => {
  const late = user([{ type: "tool_result", tool_use_id: "t", content: "done" }]);
  expect(await count({ messages: [late] })).toBeGreaterThan(await count({ messages: [user("done")] }));
  const earlier = [...answered({ status: "running" }), { role: "assistant", content: "I will wait." }];
  expect(await count({ messages: [...earlier, late] })).toBeGreaterThan(
    await count({ messages: [...earlier, user("done")] }),
  );
});

test("what cannot be done is refused, and not answered with an ordinary reply", async () => {
  const messages = [user("hi")];
  expect([
    await statusOf("/v1/messages", { messages, max_tokens: 1, thread: { type: "continue", previous_message_id: "m" } }),
    await statusOf("/v1/messages", { messages, max_tokens: 1, compaction: { type: "summarize" } }),
    await statusOf("/v1/responses", { input: "hi", max_output_tokens: 1, prompt: { id: "p" } }),
    await statusOf("/v1/chat/completions", { messages, max_tokens: 1, modalities: ["text", "audio"] }),
    await statusOf("/v1/completions", { prompt: "hi", max_tokens: 1, best_of: 3 }),
  ]).toEqual([400, 400, 400, 400, 400]);
});
