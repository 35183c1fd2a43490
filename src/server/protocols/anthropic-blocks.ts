// The messages of Anthropic's /v1/messages, and their blocks.

import { z } from "zod";
import { pythonJson } from "../../chat/python-json.ts";
import { effort, jsonObject, maybe, textPart, toolName } from "./fields.ts";
import type { WireMessage, WirePart } from "./protocol.ts";

/** The signature of a thinking block, which clients send back unchecked. Hidden thinking follows it, after a colon. */
export const SIGNATURE = "waste";

export const text = z.object({ type: z.literal("text"), text: z.string() });
const lines = (...parts: (string | undefined)[]): WirePart[] =>
  parts.some(Boolean) ? [textPart(parts.filter(Boolean).join("\n"))] : [];

/** The sources of an image or a document, as URLs. A file that was uploaded to Anthropic has none. */
const ADDRESSES = [
  z.object({ type: z.literal("base64"), data: z.string() }).transform(({ data }) => `data:;base64,${data}`),
  z.object({ type: z.literal("url"), url: z.string() }).transform(({ url }) => url),
  z.object({ type: z.literal("file") }).transform(() => ""),
] as const;
const image = z
  .object({ type: z.literal("image"), source: z.discriminatedUnion("type", ADDRESSES) })
  .transform(({ source: url }): WirePart => ({ type: "image", url }));
const inner = z.union([z.string().transform((given) => [textPart(given)]), z.array(z.union([text, image]))]);

/** The blocks that become a part of a message, or a list of parts. */
const PARTS = [
  text,
  image,
  z
    .object({
      type: z.literal("document"),
      title: maybe(z.string()),
      context: maybe(z.string()),
      source: z.discriminatedUnion("type", [
        z.object({ type: z.literal("text"), data: z.string() }).transform(({ data }) => [textPart(data)]),
        z.object({ type: z.literal("content"), content: inner }).transform(({ content }) => content),
        ...ADDRESSES,
      ]),
    })
    .transform(({ title, context, source }): WirePart[] =>
      typeof source === "string"
        ? [...lines(title, context), { type: "document", url: source }]
        : headed([title, context], source),
    ),
  z
    .object({ type: z.literal("search_result"), title: z.string(), source: z.string(), content: inner })
    .transform(({ title, source, content }) => headed([`${title} (${source})`], content)),
  z
    .object({ type: z.literal("tool_reference"), tool_name: z.string() })
    .transform(({ tool_name }) => textPart(tool_name)),
  z.looseObject({ type: z.literal("browser_state") }).transform((state) => textPart(pythonJson(state))),
] as const;

/** Puts a heading before parts. Texts are joined here, since chat formats differ in what they put between parts. */
function headed(heading: (string | undefined)[], parts: WirePart[]): WirePart[] {
  const texts = parts.flatMap((part) => (part.type === "text" ? part.text : []));
  return texts.length === parts.length ? lines(...heading, ...texts) : [...lines(...heading), ...parts];
}

export const tool = z.looseObject({
  type: maybe(z.string()),
  name: maybe(toolName),
  description: maybe(z.string()),
  input_schema: maybe(jsonObject),
  input_examples: maybe(z.array(jsonObject)),
  allowed_callers: maybe(z.array(z.string())),
  strict: maybe(z.boolean()),
});

const toolChange = z.object({
  type: z.enum(["tool_addition", "tool_removal"]),
  tool: z.object({ type: z.string(), name: maybe(z.string()), definition: maybe(tool) }),
});

/** The block types that are ignored: what Anthropic's servers ran or recorded earlier in the conversation. */
const SERVER_BLOCKS = [
  "server_tool_use",
  "web_search_tool_result",
  "web_fetch_tool_result",
  "advisor_tool_result",
  "code_execution_tool_result",
  "bash_code_execution_tool_result",
  "text_editor_code_execution_tool_result",
  "tool_search_tool_result",
  "mcp_tool_use",
  "mcp_tool_result",
  "mcp_tool_listing",
  "container_upload",
  "fallback",
] as const;

const block = z.discriminatedUnion("type", [
  ...PARTS,
  z.object({
    type: z.enum(["thinking", "redacted_thinking"]),
    thinking: maybe(z.string()),
    signature: maybe(z.string()),
  }),
  z.object({ type: z.enum(SERVER_BLOCKS) }),
  z.object({ type: z.literal("compaction"), content: maybe(z.string()), tool_changes: maybe(z.array(toolChange)) }),
  toolChange,
  z.object({ type: z.literal("tool_use"), id: z.string(), name: z.string(), input: jsonObject }),
  z.object({
    type: z.literal("tool_result"),
    tool_use_id: z.string(),
    is_error: maybe(z.boolean()),
    status: maybe(z.enum(["running", "completed", "failed"])),
    content: maybe(z.union([z.string(), z.array(z.discriminatedUnion("type", PARTS)).transform((all) => all.flat())])),
  }),
]);

export const message = z
  .object({
    role: z.enum(["user", "assistant", "system"]),
    content: z.union([z.string(), z.array(block).transform((all) => all.flat())]).optional(),
    clear_at: maybe(z.enum(["next_user_message", "never"])),
    output_config: maybe(z.object({ effort })),
  })
  .refine(({ role, content }) => role === "system" || content !== undefined, { path: ["content"], error: "required" });

type Given = z.output<typeof message>;
type ContentBlock = Exclude<Given["content"], string | undefined>[number];

const blocksOf = ({ content }: Given): ContentBlock[] => (Array.isArray(content) ? content : []);

export const toolChangesOf = (messages: Given[]): z.output<typeof toolChange>[] =>
  messages
    .flatMap(blocksOf)
    .flatMap((each) => (each.type === "compaction" ? (each.tool_changes ?? []) : "tool" in each ? each : []));

/** A failed or unfinished result gets a label in its text, since chat formats have no field for that. */
function resultOf(result: Extract<ContentBlock, { type: "tool_result" }>): WireMessage {
  const { tool_use_id: toolCallId, is_error: isError, status, content = "" } = result;
  const label = isError || status === "failed" ? "Error:" : status === "running" ? "Still running. So far:" : undefined;
  if (!label) return { role: "tool", toolCallId, content };
  const labelled = typeof content === "string" ? `${label} ${content}` : [textPart(label), ...content];
  return { role: "tool", toolCallId, content: labelled };
}

function reasoningOf(each: ContentBlock): string {
  if (each.type !== "thinking") return "";
  const hidden = each.signature?.startsWith(`${SIGNATURE}:`) ? each.signature.slice(SIGNATURE.length + 1) : "";
  return each.thinking || Buffer.from(hidden, "base64").toString();
}

/** Results are messages of their own, and come before whatever else the user says. */
function split(role: Given["role"], content: string | ContentBlock[]): WireMessage[] {
  if (typeof content === "string") return [{ role, content }];
  const results = content.flatMap((each) => (each.type === "tool_result" ? resultOf(each) : []));
  const parts = content.filter((each): each is WirePart => each.type === "text" || "url" in each);
  const toolCalls = content.flatMap((each) =>
    each.type === "tool_use" ? { id: each.id, name: each.name, arguments: pythonJson(each.input) } : [],
  );
  return (results.length > 0 || role === "system") && parts.length === 0
    ? results
    : [...results, { role, content: parts, reasoning: content.map(reasoningOf).join(""), toolCalls }];
}

export function messagesOf(messages: Given[]): WireMessage[] {
  const lastUser = messages.findLastIndex(({ role }) => role === "user");
  let shown: WireMessage[] = [];
  for (const [at, given] of messages.entries()) {
    if (given.clear_at === "next_user_message" && at < lastUser) continue;
    const blocks = blocksOf(given);
    // A summary stands for everything before it.
    const start = blocks.findLastIndex((each) => each.type === "compaction" && each.content);
    const summary = blocks[start];
    if (summary?.type === "compaction")
      shown = [{ role: "user", content: `A summary of the conversation so far:\n${summary.content}` }];
    if (!summary) shown.push(...split(given.role, given.content ?? []));
    else if (start < blocks.length - 1) shown.push(...split(given.role, blocks.slice(start + 1)));
  }
  return shown;
}
