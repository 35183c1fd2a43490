// Histories as agents leave them after compacting, editing or being interrupted. Each text is a word that no template has.

const system = { role: "system", content: "Qsystem" };
const user = (content) => ({ role: "user", content });
const reply = (content) => ({ role: "assistant", content });
const result = (id) => ({ role: "tool", toolCallId: id, content: `Qresult${id}` });
const calling = (ids, text = '{"path": "Qpath"}') => ({
  role: "assistant",
  content: "",
  toolCalls: ids.map((id) => ({ id, name: "read", arguments: text })),
});
const withArguments = (text) => [user("Qask"), calling(["a"], text), result("a")];

export const HISTORIES = {
  "a whole turn": [system, user("Qask"), calling(["a"]), result("a"), reply("Qreply"), user("Qmore")],
  "only a system message": [system],
  "no user message": [system, calling(["a"]), result("a")],
  "a summary and no user message": [system, reply("Qsummary"), calling(["a"]), result("a")],
  "a reply first": [reply("Qsummary"), user("Qask")],
  "a result first": [result("a"), reply("Qreply"), user("Qask")],
  "only a result": [system, result("a")],
  "a result whose call is gone": [user("Qask"), reply("Qsummary"), result("a")],
  "a result after the user's message": [user("Qask"), calling(["a"]), user("Qwait"), result("a")],
  "a result among those of other calls": [user("Qask"), calling(["a"]), result("b"), result("a")],
  "a call without its result": [user("Qask"), calling(["a"]), user("Qstop")],
  "a user's message after a result": [user("Qask"), calling(["a"]), result("a"), user("Qmore")],
  "parallel calls": [user("Qask"), calling(["a", "b"]), result("b"), result("a")],
  "two user messages": [system, user("Qask"), user("Qmore")],
  "two replies": [user("Qask"), reply("Qreply"), reply("Qagain"), user("Qmore")],
  "an empty reply": [user("Qask"), reply(""), user("Qmore")],
  "an empty user message": [user("Qask"), reply("Qreply"), user("")],
  "a later system message": [user("Qask"), reply("Qreply"), system, user("Qmore")],
  "arguments in a list": withArguments('["Qpath"]'),
  "arguments that are a string": withArguments('"Qpath"'),
  "arguments that are null": withArguments("null"),
  "arguments that were cut": withArguments('{"path": "Qpath'),
  "no arguments": withArguments(""),
};

const PROPERTIES = {
  path: { type: "string" },
  anything: {},
  mode: { enum: [1, 2], default: 1 },
  lines: { type: "array" },
  limit: { anyOf: [{ type: "integer" }, { type: "null" }], default: null, description: "Lines" },
  options: { type: "object", additionalProperties: true },
};

export const AGENT_TOOLS = [
  { type: "function", function: { name: "read", parameters: { type: "object", properties: PROPERTIES } } },
  { type: "function", function: { name: "stop" } },
];

export const wordsIn = (messages) => JSON.stringify(messages).match(/Q[a-z]+/g);

/** A tokenizer.json with a token for each byte, and then these. */
export function byteLevelTokenizer(added) {
  let moved = 256;
  const vocab = Array.from({ length: 256 }, (_, byte) => [
    String.fromCharCode((byte > 32 && byte < 127) || (byte > 160 && byte !== 173) ? byte : moved++),
    byte,
  ]);
  const stage = { type: "ByteLevel", add_prefix_space: false };
  return {
    added_tokens: added.map((content, at) => ({ id: 256 + at, content, special: false })),
    pre_tokenizer: stage,
    decoder: stage,
    model: { type: "BPE", vocab: Object.fromEntries(vocab), merges: [] },
  };
}

const refuse = (condition) => `{{ raise_exception('refused') if ${condition} }}`;
const turns = (check, content = "m.content") =>
  `{% for t in tools or [] %}{{ t.function.description + t.function.parameters.properties|tojson }}{% endfor %}` +
  `{% for m in messages %}${check}{{ m.role }}:{{ ${content} }}` +
  "{% for c in m.tool_calls or [] %}{% for k, v in c.function.arguments|items %}{{ k }}={{ v }}{% endfor %}{% endfor %};{% endfor %}";
const BEFORE = "(loop.previtem or {})";

/** Each has rules of order that published templates have. */
export const STRICT_TEMPLATES = {
  "a template that needs a user's message": refuse("'user' not in messages|map(attribute='role')") + turns(""),
  "a template whose roles alternate": turns(refuse("m.role != loop.cycle('user', 'assistant')")),
  "a template that needs a call before its result": turns(
    refuse(`m.role == 'tool' and not ${BEFORE}.tool_calls or m.tool_calls|length > 1`),
  ),
  "a template that drops a result without its call": turns(
    "",
    `m.content if m.role != 'tool' or ${BEFORE}.tool_calls or ${BEFORE}.role == 'tool'`,
  ),
  "a template that needs whole turns": turns(
    refuse(
      `not (m.content or m.tool_calls) or m.role == 'user' and (${BEFORE}.role == 'tool' or ${BEFORE}.tool_calls)`,
    ),
  ),
};

/** In the manner of Moonshot's. */
export const KIMI_TEMPLATE =
  "{% if tools %}<|im_system|>tools<|im_middle|>{{ tools|tojson(separators=(',', ':')) }}<|im_end|>{% endif %}" +
  "{% for m in messages %}<|im_{{ m.role if m.role != 'tool' else 'system' }}|>{{ m.role }}<|im_middle|>" +
  "{{ m.tool_call_id ~ '=' if m.tool_call_id }}{{ m.content }}{% if m.tool_calls %}<|tool_calls_section_begin|>" +
  "{% for c in m.tool_calls %}<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>" +
  "{{ c.function.arguments if c.function.arguments is string else c.function.arguments|tojson }}<|tool_call_end|>{% endfor %}" +
  "<|tool_calls_section_end|>{% endif %}<|im_end|>{% endfor %}" +
  "{% if add_generation_prompt %}<|im_assistant|>assistant<|im_middle|>{% endif %}";
