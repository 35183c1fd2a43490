// The base class of the parsers that turn a reply's tokens into events. Markers are recognised by token id, so text that
// spells one stays text, however it was tokenized. A call is emitted only once it is whole, because clients repair a partial
// call and run it.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { isObject, tryParse } from "../json.ts";
import type { ParsedCall, ToolCall } from "../messages.ts";
import { type MarkdownPosition, MarkdownTracker } from "./markdown.ts";

export type ParserEvent =
  | { type: "reasoning" | "text"; text: string }
  /** A whole call has been read. Its `call` event comes next. */
  | { type: "call_start"; index: number; id: string; name: string }
  | { type: "call"; index: number; call: ToolCall };

/** A random id for a call. `format` makes one in a model's own form from a number. */
export function newCallId(format?: (number: number) => string): string {
  const uuid = crypto.randomUUID().replaceAll("-", "");
  return format ? format(Number.parseInt(uuid.slice(-13), 16)) : `call_${uuid.slice(-24)}`;
}

export const isRunnable = ({ name, arguments: text }: ParsedCall): boolean => name !== "" && isObject(tryParse(text));

/** Markup that looks like calls. Only what follows it tells whether the model makes them or writes about them. */
export interface Candidate {
  place: "reasoning" | "text";
  position: MarkdownPosition;
  /** The whole calls that have not been emitted yet, and the markup up to their end. */
  calls: ParsedCall[];
  written: string;
}

/**
 * Whether the calls are only quoted, given the text that follows them, which is empty at the end of the turn. A model that
 * has made a call ends its turn, or at least starts a new line, and never goes on thinking.
 */
export function areQuoted({ place, position }: Candidate, following: string): boolean {
  if (position === "quoted") return true;
  if (following === "") return false;
  return place === "reasoning" || position === "code" || (position === "sentence" && !/^\s*\n/.test(following));
}

export abstract class ReplyParser {
  /** The reply was cut inside a call, which has been left out. */
  hasDroppedCall = false;
  /** How many times a marker has been taken for text at once, because it stood in a quotation. */
  quotedMarkers = 0;
  private readonly decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  private readonly markers = new Map<number | undefined, string>();
  private events: ParserEvent[] = [];
  private calls = 0;
  protected isCut = false;
  /** Tracks the Markdown of the reasoning or the answer, whichever is being written. */
  protected markdown = new MarkdownTracker();

  constructor(
    private readonly tokenizer: Tokenizer,
    markers: readonly string[],
  ) {
    for (const marker of markers) this.markers.set(tokenizer.controlId(marker), marker);
  }

  /** Whether the next text would be reasoning, or part of the answer. */
  abstract get isThinking(): boolean;

  abstract get isInText(): boolean;

  /** The last token opened a call where a word of a sentence was due. */
  get mayBeMention(): boolean {
    return false;
  }

  /** Treats the opening that `mayBeMention` reported as text. */
  takeAsMention(): void {}

  isMarker(id: number): boolean {
    return this.markers.has(id);
  }

  push(id: number): ParserEvent[] {
    const marker = this.markers.get(id);
    const text = marker ? this.decoder.decode() : this.decoder.decode(this.tokenizer.bytesOf(id), { stream: true });
    if (text) this.onText(text);
    if (marker) this.onMarker(marker);
    return this.events.splice(0);
  }

  /** Says that a limit or a cancel ended the reply, and not the model. Call it before `end`. */
  cut(): void {
    this.isCut = true;
  }

  /** Ends the reply, wherever it is, and returns the events that were held back. */
  end(): ParserEvent[] {
    const text = this.decoder.decode();
    if (text) this.onText(text);
    this.onEnd();
    return this.events.splice(0);
  }

  protected abstract onText(text: string): void;
  protected abstract onMarker(marker: string): void;
  protected abstract onEnd(): void;

  protected emit(type: "reasoning" | "text", text: string): void {
    const last = this.events.at(-1);
    if (last?.type === type) last.text += text;
    else if (text) this.events.push({ type, text });
    this.markdown.add(text);
  }

  protected emitCall(call: ParsedCall, id: string = newCallId()): void {
    const index = this.calls++;
    this.events.push(
      { type: "call_start", index, id, name: call.name },
      { type: "call", index, call: { id, ...call } },
    );
  }
}
