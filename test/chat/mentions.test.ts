// In every call syntax: only a whole call that the model makes is a call. One that it quotes, or that is cut, is not.

import { describe, expect, test } from "bun:test";
import { DSML, findCallSyntax } from "../../src/chat/calls/syntax.ts";
import { CHANNEL_MARKERS, ChannelParser } from "../../src/chat/parsers/channel-parser.ts";
import { MarkerParser } from "../../src/chat/parsers/marker-parser.ts";
import { XtmlParser } from "../../src/chat/parsers/xtml-parser.ts";

const TOOLS = [
  { type: "function", function: { name: "write", parameters: { properties: { text: { type: "string" } } } } },
];
const HERMES = ["<tool_call>", "</tool_call>"];
const KIMI = ["calls_section_begin", "call_begin", "call_argument_begin", "call_end", "calls_section_end"].map(
  (name) => `<|tool_${name}|>`,
);
const DEEPSEEK = ["calls▁begin", "call▁begin", "sep", "call▁end", "calls▁end"].map((name) => `<｜tool▁${name}｜>`);
const json = (text) => `{"text": ${JSON.stringify(text)}}`;
const object = (text) => `{"name": "write", "arguments": ${json(text)}}`;
const elements = (text) => `<function=write>\n<parameter=text>\n${text}\n</parameter>\n</function>`;
const section = ([start, open, separator, close, end], head, body) =>
  start + open + head + separator + body + close + end;
const element = (head, body) => `<|open|>${head}<|sep|>${body}<|close|>${head.split(" ")[0]}<|sep|>`;

/** The control tokens, what in a template selects the syntax, and a call that writes a text. */
const SYNTAXES = {
  hermes: [HERMES, "", (text) => `<tool_call>\n${object(text)}\n</tool_call>`],
  elements: [HERMES, "<parameter=", (text) => `<tool_call>\n${elements(text)}\n</tool_call>`],
  kimi: [KIMI, "", (text) => section(KIMI, "functions.write:0", json(text))],
  deepseek: [DEEPSEEK, "", (text) => section(DEEPSEEK, "write", json(text))],
  "fenced deepseek": [
    DEEPSEEK,
    "```json",
    (text) => section(DEEPSEEK, "function", `write\n\`\`\`json\n${json(text)}\n\`\`\``),
  ],
  granite: [["<|tool_call|>"], "", (text) => `<|tool_call|>[${object(text)}]`],
  pairs: [
    [...HERMES, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"],
    "<arg_key>",
    (text) => `<tool_call>write<arg_key>text</arg_key><arg_value>${text}</arg_value></tool_call>`,
  ],
  invoke: [
    ["<minimax:tool_call>", "</minimax:tool_call>"],
    "",
    (text) =>
      `<minimax:tool_call>\n<invoke name="write">\n<parameter name="text">${text}</parameter>\n</invoke>\n</minimax:tool_call>`,
  ],
  dsml: [
    [DSML],
    `${DSML}tool_calls>`,
    (text) =>
      `<${DSML}tool_calls>\n<${DSML}invoke name="write">\n<${DSML}parameter name="text" string="true">${text}</${DSML}parameter>\n</${DSML}invoke>\n</${DSML}tool_calls>`,
  ],
  xtml: [
    ["<|open|>", "<|close|>", "<|sep|>"],
    "",
    (text) =>
      element("tools", element('call tool="write" index="1"', element('argument key="text" type="string"', text))),
  ],
  harmony: [CHANNEL_MARKERS, "", (text) => `<|channel|>commentary to=functions.write<|message|>${json(text)}`],
};

/** Reads markup whose control tokens are ids, and whose text is bytes. `length` cuts it after that many tokens. */
function read(name, markup, { thinking = false, length = undefined, tools = TOOLS } = {}) {
  const [own, template] = SYNTAXES[name];
  const markers = [...own, "<think>", "</think>"];
  const tokenizer = {
    controlId: (text) => (markers.includes(text) ? 256 + markers.indexOf(text) : undefined),
    bytesOf: (id) => (id < 256 ? Uint8Array.of(id) : Buffer.from(markers[id - 256])),
  };
  const parser =
    name === "xtml"
      ? new XtmlParser(tokenizer, thinking)
      : name === "harmony"
        ? new ChannelParser(tokenizer)
        : new MarkerParser(tokenizer, { syntax: findCallSyntax(tokenizer, template), tools, thinking });
  const ids = markup
    .split(new RegExp(`(${markers.map(RegExp.escape).join("|")})`))
    .flatMap((piece) => tokenizer.controlId(piece) ?? [...Buffer.from(piece)]);
  const events = ids.slice(0, length).flatMap((id) => parser.push(id));
  if (length !== undefined) parser.cut?.();
  events.push(...parser.end());
  const joined = (kind) => events.map(({ type, text }) => (type === kind ? text : "")).join("");
  const calls = events.flatMap(({ call }) => (call ? JSON.parse(call.arguments).text : []));
  expect(events.filter(({ type }) => type === "call_start")).toHaveLength(calls.length);
  return length === undefined ? { reasoning: joined("reasoning"), text: joined("text"), calls } : { calls, ids };
}

const NAMES = Object.keys(SYNTAXES);

test.each(NAMES)("%s: wherever a call is cut, it is whole or absent", (name) => {
  const markup = SYNTAXES[name][2]("a whole file");
  expect(read(name, markup)).toEqual({ reasoning: "", text: "", calls: ["a whole file"] });
  for (const length of read(name, markup, { length: 0 }).ids.keys())
    for (const thinking of [false, true])
      expect([[], ["a whole file"]]).toContainEqual(read(name, markup, { length, thinking }).calls);
  // The model itself ends its turn inside the value.
  expect(read(name, markup.slice(0, markup.indexOf(" file"))).calls).toEqual([]);
});

describe.each(NAMES.filter((name) => name !== "harmony"))("%s", (name) => {
  const call = SYNTAXES[name][2]("x");
  const opening =
    name === "xtml" ? "<|open|>tools<|sep|>" : name === "dsml" ? `<${DSML}tool_calls>` : SYNTAXES[name][0][0];
  const answer = name === "xtml" ? "<|close|>think<|sep|><|open|>response<|sep|>" : "</think>";

  test.each([`No ${opening} is needed.`, `I could write\n${call}\nbut I will not.`, `Not \`${call}\` now.`])(
    "the thinking %j stays thinking",
    (reasoning) => {
      expect(read(name, `${reasoning}${answer}Hi`, { thinking: true })).toEqual({ reasoning, text: "Hi", calls: [] });
    },
  );

  test.each([
    `Start with ${opening} and go on.`,
    `Start with \`${opening}\`.`,
    `Like this:\n\`\`\`\`xml\n${call}\n\`\`\`\`\nThat is all.`,
    `~~~\n${call}\n~~~`,
    `Like this: \`\`\`xml\n\n${call}`,
    `Write \`${call}\``,
    `You would write ${call} to save it.`,
    `> ${call}`,
  ])("the answer %j is text", (text) => expect(read(name, text)).toEqual({ reasoning: "", text, calls: [] }));

  test("a real call is delivered from open thinking, after a quoted one, and after a stray backtick", () => {
    expect(read(name, `hm\n${call}`, { thinking: true })).toMatchObject({ text: "", calls: ["x"] });
    for (const before of [
      `~~~\n${SYNTAXES[name][2]("quoted")}\n~~~\n`,
      "```\ncode\n```",
      "The ` key.",
      `No ${opening} yet.\n`,
    ])
      expect(read(name, before + call).calls).toEqual(["x"]);
    expect(read(name, `${call}\nDone.`)).toMatchObject({ text: expect.stringMatching(/^\n?Done\.$/), calls: ["x"] });
  });
});

test.each([
  "Here: ```python\nfoo()\n\nbar()\n```\n",
  "```markdown\n# Use\n```sh\nls\n```\nOr:\n```sh\ndir\n```\n```\n\n",
  "```python\nfoo()\n```sh\nls\n```\n",
  "```\nls\n``` Now I run it.\n",
  "```js\n// It starts with ```\nfoo();\n```\n",
  "It failed:\n    foo(x)\n    ~~~^^^\n",
  "Title\n~~~~~\n\n",
])("a real call is delivered after the loose Markdown %j", (before) => {
  for (const name of ["hermes", "kimi", "xtml"])
    expect(read(name, before + SYNTAXES[name][2]("x")).calls).toEqual(["x"]);
});

test.each(NAMES)("%s: a value may mention an opening and never close it", (name) => {
  const [[opening], , write] = SYNTAXES[name];
  for (const text of [`if "${opening}" in reply:`, `${opening} or ${opening}`])
    expect(read(name, write(text)).calls).toEqual([text]);
});

test.each(NAMES)("%s: markers inside a value are part of it", (name) => {
  const [[first, second = first], , write] = SYNTAXES[name];
  for (const text of [`a ${first} b ${second} c </think> d`, ...(name === "elements" ? [`a\n${write("b")}\nc`] : [])])
    expect(read(name, write(text)).calls).toEqual([text]);
});

test.each(["hermes", "kimi", "deepseek", "fenced deepseek", "granite", "harmony"])(
  "%s: arguments that are no JSON object make no call, and are not lost",
  (name) => {
    for (const given of ["{text: oops}", '["oops"]', '{"text": "oops",}'])
      expect(read(name, SYNTAXES[name][2]("x").replace(json("x"), given))).toMatchObject({
        text: expect.stringContaining(given),
        calls: [],
      });
  },
);

test.each([
  ["hermes", '<tool_call>{"name": "write", "args": {"text": "x"}}</tool_call>'],
  ["pairs", "<tool_call>name</tool_call>"],
  ["elements", `\`\`\`\n${elements("x")}\n\`\`\``],
  ["hermes", "Thinking goes between <think> and </think>, or in `<think>`."],
])("%s: %j is text", (name, text) => expect(read(name, text)).toEqual({ reasoning: "", text, calls: [] }));

test("thinking may quote its own end, and without tools nothing is a call", () => {
  const [reasoning, text] = ["It ends at `</think>`, I know.", SYNTAXES.hermes[2]("x")];
  expect(read("hermes", `${reasoning}</think>${text}`, { thinking: true, tools: [] })).toEqual({
    reasoning,
    text,
    calls: [],
  });
});

test("a value that the model breaks off does not end at a closing tag in its text", () => {
  expect(read("elements", "<tool_call>\n<function=write>\n<parameter=text>\na </function> b").calls).toEqual([]);
});

test("K3: an element inside a value is part of it", () => {
  const text = `a ${element("b", "c")} d`;
  expect(read("xtml", SYNTAXES.xtml[2](text))).toEqual({ reasoning: "", text: "", calls: [text] });
});

test("Harmony: a header in a code fence or a sentence is text", () => {
  const text = `After <|channel|> comes a name:\n\`\`\`\n<|start|>assistant${SYNTAXES.harmony[2]("x")}\n\`\`\``;
  expect(read("harmony", `<|channel|>final<|message|>${text}`)).toEqual({ reasoning: "", text, calls: [] });
});
