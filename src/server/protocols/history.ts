// Changes to a request's messages before they are rendered. Agents leave things there that no chat format expects.

import { type Message, partsOf } from "../../chat/messages.ts";
import type { WireMessage } from "./protocol.ts";

export const withSystemPrompt = (messages: WireMessage[], system: string | undefined): WireMessage[] =>
  system === undefined || messages[0]?.role === "system"
    ? messages
    : [{ role: "system", content: system }, ...messages];

/** Claude Code starts its system prompt with this, and routers pass it on. It changes, so no prefix would ever match. */
const BILLING_LINE = /^x-anthropic-billing-header:(?:(?: *\w+=[^;\s]*;)+ *(?: *\w+=\S*(?=\n|$))?|.*)\n*/;

/** Only the very start of a system message, or of one of its parts, can be that line. Any other text stays as it is. */
export function withoutBilling(messages: WireMessage[]): WireMessage[] {
  return messages.flatMap((message) => {
    const { role, content } = message;
    if (role !== "system" || content.length === 0) return message;
    const left =
      typeof content === "string"
        ? content.replace(BILLING_LINE, "")
        : content.flatMap((part) => {
            if (part.type !== "text" || !BILLING_LINE.test(part.text)) return [part];
            const text = part.text.replace(BILLING_LINE, "");
            return text ? [{ ...part, text }] : [];
          });
    return left.length === 0 ? [] : { ...message, content: left };
  });
}

/**
 * Chat formats expect a tool's result right after the reply that called the tool. A result that comes later, because the
 * tool kept running or its call was compacted away, becomes a user message after the results that are in their place.
 */
export function withLateResults(messages: readonly Message[]): Message[] {
  const names = new Map<string | undefined, string>();
  const placed: Message[] = [];
  const late: Message[] = [];
  let unanswered: string[] = [];
  for (const message of messages) {
    const { role, toolCallId: id, toolCalls = [] } = message;
    if (role !== "tool") {
      placed.push(...late.splice(0), message);
      if (role === "assistant") unanswered = toolCalls.map((call) => call.id);
      for (const call of toolCalls) if (call.id) names.set(call.id, call.name);
      continue;
    }
    const at = unanswered.indexOf(id ?? "");
    // A result with an id that no call has answers the next call, or else names its tool.
    if (at >= 0 || (!names.has(id) && (unanswered.length > 0 || message.name))) {
      unanswered.splice(Math.max(0, at), 1);
      placed.push(message);
    } else {
      const text = `A result of an earlier call to ${names.get(id) ?? "a tool"}:`;
      late.push({ role: "user", content: [{ type: "text", text }, ...partsOf(message)] });
    }
  }
  return [...placed, ...late];
}
