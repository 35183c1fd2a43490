// Anthropic's /v1/messages.

import { parseVerbatim } from "../../chat/json.ts";
import { anthropicError, parseBody } from "../errors.ts";
import { SIGNATURE } from "./anthropic-blocks.ts";
import { generationRequestOf, messagesSchema } from "./anthropic-request.ts";
import { type ChoiceOutcome, newId, type Protocol, type SseFrame } from "./protocol.ts";

const STOP_REASONS = {
  stop: "end_turn",
  tool_calls: "tool_use",
  length: "max_tokens",
  context: "model_context_window_exceeded",
};

const ending = ({ finishReason, stopString }: ChoiceOutcome) => ({
  stop_reason: stopString === undefined ? STOP_REASONS[finishReason] : "stop_sequence",
  stop_sequence: stopString ?? null,
});

const usageOf = ({ promptTokens, reusedTokens, tokens }: Omit<ChoiceOutcome["usage"], "reasoningTokens">) => ({
  input_tokens: promptTokens - reusedTokens,
  cache_read_input_tokens: reusedTokens,
  cache_creation_input_tokens: 0,
  output_tokens: tokens,
});

export const anthropicMessages: Protocol = (given, served) => {
  const body = parseBody(messagesSchema, given);
  const head = { id: newId("msg_"), type: "message", role: "assistant", model: served.id };
  const content: Record<string, unknown>[] = [];
  const frame = (type: string, fields?: object): SseFrame => ({ event: type, data: { type, ...fields } });
  const delta = (fields: object): SseFrame =>
    frame("content_block_delta", { index: content.length - 1, delta: fields });
  /** Thinking that the client has asked not to be shown. */
  let hidden = "";
  const close = (): SseFrame[] => {
    const block = content.at(-1);
    if (!block) return [];
    const stop = frame("content_block_stop", { index: content.length - 1 });
    if (block.type !== "thinking") return [stop];
    block.signature = hidden ? `${SIGNATURE}:${Buffer.from(hidden).toBase64()}` : SIGNATURE;
    hidden = "";
    return [delta({ type: "signature_delta", signature: block.signature }), stop];
  };
  const open = (empty: Record<string, unknown>): SseFrame[] => [
    ...close(),
    frame("content_block_start", { index: content.push({ ...empty }) - 1, content_block: empty }),
  ];

  function write(type: "text" | "thinking", written: string): SseFrame[] {
    const frames =
      content.at(-1)?.type === type
        ? []
        : type === "text"
          ? open({ type, text: "", citations: null })
          : open({ type, thinking: "", signature: "" });
    if (type === "thinking" && body.thinking?.display === "omitted") {
      hidden += written;
      return frames;
    }
    content[content.length - 1][type] += written;
    return [...frames, delta({ type: `${type}_delta`, [type]: written })];
  }

  return {
    request: generationRequestOf(body),
    streams: body.stream === true,
    start: (promptTokens) => [
      frame("message_start", {
        message: {
          ...head,
          content: [],
          stop_reason: null,
          stop_sequence: null,
          usage: usageOf({ promptTokens, reusedTokens: 0, tokens: 0 }),
        },
      }),
    ],
    event(event) {
      if (event.type === "token" || event.type === "echo") return [];
      if (event.type === "call_start")
        return open({ type: "tool_use", id: newId("toolu_"), name: event.name, input: {}, caller: { type: "direct" } });
      if (event.type !== "call") return write(event.type === "text" ? "text" : "thinking", event.text);
      content[content.length - 1].input = parseVerbatim(event.call.arguments);
      return [delta({ type: "input_json_delta", partial_json: event.call.arguments })];
    },
    end: ([outcome]) => [
      ...close(),
      frame("message_delta", { delta: ending(outcome), usage: usageOf(outcome.usage) }),
      frame("message_stop"),
    ],
    whole: ([outcome]) => ({ ...head, content, ...ending(outcome), usage: usageOf(outcome.usage) }),
    keepAlive: () => frame("ping"),
    failure: (error) => [{ event: "error", data: anthropicError(error) }],
  };
};
