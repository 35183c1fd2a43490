// Finds where a document ends in a prompt and the question about it begins. A cache breakpoint there lets the next question
// reuse the document's prefill.

import type { Tokenizer } from "../tokenizer/tokenizer.ts";
import { type Message, textsOf } from "./messages.ts";
import type { PromptTokens } from "./segments.ts";

/** A shorter document is not worth a snapshot. */
const MIN_DOCUMENT_TOKENS = 128;
/** A longer question is taken for a part of the document. */
const MAX_QUESTION_CHARACTERS = 2000;
/** How much of a document's end is searched for in the prompt. */
const TAIL_CHARACTERS = 48;
/** The most that a chat format puts after a question. */
const MAX_MARKUP_TOKENS = 4096;

/** For a caller that does not say where a document ends: before the last paragraph, or else the last line or sentence. */
export function guessDocumentEnd(text: string): number {
  const whole = text.trimEnd();
  const ends = [["\n\n", "\n\r\n"], ["\n"], [". ", "。"]].map((breaks) =>
    Math.max(...breaks.map((each) => whole.lastIndexOf(each))),
  );
  return ends.find((end) => end > 0 && whole.length - end < MAX_QUESTION_CHARACTERS) ?? 0;
}

/** Adds a breakpoint after the last token that any other question about `text.slice(0, end)` would share. */
export function addDocumentBreakpoint(
  { ids, cacheBreakpoints }: PromptTokens,
  tokenizer: Tokenizer,
  text: string,
  end: number,
): void {
  if (end < MIN_DOCUMENT_TOKENS) return;
  const lastCharacters = text.slice(0, end).trimEnd().slice(-TAIL_CHARACTERS);
  const tail = Buffer.from(lastCharacters.replace(/^\p{Surrogate}/u, ""));
  const first = Math.max(0, ids.length - Buffer.byteLength(text.slice(end)) - tail.length - MAX_MARKUP_TOKENS);
  const pieces = ids.slice(first).map((id) => (id < 0 ? new Uint8Array() : tokenizer.bytesOf(id)));
  const found = tail.length > 0 ? Buffer.concat(pieces).lastIndexOf(tail) : -1;
  if (found < 0) return;
  // The document's last token is left out, since another question may make the tokenizer cut it differently.
  let position = first;
  for (let at = 0; at + pieces[position - first].length < found + tail.length; )
    at += pieces[position++ - first].length;
  const previous = Math.max(0, ...cacheBreakpoints.filter((other) => other <= position));
  if (position - previous < MIN_DOCUMENT_TOKENS) return;
  cacheBreakpoints.push(position);
  cacheBreakpoints.sort((a, b) => a - b);
}

/** Adds breakpoints for a document in a user's last message, which ends at `end`, and for one in the user's message before. */
export function addChatBreakpoints(
  prompt: PromptTokens,
  tokenizer: Tokenizer,
  messages: readonly Message[],
  end?: number,
): void {
  const parts = textsOf(messages[messages.length - 1]);
  const text = parts.join("\n");
  const beforeLastPart = parts.slice(0, -1).join("\n").length;
  addDocumentBreakpoint(
    prompt,
    tokenizer,
    text,
    end ?? (beforeLastPart > text.length / 2 ? beforeLastPart : guessDocumentEnd(text)),
  );
  const previous = messages.slice(0, -1).findLastIndex((message) => message.role === "user");
  if (previous < 0) return;
  const texts = messages.slice(previous).map((message) => textsOf(message).join("\n"));
  addDocumentBreakpoint(prompt, tokenizer, texts.join("\n"), texts[0].length);
}
