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
