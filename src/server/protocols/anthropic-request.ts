// The request of Anthropic's /v1/messages.

import { z } from "zod";
import { pythonJson } from "../../chat/python-json.ts";
import type { Tool } from "../../index.ts";
import { invalid } from "../errors.ts";
import { message, messagesOf, text, tool, toolChangesOf } from "./anthropic-blocks.ts";
import { ANTHROPIC_TOOLS } from "./client-tools.ts";
import {
  checkToolCount,
  effort,
  isThinkingOn,
  jsonObject,
  maybe,
  sampling,
  samplingOf,
  stops,
  tokenLimitOrZero,
  toolList,
  unsupported,
} from "./fields.ts";
import type { GenerationRequest } from "./protocol.ts";

const format = maybe(z.object({ type: z.literal("json_schema"), schema: jsonObject }));

export const messagesSchema = sampling.extend({
  messages: z.array(message).min(1),
  system: maybe(z.union([z.string().transform((given) => [{ text: given }]), z.array(text)])),
  max_tokens: tokenLimitOrZero,
  stop_sequences: stops,
  tools: toolList(tool),
  tool_choice: maybe(
    z.object({
      type: z.enum(["auto", "any", "tool", "none"]),
      name: maybe(z.string()),
      disable_parallel_tool_use: maybe(z.boolean()),
    }),
  ),
  thinking: maybe(z.object({ type: z.string(), budget_tokens: maybe(z.int().min(0)), display: maybe(z.string()) })),
  output_config: maybe(z.object({ effort, format })),
  output_format: format,
  thread: unsupported("nothing is stored here, so send the whole conversation as messages"),
  compaction: unsupported("this server does not compact a conversation: ask the model for a summary"),
});

export type MessagesBody = z.output<typeof messagesSchema>;

/** Returns undefined for a tool that Anthropic would run itself, or that only its code execution may call. */
function toolOf(given: z.output<typeof tool>): Tool | undefined {
  const { type = "", name, input_schema: parameters, input_examples: examples = [], strict } = given;
  const kind = type.replace(/_\d+$/, "");
  if (/^(computer|browser)_toolset$/.test(kind))
    throw invalid(`the tools of a ${kind} are not known here: give each with its input_schema`, "tools");
  if (!parameters && (type === "" || type === "custom")) throw invalid("a tool has no input_schema", "tools");
  const shown = examples.map((example) => `An example of its input: ${pythonJson(example)}`);
  const description = [given.description, ...shown].filter(Boolean).join("\n") || given.description;
  const known = parameters
    ? { description, parameters }
    : Object.hasOwn(ANTHROPIC_TOOLS, kind) && ANTHROPIC_TOOLS[kind](given);
  if (!name || !known || given.allowed_callers?.includes("direct") === false) return undefined;
  return { type: "function", function: { name, ...known, strict: strict || undefined } };
}

/** The tools that are offered once the conversation's additions and removals have been applied. */
function toolsOf({ tools = [], messages }: MessagesBody): Tool[] {
  const defined = new Map(tools.map((each) => [each.name, toolOf(each)]));
  const removed = new Set<string | undefined>();
  for (const { type, tool: changed } of toolChangesOf(messages)) {
    if (changed.type.startsWith("mcp_")) continue;
    const { name } = changed.definition ?? changed;
    if (changed.definition) defined.set(name, toolOf(changed.definition));
    if (type === "tool_removal") removed.add(name);
    else removed.delete(name);
  }
  checkToolCount(defined.size);
  return [...defined].flatMap(([name, each]) => (each && !removed.has(name) ? each : []));
}

export function generationRequestOf(body: MessagesBody): GenerationRequest {
  const { tool_choice: choice, thinking, output_config: config } = body;
  const system = body.system
    ?.map(({ text }) => text)
    .filter(Boolean)
    .join("\n\n");
  const messages = messagesOf(body.messages);
  if (messages.length === 0) throw invalid("there are no messages", "messages");
  const level = body.messages.findLast((each) => each.output_config?.effort)?.output_config?.effort ?? config?.effort;
  const last = messages[messages.length - 1];
  const isEmpty = last.role === "assistant" && last.content.length === 0 && !last.reasoning && !last.toolCalls?.length;
  if (isEmpty) messages.pop();
  return {
    inputs: [{ messages: system ? [{ role: "system", content: system }, ...messages] : messages }],
    options: {
      ...samplingOf(body),
      maxTokens: body.max_tokens,
      stop: body.stop_sequences,
      tools: toolsOf(body),
      continues: last.role === "assistant" && !isEmpty,
      toolChoice:
        choice?.type === "tool" ? { name: choice.name ?? "" } : choice?.type === "any" ? "required" : choice?.type,
      parallelCalls: !choice?.disable_parallel_tool_use,
      responseFormat: config?.format ?? body.output_format,
      think: thinking && isThinkingOn(thinking) ? (level ?? "on") : "off",
      thinkTokens: thinking?.budget_tokens,
    },
  };
}
