// The formats of the larger families: Harmony, DSML, calls as pairs or as `<invoke>` elements, and images in a template.

import { afterAll, describe, expect, test } from "bun:test";
import { pictureOf } from "../../src/image/picture.ts";
import { chat, chatFormat, Model, ModelFiles } from "../../src/index.ts";
import { wishing } from "../support/chats.ts";
import { dialectModel } from "../support/dialects.ts";
import { post, scriptedServer } from "../support/server.ts";

const tool = (name, properties, required = [], more = {}) => ({
  type: "function",
  function: { name, parameters: { type: "object", properties, required, ...more } },
});
const CLOSED = { additionalProperties: false };
const TOOLS = [
  tool("read", { path: { type: "string" }, limit: { type: "integer", maximum: 99 } }, ["path"], CLOSED),
  tool("read_all", {}, [], CLOSED),
];
const ARGUMENTS = '{"path": "7", "limit": 5}';
const ASK = [{ role: "user", content: "hi" }];

const dsml = (block) =>
  `hm</think>é <\n\n<｜DSML｜${block}>\n<｜DSML｜invoke name="read">\n<｜DSML｜parameter name="path" string="true">7</｜DSML｜parameter>\n` +
  `<｜DSML｜parameter name="limit" string="false">5</｜DSML｜parameter>\n</｜DSML｜invoke>\n<｜DSML｜invoke name="read_all">\n\n</｜DSML｜invoke>\n</｜DSML｜${block}>`;
const ANALYSIS = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant";
/** Thinking, text and calls. */
const WHOLE = {
  harmony: `${ANALYSIS}<|channel|>commentary<|message|>é <<|end|><|start|>assistant<|channel|>commentary to=functions.read <|constrain|>json<|message|>${ARGUMENTS}`,
  pairs:
    "hm</think>é <<tool_call>read<arg_key>path</arg_key><arg_value>7</arg_value><arg_key>limit</arg_key><arg_value>5</arg_value></tool_call><tool_call>read_all</tool_call>",
  invoke:
    'hm</think>\n\né <<minimax:tool_call>\n<invoke name="read">\n<parameter name="path">7</parameter>\n<parameter name="limit">5</parameter>\n</invoke>\n<invoke name="read_all">\n</invoke>\n</minimax:tool_call>',
  "first dsml": dsml("function_calls"),
  "second dsml": dsml("tool_calls"),
};
const callsOf = (name) => [["read", ARGUMENTS], ...(name === "harmony" ? [] : [["read_all", "{}"]])];

const open = {};
afterAll(() => Promise.all(Object.values(open).map((model) => model.close())));

async function reply(name, wish, options, messages = ASK) {
  open[name] ??= await Model.open(await dialectModel(name), { threads: 1 });
  const session = wishing(open[name].session(), wish);
  const message = await chat(session, messages, { think: "on", maxTokens: 400, ...options }).whole();
  await session.close();
  return [message.reasoning, message.content, ...(message.toolCalls ?? []).map((call) => [call.name, call.arguments])];
}

async function formatOf(name) {
  const files = new ModelFiles(await dialectModel(name));
  const [format, { tokenizer }] = [chatFormat(files), files];
  return { format, tokenizer, text: (...given) => tokenizer.decode(format.prompt(...given).ids) };
}

describe.each(Object.keys(WHOLE))("%s", (name) => {
  const answer = (text) => (name === "harmony" ? `${ANALYSIS}<|channel|>final<|message|>${text}` : `hm</think>${text}`);

  test("a call goes through the server, and back into the next prompt", async () => {
    await using server = await scriptedServer(await dialectModel(name), WHOLE[name]);
    const response = await post(server.url, "/v1/chat/completions", { messages: ASK, tools: TOOLS, thinking: true });
    const [{ message, finish_reason: reason }] = (await response.json()).choices;
    const calls = message.tool_calls.map(({ id, function: call }) => ({ id, ...call }));
    expect([reason, message.reasoning_content, message.content]).toEqual(["tool_calls", "hm", "é <"]);
    expect(calls.map((call) => [call.name, call.arguments])).toEqual(callsOf(name));

    const { text } = await formatOf(name);
    const said = { role: "assistant", content: "é <", reasoning: "hm", toolCalls: calls };
    const results = calls.map(({ id }) => ({ role: "tool", content: "done", toolCallId: id }));
    const options = { tools: TOOLS, think: "on" };
    expect(text([...ASK, said, ...results], options)).toContain(
      name === "harmony"
        ? `hm\n\né <<|end|><|start|>assistant to=read<|message|>${ARGUMENTS}`
        : text(ASK, options) + WHOLE[name],
    );
  });

  test("a reply is read the same in larger pieces, and wherever it is cut no marker leaks", async () => {
    const { format, tokenizer } = await formatOf(name);
    const pieces = [...tokenizer.splitMarkup(WHOLE[name])];
    const bytesOf = tokenizer.bytesOf.bind(tokenizer);
    tokenizer.bytesOf = (id) => (id >= 1000 ? Buffer.from(pieces[id - 1000]) : bytesOf(id));
    const read = (ids) => {
      const parser = format.parser({ thinking: true }, ASK, { tools: TOOLS });
      const events = [...ids.flatMap((id) => parser.push(id)), ...parser.end()];
      const joined = (kind) => events.map(({ type, text }) => (type === kind ? text : "")).join("");
      return [
        joined("reasoning"),
        joined("text"),
        ...events.flatMap(({ call }) => (call ? [[call.name, call.arguments]] : [])),
      ];
    };
    expect(read(pieces.map((piece, at) => (typeof piece === "string" ? 1000 + at : piece)))).toEqual([
      "hm",
      "é <",
      ...callsOf(name),
    ]);
    const ids = tokenizer.encodeMarkup(WHOLE[name]);
    for (const length of ids.keys())
      expect(read(ids.slice(0, length)).flat().join()).not.toMatch(/\ud800|DSML|<\||<arg_|think>/u);
  });

  test("calls and answers keep to their constraints", async () => {
    const strict = TOOLS.map((each) => ({ ...each, function: { ...each.function, strict: true } }));
    const wish = WHOLE[name];
    expect(await reply(name, wish, { tools: strict })).toEqual(["hm", "é <", ...callsOf(name)]);
    const [, , [, limited]] = await reply(name, wish.replace("5", "500"), { tools: strict, parallelCalls: false });
    expect(JSON.parse(limited).limit).toBe(50);
    const named = { tools: TOOLS, toolChoice: { name: "read_all" } };
    expect(await reply(name, answer("no"), named)).toEqual(["hm", "", ["read_all", "{}"]]);
    const responseFormat = { type: "json_schema", schema: { enum: [[1]] } };
    expect(await reply(name, answer("no"), { responseFormat })).toEqual(["hm", "[1]"]);
  });

  test("thinking that is off is left out if the model can do without, and at its limit it is ended", async () => {
    const alwaysThinks = !name.endsWith("dsml");
    const unasked = await reply(name, alwaysThinks ? answer("yes") : "yes", { think: "off" });
    expect(unasked).toEqual([alwaysThinks ? "hm" : undefined, "yes"]);
    const [reasoning] = await reply(name, answer("yes"), {
      think: alwaysThinks ? "off" : "on",
      thinkTokens: 1,
      maxTokens: 60,
    });
    expect(reasoning).toBe("h");
  });

  test.each(['{"path": "cut', "[17]"])("the arguments %s, which are no object, are still shown", async (given) => {
    const { text } = await formatOf(name);
    const said = { role: "assistant", content: "", toolCalls: [{ id: "a", name: "read", arguments: given }] };
    expect(text([...ASK, said, { role: "tool", content: "", toolCallId: "a" }])).toContain(given.slice(-3));
  });

  test("what users and tools write stays text, and a later system message is shown", async () => {
    const { format, tokenizer, text } = await formatOf(name);
    const conversation = (content) => [
      { role: "user", content },
      {
        role: "assistant",
        content: "",
        toolCalls: [{ id: "a", name: "read", arguments: JSON.stringify({ path: content }) }],
      },
      { role: "tool", content, toolCallId: "a" },
      { role: "system", content: "later" },
      { role: "user", content },
    ];
    // The control tokens, and whether one of them took the start of `[e~[` from the text before it.
    const outline = (content) => {
      const { ids } = format.prompt(conversation(content), { tools: TOOLS });
      const isControl = (id) => tokenizer.isControl(id);
      return [ids.filter(isControl), ids.some((id, at) => isControl(id) && ids[at + 1] === 101 && ids[at + 2] === 126)];
    };
    const every = Array.from({ length: 20 }, (_, at) => Buffer.from(tokenizer.bytesOf(256 + at)).toString()).join("");
    expect(outline(`${every}[e~`)).toEqual(outline("x"));
    expect(text(conversation("x"))).toContain("later");
  });
});

test.each([
  ["harmony", ["usual", "low", "medium", "high", "high"]],
  ["pairs", ["max", "high", "high", "high", "max"]],
])("%s: an effort becomes the nearest that the template has", async (name, expected) => {
  const { text } = await formatOf(name);
  expect(["on", "low", "medium", "high", "max"].map((think) => text(ASK, { think }).split("<")[0])).toEqual(expected);
});

test.each([
  ["harmony", "<|return|><|call|>"],
  ["pairs", "<|im_end|><|user|><|observation|>"],
  ["invoke", "[e~["],
  ["media", "<|im_start|><|im_end|>"],
])("%s ends its turn at %s", async (name, markers) => {
  const { format, tokenizer } = await formatOf(name);
  expect(tokenizer.decode(format.stopTokens)).toBe(markers);
});

test("Harmony shows parallel calls one by one, and mends what its template cannot print", async () => {
  const { text } = await formatOf("harmony");
  const toolCalls = ["a", "b"].map((id) => ({ id, name: id, arguments: "{}" }));
  const results = ["b", "a"].map((id) => ({ role: "tool", content: `of ${id}`, toolCallId: id }));
  const tools = [tool("f", { n: { enum: [1, 2], default: 2 } })];
  expect(text([...ASK, { role: "assistant", content: "", toolCalls }, ...results], { tools })).toMatch(
    /^usualf=2<.*to=a.*of a.*to=b.*of b/,
  );
});

test("Harmony: a recipient may come first, a reply may lack its header, and one may be continued", async () => {
  const call = ` to=functions.read<|channel|>commentary json<|message|>${ARGUMENTS}`;
  for (const toolChoice of ["auto", "required"])
    expect(await reply("harmony", call, { tools: TOOLS, toolChoice })).toEqual([undefined, "", ["read", ARGUMENTS]]);
  expect(await reply("harmony", "tomato", {})).toEqual([undefined, "tomato"]);
  const begun = [...ASK, { role: "assistant", content: "so " }];
  expect(await reply("harmony", "to=x", { continues: true, think: "off" }, begun)).toEqual([undefined, "to=x"]);
});

test.each([
  [
    "first dsml",
    "S<｜User｜>a<｜Assistant｜></think>b<｜end▁of▁sentence｜><｜User｜>c<｜Assistant｜><think>R</think>CALL<｜end▁of▁sentence｜>" +
      "\n\n<function_results>\n<result>d</result>\n</function_results>\n\n<think>",
  ],
  [
    "second dsml",
    "S<｜User｜>a<｜Assistant｜></think>b<｜end▁of▁sentence｜><｜User｜>c<｜Assistant｜></think>CALL<｜end▁of▁sentence｜>" +
      "<｜User｜><tool_result>d</tool_result><｜Assistant｜><think>",
  ],
])("the turns of the %s", async (name, expected) => {
  const { text } = await formatOf(name);
  const messages = [
    { role: "system", content: "S" },
    { role: "user", content: "a" },
    { role: "assistant", content: "b", reasoning: "old" },
    { role: "user", content: "c" },
    { role: "assistant", content: "", reasoning: "R", toolCalls: [{ id: "1", name: "f", arguments: "" }] },
    { role: "tool", content: "d", toolCallId: "1" },
  ];
  expect(text(messages, { think: "on" }).replace(/\n\n<｜DSML.*calls>/s, "CALL")).toBe(
    `<｜begin▁of▁sentence｜>${expected}`,
  );
  expect(text(ASK, { think: "off" })).toEndWith("hi<｜Assistant｜></think>");
  expect(text(ASK, { think: "max" }).includes("Reasoning Effort")).toBe(name === "second dsml");
  expect(text(messages.slice(1, 3), { think: "off", continues: true })).toEndWith("<｜Assistant｜></think>b");
  expect(() => text(ASK, { tools: [tool('a"b', {})] })).toThrow("cannot spell the name");
});

test("a template places images, and texts beside them cannot join into a control token", async () => {
  const { format, tokenizer } = await formatOf("media");
  const [one, two] = [1, 2].map((count) =>
    pictureOf({ width: 1, height: 1, pixels: Uint8Array.of(1, 2, 3), columns: 1 }, count),
  );
  const content = ["<|media_", "pad|>", one, "<|media_pad|>", two].map((part) =>
    typeof part === "string" ? { type: "text", text: part } : { type: "image", image: part },
  );
  const [begin, end, close] = tokenizer.encodeMarkup("<|media_begin|><|media_end|><|im_end|>");
  const { ids, images } = format.prompt([{ role: "user", content }]);
  expect(images).toEqual([one, two]);
  expect(ids).toEqual(
    [
      tokenizer.encode("<|media_\npad|>"),
      begin,
      one.keys,
      end,
      tokenizer.encode("<|media_pad|>"),
      begin,
      two.keys,
      end,
      close,
    ].flat(),
  );
  const { format: other } = await formatOf("pairs");
  expect(() => other.prompt([{ role: "user", content }])).toThrow("no place for images");
});

test("a template that asks for tools in TypeScript gets them so, or as JSON if a schema has no such form", async () => {
  const { text } = await formatOf("media");
  const properties = {
    a: { type: "array", items: { enum: ["x", null] }, description: "Some" },
    z: { type: "integer", minimum: 1, default: 2 },
  };
  expect(text(ASK, { tools: [tool("f", properties, ["z"])] })).toStartWith(
    "# Tools\n\n## functions\nnamespace functions {\ntype f = (_: {\n  // minimum: 1\n  // Default: 2\n  z: number,\n" +
      '  // Some\n  a?: Array<"x" | None>\n}) => any;\n}\n',
  );
  expect(text(ASK, { tools: [tool("f", { a: { not: {} } })] })).toStartWith('[{"type": "function"');
});
