// A chat format turns messages into a prompt, and a reply's tokens into reasoning, text and tool calls. Whatever a
// message spells, it stays text.

import type { Script } from "./constraints/writer.ts";
import type { Message, Tool } from "./messages.ts";
import type { ReplyParser } from "./parsers/parser.ts";
import type { ChatPrompt } from "./segments.ts";

export const THINK_CHOICES = ["off", "on", "low", "medium", "high", "max"] as const;
export type Think = (typeof THINK_CHOICES)[number];

const EFFORTS = ["low", "medium", "high", "xhigh", "max"];

/** The least of a model's efforts that is as high as the one asked for, or else its highest. */
export function effortAmong(think: Think | undefined, has: (effort: string) => boolean): string | undefined {
  if (!think || !EFFORTS.includes(think)) return undefined;
  return EFFORTS.slice(EFFORTS.indexOf(think)).find(has) ?? EFFORTS.findLast(has) ?? think;
}

export type ResponseFormat = { type: "json_object" } | { type: "json_schema"; schema: unknown };

export interface RenderOptions {
  tools?: readonly Tool[];
  toolChoice?: "auto" | "none" | "required" | { name: string };
  responseFormat?: ResponseFormat;
  /** `on` is the effort that the model's makers give by default. The default is the model's own habit. */
  think?: Think;
  /** For a template that shows the date. Keep it for a whole conversation, or midnight changes its first tokens. */
  date?: Date;
  /** Whether to open the model's turn. On by default. */
  open?: boolean;
  /** The last message is the start of the model's reply, which is left open for it to go on with. */
  continues?: boolean;
  /** For a Jinja template, as `chat_template_kwargs`. For K3, `thinking_effort: null` leaves the default effort unnamed. */
  templateVariables?: Record<string, unknown>;
  /** A template gets the conversation as transformers' plain tokenizer passes it, and one that it refuses is not repaired. */
  asGiven?: boolean;
}

/** For a model that has no mode without thinking. */
export const withLeastThinking = (options: RenderOptions): RenderOptions =>
  options.think === "off" ? { ...options, think: "low" } : options;

export interface ChatFormat {
  name: "xtml" | "kimi-linear" | "harmony" | "dsml" | "jinja" | "chat.json" | "plain";
  prompt(messages: readonly Message[], options?: RenderOptions): ChatPrompt;
  /** Reads one reply. */
  parser(prompt: Pick<ChatPrompt, "thinking">, messages: readonly Message[], options?: RenderOptions): ReplyParser;
  /** Tokens and text that end the model's turn, besides the model's own end tokens. */
  stopTokens: number[];
  stop: string[];
  canThink: boolean;
  /** The tokens that are inserted to end the thinking. */
  endThinking: number[];
  /** The model has no mode without thinking, so `think: "off"` asks for its lowest effort. */
  alwaysThinks?: boolean;
  /** Its template leaves that in doubt. `think: "off"` holds for the prompt and the sampling, but thinking that it begins is not cut off. */
  mayThinkUnasked?: boolean;
  /** For a model that may think again after those, or at its start: the tokens that rule out thinking and calls. */
  startAnswer?: number[];
  /** How a reply is written under constraints. */
  script: Script;
}
