// What a format makes of a history that a template refuses, of thinking that cannot be turned off, and of added words.

import { describe, expect, test } from "bun:test";
import { detectFormat } from "../../src/chat/formats/detect.ts";
import { folderTokenizer } from "../../src/tokenizer/load.ts";
import { BYTE_RANKS, K3_CONTROLS, KIMI_CONTROLS } from "../support/checkpoints.ts";
import {
  AGENT_TOOLS,
  byteLevelTokenizer,
  HISTORIES,
  KIMI_TEMPLATE,
  STRICT_TEMPLATES,
  wordsIn,
} from "../support/histories.ts";

const ASK = [{ role: "user", content: "hi" }];
const MARKERS = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"];

function modelOf(files) {
  const read = (name) => files[name] && Buffer.from(files[name].at ? files[name] : JSON.stringify(files[name]));
  const tokenizer = folderTokenizer(read, "model");
  const format = detectFormat(read, "model", tokenizer);
  return { tokenizer, format, text: (messages, options) => tokenizer.decode(format.prompt(messages, options).ids) };
}

const templated = (template, added = MARKERS, config = {}) =>
  modelOf({
    "tokenizer.json": byteLevelTokenizer(added),
    "tokenizer_config.json": { chat_template: template, ...config },
  });

function kimi(controls, files = {}) {
  const added = Object.entries(controls).map(([id, token]) => [id, token.at ? { content: token } : token]);
  const config = { added_tokens_decoder: Object.fromEntries(added) };
  return modelOf({ "tiktoken.model": BYTE_RANKS, "tokenizer_config.json": config, ...files });
}

describe("an agent's history", () => {
  const models = {
    ...Object.fromEntries(Object.entries(STRICT_TEMPLATES).map(([name, source]) => [name, templated(source)])),
    XTML: kimi(K3_CONTROLS),
    "Kimi's turns": kimi(KIMI_CONTROLS),
    DSML: templated(undefined, [
      ...["begin▁of▁sentence", "end▁of▁sentence", "User", "Assistant"].map((name) => `<｜${name}｜>`),
      ...["｜DSML｜", "<think>", "</think>"],
    ]),
  };

  test.each(Object.keys(models))("is shown whole by %s", (name) => {
    for (const [label, messages] of Object.entries(HISTORIES)) {
      const text = models[name].text(messages, { tools: AGENT_TOOLS });
      expect([label, wordsIn(messages).filter((word) => !text.includes(word))]).toEqual([label, []]);
    }
  });

  test("is changed only as far as the template needs", () => {
    const { text } = models["a template that needs a user's message"];
    const replies = ["a", "b"].map((content) => ({ role: "assistant", content }));
    expect(text(replies)).toBe("user:;assistant:a;assistant:b;");
    expect(text([...replies, ...ASK, ...ASK])).toBe("assistant:a;assistant:b;user:hi;user:hi;");
    expect(text(replies, { continues: true })).toBe("user:;assistant:a;assistant:b");
  });
});

describe("thinking that is off", () => {
  const effort = "{{ reasoning_effort if reasoning_effort in ['medium', 'high'] else 'max' }}:";
  const each = (shown) => `${effort}{% for m in messages %}{{ ${shown} }}{% endfor %}`;

  test.each([
    ["opens it", `${each("m.content")}<think>`, "medium:hi<think>"],
    ["gives every reply some", each("('<think></think>' if m.role == 'assistant') ~ m.content"), "medium:hi"],
  ])("is the lowest effort where a template has no switch and %s", (_, template, prompt) => {
    const { format, text } = templated(template);
    expect([format.alwaysThinks, text(ASK, { think: "off" })]).toEqual([true, prompt]);
    expect(text(ASK, { think: "on" })).toStartWith("max:");
  });

  test.each([
    ["shows earlier thinking", each("'<think>' ~ m.thinking ~ '</think>' if m.thinking else m.content")],
    ["cuts earlier thinking out", each("m.content.split('</think>')[-1]")],
  ])("keeps its prompt and its sampling, and is not cut short, where a template only %s", (_, template) => {
    const { format, text } = templated(template);
    expect([format.alwaysThinks, format.mayThinkUnasked, text(ASK, { think: "off" })]).toEqual([false, true, "max:hi"]);
  });

  test.each([
    [
      "closes it unless an effort is named",
      "{% for m in messages %}{{ '<think></think>' if m.role == 'assistant' }}{{ m.content }}{% endfor %}<think>{{ '</think>' if not reasoning_effort }}",
      "hi<think></think>",
    ],
    ["has a switch", `${each("m.content")}<think>{{ '' if enable_thinking else '</think>' }}`, "max:hi<think></think>"],
    ["knows no thinking", each("m.content"), "max:hi"],
  ])("stays off where a template %s", (_, template, prompt) => {
    const { format, text } = templated(template);
    expect([format.alwaysThinks ?? false, text(ASK, { think: "off" })]).toEqual([false, prompt]);
  });
});

test.each([
  ["nothing", "'<think>' ~ m.thinking ~ '</think>' ~ m.content", ""],
  ["one line end", "'<think>' ~ m.thinking ~ '</think>\\n' ~ m.content", "\n"],
  ["a blank line, if the template drops all thinking", "m.content.split('</think>')[-1]", "\n\n"],
])("thinking that waste ends is followed by %s", (_, shown, gap) => {
  const { format, tokenizer } = templated(`{% for m in messages %}{{ ${shown} }}{% endfor %}<think>`);
  expect(tokenizer.decode(format.endThinking)).toBe(`</think>${gap}`);
});

test("K3 thinks at max unless an effort is named", () => {
  const { text } = kimi(K3_CONTROLS);
  for (const think of [undefined, "on", "max"]) expect(text(ASK, { think })).toContain("`thinking_effort=max`");
  expect(text(ASK, { think: "low" })).toContain("`thinking_effort=low`");
  expect(text(ASK, { think: "off" })).not.toContain("thinking_effort");
  expect(text(ASK, { templateVariables: { thinking_effort: null } })).not.toContain("thinking_effort");
});

test("a Kimi model's template gets sorted tools, and a call comes back as the model wrote it", () => {
  const { format, tokenizer, text } = kimi(KIMI_CONTROLS, { "chat_template.jinja": KIMI_TEMPLATE });
  const parameters = { type: "object", properties: { b: { anyOf: [{ type: "null", title: "" }] }, 9: {}, 10: {} } };
  const options = { tools: [{ type: "function", function: { name: "read", parameters } }] };
  expect(text(ASK, options)).toContain(
    '[{"function":{"name":"read","parameters":{"properties":{"10":{},"9":{},"b":{"anyOf":[{"title":"","type":"null"}]}},"type":"object"}},"type":"function"}]',
  );
  const written =
    '<|tool_calls_section_begin|><|tool_call_begin|>functions.read:0<|tool_call_argument_begin|>{"b":null}<|tool_call_end|><|tool_calls_section_end|>';
  const parser = format.parser(format.prompt(ASK, options), ASK, options);
  const events = [...tokenizer.encodeMarkup(written).flatMap((id) => parser.push(id)), ...parser.end()];
  const toolCalls = events.flatMap(({ call }) => call ?? []);
  const turn = [
    ...ASK,
    { role: "assistant", content: "", toolCalls },
    { role: "tool", toolCallId: toolCalls[0].id, content: "7" },
  ];
  expect(text(turn, options)).toStartWith(
    `${text(ASK, options)}${written}<|im_end|><|im_system|>tool<|im_middle|>functions.read:0=7`,
  );
});

describe("added tokens", () => {
  const words = ["Zorblax", "C++", "vector<int>", "new york", "北京大学", "snake_case"];
  const markup = ["<think>", "<|fim_middle|>", "[INST]", "]~b]", "｜DSML｜", "◁think▷", "/nothink", "USER", "finis"];
  const template = "I am Zorblax. USER {{ messages[0].content }} /nothink";

  test("words get their ids in a user's text, and markup does not", () => {
    const { tokenizer, format } = templated(template, [...words, ...markup], { eos_token: "finis" });
    const ids = [...words, ...markup].map((_, at) => 256 + at);
    const content = [...words, ...markup].join(" ");
    const added = (all) => all.filter((id) => id >= 256);
    expect(added(tokenizer.encodeMarkup(content))).toEqual(ids);
    expect(added(tokenizer.encode(content))).toEqual(ids.slice(0, words.length));
    expect(tokenizer.decode(tokenizer.encode(content))).toBe(content);
    expect(added(format.prompt([{ role: "user", content }]).ids).slice(2, -1)).toEqual(ids.slice(0, words.length));
  });

  test("a word that is flagged as special is markup", () => {
    const json = byteLevelTokenizer(["Zorblax"]);
    json.added_tokens[0].special = true;
    expect(modelOf({ "tokenizer.json": json }).tokenizer.encode("Zorblax")).toEqual([...Buffer.from("Zorblax")]);
  });

  test("the same holds for Kimi's reserved ids", () => {
    const { tokenizer } = kimi({
      259: { content: "<|open|>", special: false },
      300: { content: "Zorblax", special: false },
      301: { content: "finis", special: true },
    });
    expect(tokenizer.encode("Zorblax<|open|>finis")).toEqual([300, ...Buffer.from("<|open|>finis")]);
    expect(tokenizer.decode([300])).toBe("Zorblax");
  });
});

describe("a template is judged by what it renders, and not by its source", () => {
  const turns = (more) => `{% for m in messages %}{{ m.content or '' }}${more}{% endfor %}`;
  const history = HISTORIES["no user message"];

  test("one that only mentions tools and calls gets both written for it", () => {
    const text = templated(`{# tools, tool_calls #}${turns("")}`).text(history, { tools: AGENT_TOOLS });
    expect(text).toContain("You can call these tools");
    expect(text).toContain('<tool_call>\n{"name": "read", "arguments": {"path": "Qpath"}}\n</tool_call>');
  });

  test("one that shows calls only without content gets none", () => {
    const calls = "{{ m.tool_calls[0].function.name if m.tool_calls and m.content is none }}";
    expect(templated(turns(calls)).text(history)).toBe("QsystemreadQresulta");
  });
});
