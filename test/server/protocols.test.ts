// What agents and evaluation harnesses need of each protocol, through the official SDKs where they have a type for it.

import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import Anthropic from "@anthropic-ai/sdk";
import {
  Agent,
  OpenAIChatCompletionsModel,
  OpenAIResponsesModel,
  Runner,
  setTracingDisabled,
  tool,
} from "@openai/agents";
import OpenAI from "openai";
import { z } from "zod";
import { Model } from "../../src/index.ts";
import { range } from "../../src/util/units.ts";
import { chatModel, FORMATS, WEATHER, wishing } from "../support/chats.ts";
import { copyOf, randomTokens } from "../support/helpers.ts";
import { post, scriptedServer } from "../support/server.ts";

const user = (content) => ({ role: "user", content });
const hermes = (name, values) => `<tool_call>\n{"name": "${name}", "arguments": ${values}}\n</tool_call>`;

/** A server whose model writes `next.wish`, and which notes each prompt. */
async function start(format, folder = chatModel(format)) {
  const next = { wish: "", prompts: [] };
  const server = await scriptedServer(
    await folder,
    (session) => {
      const generate = session.generate.bind(session);
      session.generate = (ids, options) => {
        next.prompts.push(session.model.tokenizer.decode(ids.filter((id) => id < session.model.tokenizer.size)));
        const wish = typeof next.wish === "function" ? next.wish() : next.wish;
        return options.stopTokens
          ? wishing({ model: session.model, generate }, wish).generate(ids, options)
          : generate(ids, options);
      };
      return session;
    },
    { defaults: { think: "off" } },
  );
  const openai = new OpenAI({ baseURL: `${server.url}/v1`, apiKey: "none", maxRetries: 0 });
  return Object.assign(next, server, {
    openai,
    anthropic: new Anthropic({ baseURL: server.url, apiKey: "none", maxRetries: 0 }),
  });
}

let s = null;
beforeAll(async () => {
  s = await start("jinja");
});
afterAll(() => s[Symbol.asyncDispose]());

test.each([OpenAIChatCompletionsModel, OpenAIResponsesModel])(
  "the Agents SDK finishes a loop of three calls, and each turn reuses the last",
  async (Protocol) => {
    setTracingDisabled(true);
    const [wishes, seen] = [[...range(3).map((n) => hermes("step", `{"n": ${n}}`)), "done"], []];
    s.wish = () => wishes.shift();
    const step = tool({
      name: "step",
      description: "",
      parameters: z.object({ n: z.number() }),
      execute: ({ n }) => String(seen.push(n)),
    });
    const agent = new Agent({
      name: "a",
      instructions: Protocol.name,
      tools: [step],
      model: new Protocol(s.openai, "m"),
    });
    const { finalOutput, rawResponses, history } = await new Runner({ tracingDisabled: true }).run(agent, "go");
    expect([finalOutput, seen]).toEqual(["done", [0, 1, 2]]);
    expect(new Set(history.filter(({ type }) => type === "function_call").map(({ callId }) => callId)).size).toBe(3);
    for (const [at, { usage }] of rawResponses.slice(1).entries())
      expect([usage.inputTokensDetails].flat()[0].cached_tokens).toBeGreaterThanOrEqual(
        rawResponses[at].usage.inputTokens,
      );
  },
);

describe("completions", () => {
  test("echo scores each prompt of a list as the logits do", async () => {
    const prompt = [randomTokens(13, 256), [5], randomTokens(4, 256, 2)];
    const { choices, usage } = await s.openai.completions.create({
      model: "m",
      prompt,
      echo: true,
      logprobs: 1,
      max_tokens: 1,
    });
    expect([choices.map(({ logprobs }) => logprobs.token_logprobs.length), usage.prompt_tokens]).toEqual([
      [14, 2, 5],
      18,
    ]);
    const { token_logprobs: found, top_logprobs: top } = choices[0].logprobs;
    expect([found[0], top[0], found[13]]).toEqual([null, null, Math.max(...Object.values(top[13]))]);
    await using model = await Model.open(await chatModel("jinja"));
    for (const at of [1, 7, 12]) {
      const logits = await model.session().eval(prompt[0].slice(0, at));
      const total = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
      expect(found[at]).toBeCloseTo(logits[prompt[0][at]] - total, 1);
      expect(Math.max(...Object.values(top[at]))).toBeCloseTo(Math.max(...logits) - total, 1);
    }
  });

  test("a character of several tokens moves the offsets once", async () => {
    const request = { model: "m", prompt: "a🦙é!", echo: true, logprobs: 0, max_tokens: 0 };
    const [{ logprobs }] = (await s.openai.completions.create(request)).choices;
    expect(logprobs.text_offset).toEqual([0, 1, 3, 3, 3, 3, 4, 4]);
  });

  test("no tokens may be asked for, and a text may spell control tokens", async () => {
    const request = { model: "m", prompt: "<|im_start|>hi!", echo: true, logprobs: 0, max_tokens: 0 };
    const [{ text, logprobs }] = (await s.openai.completions.create(request)).choices;
    expect([text, logprobs.tokens, logprobs.text_offset]).toEqual([
      request.prompt,
      ["<|im_start|>", "hi", "!"],
      [0, 12, 14],
    ]);
    const chunks = await Array.fromAsync(
      await s.openai.completions.create({ ...request, max_tokens: 3, stream: true }),
    );
    expect(chunks.flatMap(({ choices }) => choices[0].logprobs.tokens)).toHaveLength(6);
  });

  test("n choices differ, and a seed repeats them", async () => {
    const ask = async () =>
      (await s.openai.completions.create({ model: "m", prompt: "a", n: 3, seed: 1, temperature: 2, max_tokens: 8 }))
        .choices;
    const choices = await ask();
    expect([new Set(choices.map(({ text }) => text)).size, choices]).toEqual([3, await ask()]);
  });
});

test("chat takes n, no limit, a schema beside json_object and a template's variables", async () => {
  s.wish = '{"a": 1}';
  const request = {
    model: "m",
    messages: [user("hi")],
    n: 2,
    max_tokens: -1,
    response_format: { type: "json_object", schema: { const: { b: 2 } } },
  };
  const { choices } = await s.openai.chat.completions.stream(request).finalChatCompletion();
  expect(choices.map(({ index, message }) => [index, message.content])).toEqual([
    [0, '{"b": 2}'],
    [1, '{"b": 2}'],
  ]);
  const folder = copyOf(await chatModel("jinja"));
  fs.writeFileSync(
    path.join(folder, "chat_template.jinja"),
    "{{ mood }} {{ enable_thinking }} {{ messages[0].content }}",
  );
  await using own = await start("jinja", folder);
  await own.openai.chat.completions.create({
    model: "m",
    messages: [user("hi")],
    chat_template_kwargs: { mood: [1.5, null], enable_thinking: true, messages: [] },
  });
  expect(own.prompts).toEqual(["[1.5, None] True hi"]);
});

test.each(FORMATS)("%s: a last assistant message is continued", async (format) => {
  await using own = await start(format);
  own.wish = " Rome";
  const messages = [user("Where?"), { role: "assistant", content: "It is" }];
  expect((await own.anthropic.messages.create({ model: "m", max_tokens: 9, messages })).content).toMatchObject([
    { text: " Rome" },
  ]);
  for (const continue_final_message of [true, false])
    await own.openai.chat.completions.create({ model: "m", messages, continue_final_message });
  expect(own.prompts.map((prompt) => prompt.endsWith("It is"))).toEqual([true, true, false]);
  expect(own.prompts[2]).toStartWith(own.prompts[0]);
});

test("a billing line that a router has joined to the system prompt takes none of it along", async () => {
  const count = async (system) =>
    (await s.anthropic.messages.countTokens({ model: "m", system, messages: [user("hi")] })).input_tokens;
  expect(await count("x-anthropic-billing-header: cc_version=2.1; cch=ab;Be warm.")).toBe(await count("Be warm."));
});

test("max_tokens 0 computes the prompt and keeps it, whatever billing line any chat route has", async () => {
  const system = (n) => `x-anthropic-billing-header: cch=${n}\nBe warm.`;
  const ask = (max_tokens) =>
    s.anthropic.messages.create({ model: "m", max_tokens, system: system(max_tokens), messages: [user("hi")] });
  const [cold, warm] = [await ask(0), await ask(1)];
  expect([cold.content, cold.stop_reason, cold.usage.output_tokens, warm.usage.input_tokens]).toEqual([
    [],
    "max_tokens",
    0,
    0,
  ]);
  const parts = system(2)
    .split("\n")
    .map((text) => ({ type: "text", text }));
  await s.openai.chat.completions.create({ model: "m", messages: [{ role: "system", content: parts }, user("hi")] });
  await s.openai.responses.create({ model: "m", instructions: system(3), input: "hi" });
  expect(new Set(s.prompts.slice(-4)).size).toBe(1);
});

test("Anthropic's own tools, errors and search results reach the model", async () => {
  s.wish = hermes("bash", '{"command": "ls"}');
  const found = { type: "search_result", source: "wiki", title: "Rome", content: [{ type: "text", text: "A city." }] };
  const { content } = await s.anthropic.messages.create({
    model: "m",
    max_tokens: 99,
    tools: [
      { type: "bash_20250124", name: "bash" },
      { type: "wait_20261101", name: "wait" },
      { type: "web_search_20250305", name: "web_search" },
    ],
    tool_choice: { type: "tool", name: "bash" },
    messages: [
      user([found]),
      { role: "assistant", content: [{ type: "tool_use", id: "t", name: "bash", input: {} }] },
      user([{ type: "tool_result", tool_use_id: "t", content: "no command", is_error: true }]),
    ],
  });
  expect(content).toMatchObject([{ name: "bash", input: { command: "ls" } }]);
  expect(s.prompts.at(-1)).toContain("timeout_seconds. Call it when");
  expect(s.prompts.at(-1)).toMatch(/^(?!.*web_search).*"restart".*Rome \(wiki\)\nA city\..*Error: no command/s);
});

test("OpenAI's functions, custom tools, allowed tools and shell", async () => {
  const chat = async (fields) =>
    (await s.openai.chat.completions.create({ model: "m", messages: [user("hi")], ...fields })).choices[0];
  s.wish = hermes("weather", '{"city": "Rome"}');
  const function_call = { name: "weather", arguments: '{"city": "Rome"}' };
  const history = [
    user("hi"),
    { role: "assistant", function_call },
    { role: "function", name: "weather", content: "18" },
  ];
  expect(await chat({ functions: [WEATHER.function], messages: history })).toMatchObject({
    finish_reason: "function_call",
    message: { function_call },
  });
  expect(s.prompts.at(-1)).toMatch(/"days".*"Rome"}}.*tool\n18/s);

  s.wish = hermes("note", '{"input": "a\\nb"}');
  const [note, custom] = [
    { type: "custom", custom: { name: "note" } },
    { name: "note", input: "a\nb" },
  ];
  const allowing = (one) => ({
    tools: [WEATHER, note],
    tool_choice: { type: "allowed_tools", allowed_tools: { mode: "required", tools: [one] } },
  });
  expect((await chat(allowing(note))).message.tool_calls).toMatchObject([{ type: "custom", custom }]);
  expect((await chat({ ...allowing(WEATHER), parallel_tool_calls: false })).message.tool_calls).toMatchObject([
    { function: { name: "weather" } },
  ]);

  s.wish = hermes("shell", '{"commands": ["ls"]}');
  const request = {
    model: "m",
    tools: [{ type: "shell" }],
    tool_choice: { type: "allowed_tools", mode: "auto", tools: [{ type: "shell" }] },
  };
  const { output } = await s.openai.responses.stream({ ...request, input: "hi" }).finalResponse();
  expect(output).toMatchObject([{ type: "shell_call", action: { commands: ["ls"] } }]);
  const result = {
    type: "shell_call_output",
    call_id: output[0].call_id,
    output: [{ stdout: "a.txt", stderr: "", outcome: { type: "exit", exit_code: 0 } }],
  };
  await s.openai.responses.create({ ...request, input: [user("hi"), ...output, result] });
  expect(s.prompts.at(-1)).toMatch(/\["ls"\].*a\.txt/s);
});

test("an overflow has the words that clients act on, and can be counted", async () => {
  const { max_input_tokens: most } = await s.anthropic.models.retrieve("m");
  const request = { model: "m", messages: [user("a".repeat(most))] };
  const { input_tokens: tokens } = await s.anthropic.messages.countTokens(request);
  expect(await s.anthropic.messages.create({ ...request, max_tokens: 1 }).catch(String)).toContain(
    `prompt is too long: ${tokens} tokens > ${most - 1} maximum`,
  );
  expect([most, tokens > most]).toEqual([8192, true]);
});

test("no error shows a local path", async () => {
  const folder = copyOf(await chatModel("jinja"));
  fs.writeFileSync(
    path.join(folder, "chat_template.jinja"),
    "{{ raise_exception('no') if messages | length > 1 else 'a' }}",
  );
  await using own = await start("jinja", folder);
  fs.truncateSync(path.join(folder, "trunk.bin"), 0);
  for (const name of fs.readdirSync(folder).filter((name) => name.startsWith("experts")))
    fs.truncateSync(path.join(folder, name), 0);
  const image = [{ type: "image_url", image_url: { url: "data:;base64,AAAA" } }];
  for (const messages of [[user("a"), user("b")], [user(image)], [user("a")]]) {
    const { error } = await (await post(own.url, "/v1/chat/completions", { messages })).json();
    expect(error.message).not.toContain(path.basename(folder));
    expect(error.message).not.toContain(path.dirname(folder));
  }
});

test.each(FORMATS)("%s: a long text is encoded between other work, to the same ids", async (format) => {
  await using model = await Model.open(await chatModel(format));
  const { tokenizer } = model;
  const text = `${"hi there, ".repeat(30_000)}${"hi".repeat(100_000)}`;
  let turns = 0;
  const timer = setInterval(() => turns++, 0);
  const ids = await tokenizer
    .withPauses(() => [tokenizer.encode("a"), tokenizer.encode(text)])
    .finally(() => clearInterval(timer));
  expect([ids, turns > 1]).toEqual([[tokenizer.encode("a"), tokenizer.encode(text)], true]);
});

test("each choice has a seed of its own, also when the seed is the server's", async () => {
  const seeds = [];
  const noting = (session) => {
    const generate = session.generate.bind(session);
    session.generate = (prompt, options) => {
      seeds.push(options.seed);
      return generate(prompt, options);
    };
    return session;
  };
  await using server = await scriptedServer(await chatModel("jinja"), noting, { defaults: { seed: 7n } });
  await post(server.url, "/v1/completions", { prompt: ["a", "b"], n: 2, max_tokens: 1 });
  expect(seeds).toEqual([7n, 8n, 7n, 8n]);
});
