// What a wire protocol is translated to and from.

import type { ChatEvent, ChatOptions, Message, Model, Reply, Statistics, Token, ToolCall, Usage } from "../../index.ts";
import type { HttpError } from "../errors.ts";

/** It is a URL until the request has been accepted. That is empty for a file that the provider would have stored. */
export type Attachment = { type: "image" | "document" | "recording"; url: string };
export type WirePart = { type: "text"; text: string } | Attachment;
export type WireMessage = Omit<Message, "content"> & { content: string | WirePart[] };

/** The one internal request: a conversation to answer, or a text to continue. */
export interface Ask {
  input: { messages: WireMessage[] } | { prompt: string | number[]; isEchoed?: boolean };
  options: ChatOptions;
}

/** An echoed prompt comes first, with its tokens if they were scored. */
export type TurnEvent = ChatEvent | { type: "echo"; text: string; tokens: Pick<Token, "id" | "logprobs">[] };

export interface Outcome {
  text: string;
  reasoning: string;
  calls: ToolCall[];
  finishReason: NonNullable<Reply["finishReason"]>;
  stopString: string | undefined;
  usage: Usage;
  /** The model's totals at the last token. */
  statistics: Statistics;
  milliseconds: number;
}

/** A server-sent event. Without data it is a comment. */
export interface Frame {
  event?: string;
  data?: unknown;
}

/** One request and its answer. `start`, `event` and `end` are called for a whole answer too, and their frames dropped. */
export interface Exchange {
  /** One for each choice. They are answered one after another. */
  asks: Ask[];
  streams: boolean;
  start(promptTokens: number): Frame[];
  event(event: TurnEvent, choice: number): Frame[];
  end(outcomes: Outcome[]): Frame[];
  whole(outcomes: Outcome[]): unknown;
  keepAlive(): Frame;
  failure(error: HttpError): Frame[];
}

export interface Served {
  model: Model;
  id: string;
}

export type Protocol = (body: unknown, served: Served) => Exchange;

export const newId = (prefix: string): string => prefix + crypto.randomUUID().replaceAll("-", "").slice(0, 24);
export const unixTime = (): number => Math.floor(Date.now() / 1000);
