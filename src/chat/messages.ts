// The types of messages and tools, and helpers that all chat formats use.

import type { Picture } from "../image/picture.ts";
import { WasteError } from "../util/errors.ts";

export type Part = { type: "text"; text: string } | { type: "image"; image: Picture };

/** A tool call before it has an id. */
export interface ParsedCall {
  name: string;
  /** In a reply this is the text of a JSON object. A client's history may have any text. */
  arguments: string;
}

export type ToolCall = ParsedCall & { id: string };

/** A tool as OpenAI's chat API describes it, which is the form that models were trained on. Other fields are kept. */
export interface Tool {
  type: "function";
  function: { name: string; description?: string; parameters?: unknown; strict?: boolean | null };
}

export interface Message {
  role: "system" | "user" | "assistant" | "tool";
  content: string | Part[];
  /** The speaker's name, or in a tool's result, the tool's. */
  name?: string;
  reasoning?: string;
  toolCalls?: ToolCall[];
  toolCallId?: string;
  /** For K3, a system message may declare further tools in place of its content. */
  tools?: Tool[];
  /** The tokens that the model generated. Encoding the text again might give others, which would miss the prefix cache. */
  generated?: { ids: number[]; thinking: boolean };
}

export const partsOf = ({ content }: Message): Part[] =>
  typeof content === "string" ? [{ type: "text", text: content }] : content;

export const textsOf = (message: Message): string[] =>
  partsOf(message).flatMap((part) => (part.type === "text" ? part.text : []));

export const hasImage = (message: Message): boolean => partsOf(message).some(({ type }) => type === "image");

/** A message's text, with each part on a line of its own. Throws if it has an image. */
export function textOf(message: Message): string {
  if (hasImage(message)) throw new WasteError("unsupported", "this model's chat format has no place for images");
  return textsOf(message).join("\n");
}

/** The number of system messages at the start, which conversations often share. */
export function preambleLength(messages: readonly Message[]): number {
  const first = messages.findIndex(({ role }) => role !== "system");
  return first < 0 ? messages.length : first;
}

/** Throws if a request offers tools, or has calls or results, for a format that cannot show them. */
export function refuseTools(
  messages: readonly Message[],
  { tools, toolChoice }: { tools?: readonly Tool[]; toolChoice?: unknown },
  format: string,
): void {
  const offers = tools?.length && toolChoice !== "none";
  if (offers || messages.some(({ role, toolCalls }) => role === "tool" || toolCalls?.length))
    throw new WasteError("unsupported", `${format} has no place for tools`);
}
