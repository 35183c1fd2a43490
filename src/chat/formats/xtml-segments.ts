// K3's prompts, in XTML. Only its four structural tokens and images are markup, so nothing needs to be escaped.

import { bareText } from "../calls/tagged.ts";
import { nearestEffort, type RenderOptions } from "../format.ts";
import { isObject, keysOf, tryParse } from "../json.ts";
import type { Message, ToolCall } from "../messages.ts";
import { partsOf, preambleLength } from "../messages.ts";
import { COMPACT_SORTED, pythonJson } from "../python-json.ts";
import { BREAKPOINT, type PromptSegment } from "../segments.ts";

export const OPEN = "<|open|>";
export const CLOSE = "<|close|>";
export const SEP = "<|sep|>";
export const END = "<|end_of_msg|>";

// K3 was trained on these exact notes.
const fenced = (value: unknown): string => `\`\`\`json\n${pythonJson(value, COMPACT_SORTED)}\n\`\`\``;
const TOOLS = "# Tools\nHere are the available tools, described in JSONSchema.\n\n";
const MORE_TOOLS =
  "## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\nYou have access to all existing and extended tools.\nHere are the specs for the extended tools.\n\n";
const EFFORT =
  "`thinking_effort` guides on how much to think in your thinking channel (not including the response channel), supported values include `low`, `medium`, `high`, and `max`.\nNow the system is invoked with ";
const REQUIRED = "The system is invoked with `tool_choice=required`.\nYou MUST call tools in the next message.";
const NONE = "The system is invoked with `tool_choice=none`.\nYou MUST NOT call any tools in the next message.";
const RAW_JSON =
  "Your response must be raw JSON data without markdown code blocks (```json) or any additional formatting.";

/** For a result whose call is no longer in the history. */
const UNKNOWN_TOOL = "unknown";

type Attributes = Record<string, string | undefined>;

export function open(tag: string, attributes: Attributes = {}): PromptSegment[] {
  const pairs = Object.entries(attributes).flatMap(([key, value]) =>
    value === undefined ? [] : [` ${key}`, '="', value.replaceAll("&", "&amp;").replaceAll('"', "&quot;"), '"'],
  );
  return [{ markup: OPEN }, ...[tag, ...pairs].map((text) => ({ text })), { markup: SEP }];
}

export const close = (tag: string): PromptSegment[] => [{ markup: CLOSE }, { text: tag }, { markup: SEP }];
const element = (tag: string, attributes: Attributes, body: PromptSegment[]): PromptSegment[] => [
  ...open(tag, attributes),
  ...body,
  ...close(tag),
];
const message = (attributes: Attributes, body: PromptSegment[]): PromptSegment[] => [
  ...element("message", attributes, body),
  { markup: END },
];
const note = (type: string, text: string): PromptSegment[] => message({ role: "system", type }, [{ text }]);
const content = (from: Message): PromptSegment[] =>
  partsOf(from).map((part) => (part.type === "text" ? { text: part.text } : { image: part.image }));

const typeOf = (value: unknown): string => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);

function argumentElements({ arguments: text }: ToolCall): PromptSegment[] {
  if (text.trim() === "") return [];
  const values = tryParse(text);
  if (!isObject(values)) return element("json", { type: "object" }, [{ text }]);
  return keysOf(values).flatMap((key) =>
    element("argument", { key, type: typeOf(values[key]) }, [{ text: bareText(values, key) }]),
  );
}

/** Returns the closing tags for the elements that a reply's generated tokens leave open. */
export type Closer = (generated: NonNullable<Message["generated"]>) => PromptSegment[];

const replyHeader = (name?: string): PromptSegment[] => open("message", { role: "assistant", name: name || undefined });

/** A reply as far as the end of its text, with the `response` element still open. */
function replyStart(reply: Message, thinking: boolean): PromptSegment[] {
  const thought = element("think", {}, reply.reasoning?.trim() ? [{ text: reply.reasoning }] : []);
  return [...replyHeader(reply.name), ...(thinking ? thought : []), ...open("response"), ...content(reply)];
}

function assistant(reply: Message, thinking: boolean, closer: Closer): PromptSegment[] {
  const { name, toolCalls = [], generated } = reply;
  if (generated?.thinking === thinking) {
    const start = [...replyHeader(name), ...open(thinking ? "think" : "response")];
    return [...start, { ids: generated.ids }, ...closer(generated), { markup: END }];
  }
  const calls = toolCalls.flatMap((call, index) =>
    element("call", { tool: call.name, index: `${index + 1}` }, argumentElements(call)),
  );
  const tools = calls.length > 0 ? element("tools", {}, calls) : [];
  return [...replyStart(reply, thinking), ...close("response"), ...tools, ...close("message"), { markup: END }];
}

/** A run of results goes in the order of the calls, if each names one. `earlier` counts the results before the run. */
function results(run: Message[], calls: ToolCall[], earlier: number): PromptSegment[] {
  const places = new Map(calls.map(({ id }, place) => [id as string | undefined, place] as const).reverse());
  const matched = run.map((result) => ({ result, place: places.get(result.toolCallId) ?? -1 }));
  const allMatch = matched.every(({ place }) => place >= 0);
  if (allMatch) matched.sort((a, b) => a.place - b.place);
  return matched.flatMap(({ result, place }, at) => {
    const tool = allMatch ? calls[place].name : result.name || calls[earlier + at]?.name || UNKNOWN_TOOL;
    return message({ role: "tool", tool, index: `${earlier + at + 1}` }, content(result));
  });
}

function* conversation(messages: readonly Message[], thinking: boolean, closer: Closer): Generator<PromptSegment> {
  const preamble = preambleLength(messages);
  let [calls, answered]: [ToolCall[], number] = [[], 0];
  for (let at = 0; at < messages.length; at++) {
    const { role, name, tools, toolCalls = [] } = messages[at];
    if (at === preamble || at === messages.length - 1) yield BREAKPOINT;
    if (role === "assistant") {
      [calls, answered] = [toolCalls, 0];
      yield* assistant(messages[at], thinking, closer);
    } else if (role === "tool") {
      const run = [messages[at]];
      while (messages[at + 1]?.role === "tool") run.push(messages[++at]);
      yield* results(run, calls, answered);
      answered += run.length;
    } else if (role === "system" && tools?.length) yield* note("tool-declare", MORE_TOOLS + fenced(tools));
    else yield* message({ role, name: name || undefined }, content(messages[at]));
  }
}

/** System messages for this turn's tool choice and response format. They come after the conversation. */
function* trailingNotes({ toolChoice, responseFormat }: RenderOptions): Generator<PromptSegment> {
  if (typeof toolChoice === "object")
    yield* message({ role: "system" }, [{ text: `Call the tool \`${toolChoice.name}\`.` }]);
  if (toolChoice && toolChoice !== "auto") yield* note("tool-choice", toolChoice === "none" ? NONE : REQUIRED);
  if (!responseFormat) return;
  const schema =
    "schema" in responseFormat
      ? `\nThe JSON data must match the following schema:\n${fenced(responseFormat.schema)}`
      : "";
  yield* note(
    "response-format",
    `The system is invoked with \`response_format=${responseFormat.type}\`.\n${RAW_JSON}${schema}`,
  );
}

export function* xtmlSegments(
  messages: readonly Message[],
  options: RenderOptions,
  closer: Closer,
): Generator<PromptSegment> {
  const { tools, think = "on" } = options;
  if (tools?.length) yield* note("tool-declare", TOOLS + fenced(tools));
  const effort = nearestEffort(think, (level) => ["low", "high", "max"].includes(level));
  if (effort) yield* note("thinking-effort", `${EFFORT}\`thinking_effort=${effort}\`.`);
  const begun = options.continues ? messages.at(-1) : undefined;
  yield* conversation(begun ? messages.slice(0, -1) : messages, think !== "off", closer);
  const notes = [...trailingNotes(options)];
  if (notes.length > 0) yield* [BREAKPOINT, ...notes];
  if (begun) yield* replyStart(begun, think !== "off");
  else if (options.open !== false) yield* [...replyHeader(), ...open(think === "off" ? "response" : "think")];
}
