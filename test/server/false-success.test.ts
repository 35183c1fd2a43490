// What the official SDKs make of a model that quotes a call, writes a bad one or fails late, and what agents' items become.

import { afterAll, beforeAll, expect, test } from "bun:test";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { PDFDocument } from "pdf-lib";
import { chat, Model } from "../../src/index.ts";
import { otherModel, scripted, wishing } from "../support/chats.ts";
import { post, scriptedServer } from "../support/server.ts";

const user = (content) => ({ role: "user", content });
const messages = [user("hi")];
const SCHEMA = {
  type: "object",
  properties: { text: { type: "string" } },
  required: ["text"],
  additionalProperties: false,
};
const WRITE = { type: "function", function: { name: "write", parameters: SCHEMA } };
const CALL = "<tool_call>\n<function=write>\n<parameter=text>\nx\n</parameter>\n</function>\n</tool_call>";
const hermes = (name, values) => `<tool_call>\n{"name": "${name}", "arguments": ${values}}\n</tool_call>`;

/** The model writes `wish` with a pause after each token, or fails after a while. */
const s = { wish: "", fails: false, pause: 0, prompt: "" };

beforeAll(async () => {
  const change = (session) => {
    const generate = session.generate.bind(session);
    session.generate = async function* (ids, options) {
      s.prompt = session.model.tokenizer.decode(ids);
      if (s.fails) await Bun.sleep(100);
      if (s.fails) throw new Error("the disk is gone");
      for await (const token of wishing({ model: session.model, generate }, s.wish).generate(ids, options)) {
        if (s.pause) await Bun.sleep(s.pause);
        yield token;
      }
    };
    return session;
  };
  s.server = await scriptedServer(await otherModel("elements"), change, { keepAliveMilliseconds: 2 });
  s.openai = new OpenAI({ baseURL: `${s.server.url}/v1`, apiKey: "k", maxRetries: 0 });
  s.anthropic = new Anthropic({ baseURL: s.server.url, apiKey: "k", maxRetries: 0 });
});
afterAll(() => s.server[Symbol.asyncDispose]());

const complete = async (fields) =>
  (await s.openai.chat.completions.create({ model: "m", messages, ...fields })).choices[0];
const ask = (fields) => s.anthropic.messages.create({ model: "m", max_tokens: 400, messages, ...fields });

test("thinking that mentions a call stays thinking", async () => {
  s.wish = "<think>\nNo <tool_call> is needed, so I answer.\n</think>\n\nHello";
  expect(await complete({ tools: [WRITE] })).toMatchObject({
    finish_reason: "stop",
    message: { reasoning_content: "No <tool_call> is needed, so I answer.", content: "Hello" },
  });
});

test.each([
  ["No <tool_call> is needed.", undefined],
  ["Use `<tool_call>` so:\n```\n<function=write>\n```\nNow for real:", CALL],
])("a strict tool is not forced on an answer that says %j", async (content, call) => {
  s.wish = call ? `${content}\n${call}` : content;
  const { message } = await complete({
    tools: [{ ...WRITE, function: { ...WRITE.function, strict: true } }],
    max_tokens: 400,
  });
  expect([message.content, message.tool_calls?.map((each) => each.function.arguments)]).toEqual([
    content,
    call && ['{"text": "x"}'],
  ]);
});

test("arguments that are not JSON make no call, and long numbers keep their digits", async () => {
  const tools = [{ name: "write", input_schema: SCHEMA }];
  s.wish = hermes("write", "{text: oops}");
  const streamed = await s.anthropic.messages.stream({ model: "m", max_tokens: 400, messages, tools }).finalMessage();
  for (const reply of [await ask({ tools }), streamed])
    expect(reply).toMatchObject({ stop_reason: "end_turn", content: [{ type: "text", text: s.wish }] });
  s.wish = hermes("write", '{"id": 1234567890123456789}');
  expect(await (await post(s.server.url, "/v1/messages", { messages, tools })).text()).toContain(
    ":1234567890123456789}",
  );
});

test("a whole call before a cut one is kept, and the reply's own tokens are not", async () => {
  await using model = await Model.open(await otherModel("elements"), { threads: 1 });
  for (const whole of ["", `${CALL}\n`]) {
    const ids = model.tokenizer.encodeMarkup(whole + CALL);
    const reply = chat(scripted(model.session(), ids), messages, { tools: [WRITE], maxTokens: ids.length - 20 });
    const { toolCalls = [], generated, content } = await reply.whole();
    expect([reply.finishReason, toolCalls.length, generated, content]).toEqual([
      "length",
      whole ? 1 : 0,
      undefined,
      "",
    ]);
  }
});

test("an error after the status has gone out makes every SDK raise", async () => {
  const { openai, anthropic } = s;
  const requests = [
    (more) => openai.chat.completions.create({ model: "m", messages, ...more }),
    (more) => openai.completions.create({ model: "m", prompt: "hi", ...more }),
    (more) => openai.responses.create({ model: "m", input: "hi", ...more }),
    (more) => anthropic.messages.create({ model: "m", max_tokens: 9, messages, ...more }),
  ];
  s.fails = true;
  try {
    for (const request of requests) {
      expect(
        await request({}).then(
          () => "a reply",
          () => "raised",
        ),
      ).toBe("raised");
      expect(await Array.fromAsync(await request({ stream: true })).catch(String)).toContain("the disk is gone");
    }
  } finally {
    s.fails = false;
  }
});

test("keep-alives leave a slow answer as it is, and are events while a call is held back", async () => {
  [s.wish, s.pause] = [`<think>\nhm\n</think>\n\nOk\n${CALL}`, 4];
  const request = { model: "m", input: "hi", tools: [{ type: "function", ...WRITE.function }] };
  try {
    const stream = s.openai.responses.stream(request);
    const deltas = [];
    stream.on("response.output_text.delta", ({ delta }) => deltas.push(delta));
    for (const { output } of [await stream.finalResponse(), await s.openai.responses.create(request)])
      expect(output).toMatchObject([{ content: [{ text: "hm" }] }, { content: [{ text: "Ok" }] }, { name: "write" }]);
    expect([deltas.join(""), deltas.includes("")]).toEqual(["Ok", true]);
  } finally {
    s.pause = 0;
  }
});

test("Codex's items reach the model, and its tool search can be called", async () => {
  const search = { type: "tool_search", execution: "client", parameters: SCHEMA };
  const inner = { type: "custom", name: "exec" };
  const input = [
    { type: "additional_tools", role: "developer", tools: [{ type: "namespace", name: "functions", tools: [inner] }] },
    { type: "compaction", encrypted_content: "gAAAA" },
    { type: "web_search_call", id: "w", status: "completed" },
    {
      type: "agent_message",
      author: "/root/a",
      content: [{ type: "encrypted_content", encrypted_content: "Found it." }],
    },
    user("hi"),
  ];
  s.wish = hermes("tool_search", '{"text": "mail"}');
  const { output } = await s.openai.responses.stream({ model: "m", input, tools: [search] }).finalResponse();
  expect(output).toMatchObject([{ type: "tool_search_call", execution: "client", arguments: { text: "mail" } }]);
  const tools = [{ type: "namespace", name: "mail", tools: [{ type: "function", name: "exec", parameters: SCHEMA }] }];
  const found = { type: "tool_search_output", execution: "client", call_id: output[0].call_id, tools };
  s.wish = hermes("mail__exec", '{"text": "a"}') + hermes("functions__exec", '{"input": "b"}');
  const next = await s.openai.responses.create({ model: "m", input: [...input, ...output, found], tools: [search] });
  expect(next.output).toMatchObject([
    { type: "function_call", namespace: "mail", name: "exec" },
    { type: "custom_tool_call", namespace: "functions", name: "exec", input: "b" },
  ]);
  expect(s.prompt).toMatch(/from \/root\/a:\nFound it\..*"mail".*can now be called: mail__exec/s);
  await s.openai.responses.create({ model: "m", input: [...input, found, ...next.output], tools: [search] });
  expect(s.prompt).toMatch(/<tool_call>\n{"name": "mail__exec".*<tool_call>\n{"name": "functions__exec"/s);
  const stored = s.openai.responses.create({ model: "m", input: [{ type: "item_reference", id: "a" }] });
  expect(await stored.catch(String)).toContain("nothing is stored");
});

test("Anthropic's summaries, changes of tools, passing system messages and hidden thinking are followed", async () => {
  const tool = (name) => ({ name, input_schema: SCHEMA });
  const changes = [
    { type: "tool_addition", tool: { type: "tool_definition", definition: tool("added") } },
    { type: "tool_removal", tool: { type: "tool_reference", name: "removed" } },
  ];
  const history = [
    user("forgotten"),
    {
      role: "assistant",
      content: [{ type: "compaction", content: "We met." }, { type: "mcp_tool_use" }, { type: "text", text: "So." }],
    },
    { role: "system", content: "passing", clear_at: "next_user_message" },
    { role: "system", content: changes },
    user("hi"),
  ];
  s.wish = "<think>\nsecret\n</think>\n\nOk";
  const { content } = await ask({
    messages: history,
    tools: [tool("removed")],
    thinking: { type: "adaptive", display: "omitted" },
  });
  expect(s.prompt).toMatch(/^(?!.*(forgotten|passing|removed)).*"added".*We met\..*So\./s);
  expect(content).toMatchObject([{ type: "thinking", thinking: "" }, { text: "Ok" }]);
  await ask({ messages: [...messages, { role: "assistant", content }, ...messages] });
  expect(s.prompt).toContain("secret");
});

test("a PDF is read as its text, and a result that cannot be read gets a note", async () => {
  const pdf = await PDFDocument.create();
  pdf.addPage().drawText("Rivers of Europe");
  const data = await pdf.saveAsBase64();
  const document = (source) => ({ type: "document", source });
  const content = [document({ type: "base64", data }), document({ type: "file", file_id: "f" })];
  s.wish = "Ok";
  await ask({
    messages: [
      ...messages,
      { role: "assistant", content: [{ type: "tool_use", id: "t", name: "read", input: {} }] },
      user([{ type: "tool_result", tool_use_id: "t", content }]),
    ],
  });
  expect(s.prompt).toContain("Rivers of Europe\n[A document was left out here");
  const file = { filename: "a.txt", file_data: btoa("Lakes") };
  await complete({ messages: [user([{ type: "file", file }])] });
  expect(s.prompt).toContain("a.txt\nLakes");
  await s.openai.responses.create({ model: "m", input: [user([{ type: "input_file", ...file, filename: "b.txt" }])] });
  expect(s.prompt).toContain("b.txt\nLakes");
});
