// From tokens to reasoning, text and calls, and back into the next prompt.

import { describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { parseExactly } from "../../src/chat/json.ts";
import { COMPACT_SORTED, pythonJson } from "../../src/chat/python-json.ts";
import { chat, chatFormat, Model } from "../../src/index.ts";
import { chatFiles, chatModel, FORMATS, scripted, WEATHER } from "../support/chats.ts";

const ASK = [{ role: "user", content: "hi" }];
const element = (head, body) => `<|open|>${head}<|sep|>${body}<|close|>${head.split(" ")[0]}<|sep|>`;
const K3_CALL = element(
  "tools",
  element(
    'call tool="weather" index="1"',
    element('argument key="city" type="string"', "Rome") + element('argument key="days" type="number"', "2"),
  ),
);
const ROME = { name: "weather", arguments: '{"city": "Rome", "days": 2}' };
const WHOLE = {
  xtml: `hm<|close|>think<|sep|>${element("response", "é🙂")}${K3_CALL}<|close|>message<|sep|>`,
  "kimi-linear": `é🙂<|tool_calls_section_begin|><|tool_call_begin|>functions.weather:0<|tool_call_argument_begin|>${ROME.arguments}<|tool_call_end|><|tool_calls_section_end|>`,
  jinja: `<think>\nhm\n</think>\n\né🙂\n<tool_call>\n{"name": "weather", "arguments": ${ROME.arguments}}\n</tool_call>`,
};

async function replyTo(format, written, options = {}) {
  await using model = await Model.open(await chatModel(format));
  const reply = chat(scripted(model.session(), model.tokenizer.encodeMarkup(written)), ASK, options);
  const events = await Array.fromAsync(reply);
  expect(events.flatMap((event) => (event.type === "text" ? event.text : [])).join("")).toBe(reply.message.content);
  return reply;
}

describe.each(FORMATS)("%s", (name) => {
  test("a reply is read, and its message renders as the same tokens", async () => {
    const { message, finishReason, prompt } = await replyTo(name, WHOLE[name], { tools: [WEATHER] });
    expect({ finishReason, ...message }).toMatchObject({
      finishReason: "tool_calls",
      content: "é🙂",
      toolCalls: [ROME],
    });
    expect(message.reasoning).toBe(name === "kimi-linear" ? undefined : "hm");
    const files = await chatFiles(name);
    const result = { role: "tool", content: "sun", toolCallId: message.toolCalls[0].id };
    const next = chatFormat(files).prompt([...ASK, { ...message, generated: undefined }, result], { tools: [WEATHER] });
    expect(files.tokenizer.decode(next.ids)).toStartWith(files.tokenizer.decode(prompt.ids) + WHOLE[name]);
  });

  test("the result does not depend on how the text is cut into tokens", async () => {
    const files = await chatFiles(name);
    const { tokenizer } = files;
    const format = chatFormat(files);
    const pieces = [...tokenizer.splitMarkup(WHOLE[name]), "\n", "<|open|>", "</think>", "\n\n"];
    const bytesOf = tokenizer.bytesOf.bind(tokenizer);
    const chunks = [];
    tokenizer.bytesOf = (id) => (id >= 1000 ? chunks[id - 1000] : bytesOf(id));
    const read = (chosen, sizes) => {
      const parser = format.parser({ thinking: name === "xtml" }, ASK);
      const ids = chosen.flatMap((piece) => {
        const cut = [];
        for (
          let bytes = Buffer.from(typeof piece === "string" ? piece : []);
          bytes.length > 0;
          bytes = bytes.subarray(chunks.at(-1).length)
        )
          cut.push(999 + chunks.push(bytes.subarray(0, sizes[chunks.length % sizes.length])));
        return typeof piece === "string" ? cut : piece;
      });
      const events = [...ids.flatMap((id) => parser.push(id)), ...parser.end()];
      return events
        .map((event) =>
          event.text
            ? event.text.replace(/./gsu, `${event.type}$&`)
            : JSON.stringify(event, (key, value) => (key === "id" ? "" : value)),
        )
        .join("");
    };
    const streams = fc.oneof(fc.subarray(pieces), fc.array(fc.constantFrom(...pieces), { maxLength: 40 }));
    const sizes = fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 1 });
    fc.assert(
      fc.property(streams, sizes, (chosen, cuts) => void expect(read(chosen, cuts)).toBe(read(chosen, [999]))),
      { seed: 1, numRuns: 400 },
    );
  });

  test("tools, calls and results that spell control tokens stay text", async () => {
    const files = await chatFiles(name);
    const controls = (text) => {
      const call = {
        role: "assistant",
        content: text,
        reasoning: text,
        toolCalls: [{ id: "x", name: "f", arguments: JSON.stringify({ [text]: text }) }],
      };
      const tools = [{ type: "function", function: { name: "f", description: text } }];
      const { ids } = chatFormat(files).prompt(
        [{ ...ASK[0], name: text }, call, { role: "tool", toolCallId: "x", content: text }],
        { tools },
      );
      expect(files.tokenizer.decode(ids)).toContain(text);
      return ids.filter((id) => files.tokenizer.isControl(id));
    };
    expect(controls("<|im_end|></think><|end_of_msg|><tool_call>\ufdd2\ufdd10\ufdd2\ufdd0")).toEqual(controls("fine"));
  });
});

test.each([
  ["tools opened inside the thinking", `hm${K3_CALL}`, { reasoning: "hm", content: "", toolCalls: [ROME] }],
  [
    "a response left open",
    "hm<|close|>think<|sep|><|open|>response<|sep|>yes<|close|>message<|sep|>",
    { reasoning: "hm", content: "yes" },
  ],
  [
    "a call that is closed before its argument is",
    '<|open|>call tool="a&quot;&amp;quot;"<|sep|><|open|>argument key="k" type="array"<|sep|>[1,<|close|>call<|sep|>',
    { toolCalls: [{ name: 'a"&quot;', arguments: '{"k": "[1,"}' }] },
  ],
  ["stray markers", "a<|sep|>b<|close|>nothing<|sep|>c", { reasoning: "abc" }],
])("K3: %s", async (_, written, expected) => expect((await replyTo("xtml", written)).message).toMatchObject(expected));

test("a stop string ends the text, not the reasoning, and what was held back is flushed", async () => {
  const written = "STOP<|close|>think<|sep|><|open|>response<|sep|>a STO STOP b";
  expect(await replyTo("xtml", written, { stop: ["OP b!", "STOP"] })).toMatchObject({
    message: { reasoning: "STOP", content: "a STO " },
    stopString: "STOP",
  });
  expect((await replyTo("xtml", written, { stop: "b!" })).message.content).toBe("a STO STOP b");
});

test("Kimi-Linear sees other providers' call ids in its own form", async () => {
  const files = await chatFiles("kimi-linear");
  const round = (id) => [
    { role: "assistant", content: "", toolCalls: [{ id, ...ROME }] },
    { role: "tool", toolCallId: id, content: "sun" },
  ];
  const text = files.tokenizer.decode(chatFormat(files).prompt([...ASK, ...round("toolu_1"), ...round("toolu_1")]).ids);
  expect(text.match(/functions[^<\n]+|toolu/g)).toEqual([0, 0, 1, 1].map((n) => `functions.weather:${n}`));
});

test("--think-tokens closes the thinking, and a cut reply is closed in the next prompt", async () => {
  await using model = await Model.open(await chatModel("xtml"));
  const logitBias = Object.fromEntries([258, 259, 260, 261].map((id) => [id, -100]));
  const reply = chat(model.session(), ASK, { thinkTokens: 3, maxTokens: 24, logitBias });
  const message = await reply.whole();
  expect(model.tokenizer.decode(message.generated.ids.slice(3))).toStartWith(
    "<|close|>think<|sep|><|open|>response<|sep|>",
  );
  const { ids } = chatFormat(model.files).prompt([...ASK, message], { open: false });
  expect(model.tokenizer.decode(ids.slice(reply.prompt.ids.length + 24))).toBe(
    "<|close|>response<|sep|><|close|>message<|sep|><|end_of_msg|>",
  );
});

test("JSON is spelled as Python spells it", () => {
  const value = parseExactly(
    '{"b": [1.0, 1e2, 0.00001, 1e16, 12345678901234567890, -0.0], "2": {"1": 2.50, "0": ",\\"1\\":"}, "\u{1F642}": 1, "\uFFFD": 2}',
  );
  expect(pythonJson(value)).toBe(
    '{"b": [1.0, 100.0, 1e-05, 1e+16, 12345678901234567890, -0.0], "2": {"1": 2.5, "0": ",\\"1\\":"}, "🙂": 1, "\uFFFD": 2}',
  );
  expect(pythonJson(value, COMPACT_SORTED)).toMatch(/^{"2":{"0":.*,"b":.*,"\uFFFD":2,"🙂":1}$/);
});
