// The request of OpenAI's /v1/chat/completions.

import { z } from "zod";
import { pythonJson } from "../../chat/python-json.ts";
import type { ChatOptions, Tool } from "../../index.ts";
import { customTool } from "./client-tools.ts";
import {
  completionFields,
  completionOptions,
  effort,
  fileFields,
  filePart,
  isThinkingOn,
  jsonObject,
  logprobCount,
  maybe,
  responseFormatOf,
  textPart,
  thinkOf,
  toolList,
  toolName,
  verbatim,
} from "./fields.ts";
import type { GenerationRequest, WireMessage, WirePart } from "./protocol.ts";

const url = z.union([z.string(), z.object({ url: z.string() }).transform((image) => image.url)]);
const part = z.discriminatedUnion("type", [
  z.object({ type: z.literal("text"), text: z.string() }),
  z.object({ type: z.literal("refusal"), refusal: z.string() }).transform(({ refusal }) => textPart(refusal)),
  z
    .object({ type: z.literal("image_url"), image_url: url })
    .transform(({ image_url }): WirePart => ({ type: "image", url: image_url })),
  z
    .object({ type: z.literal("image"), image: url })
    .transform(({ image }): WirePart => ({ type: "image", url: image })),
  z.object({ type: z.literal("file"), file: fileFields }).transform(({ file }) => filePart(file)),
]);

const definition = z.object({ name: toolName, parameters: maybe(jsonObject), strict: maybe(z.boolean()) });
const tools = toolList(
  verbatim(
    z.discriminatedUnion("type", [
      z.object({ type: z.literal("function"), function: definition }),
      z.object({
        type: z.literal("custom"),
        custom: z.object({ name: toolName, description: maybe(z.string()), format: z.unknown().optional() }),
      }),
    ]),
  ),
);
const asTools = (given: z.output<typeof tools>): Tool[] | undefined =>
  given?.map((tool) =>
    tool.type === "custom" ? customTool(tool.custom.name, tool.custom.description, tool.custom.format) : (tool as Tool),
  );

const called = z.object({ name: z.string(), arguments: maybe(z.union([z.string(), jsonObject])) });
const id = maybe(z.coerce.string());
const call = z.union([
  z.object({ id, function: called }),
  z
    .object({ id, custom: z.object({ name: z.string(), input: z.string() }) })
    .transform(({ id, custom: { name, input } }) => ({ id, function: { name, arguments: { input } } })),
]);
const named = z.object({ name: z.string() });
const toolNamed = z.union([
  z.object({ function: named }).transform((tool) => tool.function),
  z.object({ custom: named }).transform((tool) => tool.custom),
]);

const message = z
  .object({
    role: z.enum(["system", "developer", "user", "assistant", "tool", "function"]),
    content: maybe(z.union([z.string(), z.array(part).transform((parts) => parts.flat())])),
    refusal: maybe(z.string()),
    name: maybe(z.string()),
    tool: maybe(z.string()),
    reasoning_content: maybe(z.string()),
    reasoning: maybe(z.string()),
    tool_calls: maybe(z.array(call)),
    function_call: maybe(called),
    tool_call_id: maybe(z.coerce.string()),
    tools,
  })
  .transform(
    (given): WireMessage => ({
      role: given.role === "developer" ? "system" : given.role === "function" ? "tool" : given.role,
      content: given.content ?? given.refusal ?? "",
      name: given.tool ?? given.name,
      reasoning: given.reasoning_content || given.reasoning,
      toolCalls: (given.tool_calls ?? (given.function_call && [{ id: undefined, function: given.function_call }]))?.map(
        ({ id = "", function: { name, arguments: values = "" } }) => ({
          id,
          name,
          arguments: typeof values === "string" ? values : pythonJson(values),
        }),
      ),
      toolCallId: given.role === "function" ? "" : given.tool_call_id,
      tools: asTools(given.tools),
    }),
  );

export const chatSchema = completionFields.extend({
  messages: z.array(message).min(1),
  modalities: maybe(z.array(z.literal("text", "this server writes only text"))),
  logprobs: maybe(z.boolean()),
  top_logprobs: logprobCount,
  tools,
  tool_choice: maybe(
    z.union([
      z.enum(["auto", "none", "required"]),
      toolNamed,
      z
        .object({ allowed_tools: z.object({ mode: z.enum(["auto", "required"]), tools: z.array(toolNamed) }) })
        .transform((choice) => choice.allowed_tools),
    ]),
  ),
  functions: toolList(verbatim(definition)),
  function_call: maybe(z.union([z.enum(["auto", "none"]), named])),
  continue_final_message: maybe(z.boolean()),
  chat_template_kwargs: maybe(jsonObject),
  parallel_tool_calls: maybe(z.boolean()),
  response_format: maybe(
    z.preprocess(
      (format) => (typeof format === "string" ? { type: format } : format),
      z.discriminatedUnion("type", [
        z.object({ type: z.enum(["text", "json_object"]), schema: maybe(jsonObject) }),
        z
          .object({ type: z.literal("json_schema"), json_schema: jsonObject })
          .transform(({ type, json_schema: given }) => ({ type, schema: given.schema ?? given.json_schema ?? given })),
      ]),
    ),
  ),
  reasoning_effort: effort,
  thinking_effort: effort,
  reasoning: maybe(z.object({ effort })),
  thinking: maybe(z.union([z.boolean(), z.object({ type: z.string() }).transform(isThinkingOn)])),
  think_tokens: maybe(z.int().min(0)),
});

export type ChatBody = z.output<typeof chatSchema>;

/** Whether the client uses the legacy `functions`, and so expects a single `function_call` in the reply. */
export const isLegacy = ({ functions, tools }: ChatBody): boolean => Boolean(functions?.length) && !tools?.length;

export function generationRequestOf(body: ChatBody): GenerationRequest {
  const { tool_choice: choice = body.function_call, chat_template_kwargs: variables } = body;
  const allowed = typeof choice === "object" && "mode" in choice ? choice : undefined;
  const functions = body.functions?.map((each) => ({ type: "function", function: each }) as Tool) ?? [];
  const effort = body.reasoning_effort ?? body.thinking_effort ?? body.reasoning?.effort;
  const thinks = [body.thinking, variables?.enable_thinking, variables?.thinking].find(
    (each) => typeof each === "boolean",
  );
  const options: ChatOptions = {
    ...completionOptions(body),
    logprobs: body.logprobs ? (body.top_logprobs ?? 0) : undefined,
    tools: functions.length > 0 ? [...(asTools(body.tools) ?? []), ...functions] : asTools(body.tools),
    toolChoice: allowed?.mode ?? (choice as ChatOptions["toolChoice"]),
    allowedTools: allowed?.tools.map(({ name }) => name),
    parallelCalls: isLegacy(body) ? false : body.parallel_tool_calls,
    responseFormat: responseFormatOf(body.response_format),
    think: thinkOf(thinks, thinks === false && body.thinking !== false ? undefined : effort),
    thinkTokens: body.think_tokens,
    continues: body.continue_final_message,
    templateVariables: variables,
  };
  return { inputs: [{ messages: body.messages }], choices: body.n, options };
}
