// What every reader of replies shares. Markers are known by their ids alone, so text that spells one is content, and
// the result cannot depend on how that text was cut into tokens. A call is given only once it is whole, since
// clients repair the part of one that they get, and run it.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { isObject, tryParse } from "../json.ts";
import type { Call, ToolCall } from "../messages.ts";
import { MarkdownTracker, type Position } from "./markdown.ts";

export type ReplyEvent =
  | { type: "reasoning" | "text"; text: string }
  /** A whole call has been read. Its `call` event comes next. */
  | { type: "call_start"; index: number; id: string; name: string }
  | { type: "call"; index: number; call: ToolCall };

/** An id that no other call has, in any conversation. `spell` makes one of a model's own form from a number. */
export function newCallId(spell?: (number: number) => string): string {
  const uuid = crypto.randomUUID().replaceAll("-", "");
  return spell ? spell(Number.parseInt(uuid.slice(-13), 16)) : `call_${uuid.slice(-24)}`;
}

export const isRunnable = ({ name, arguments: text }: Call): boolean => name !== "" && isObject(tryParse(text));

/** Markup that looks like calls. Only what follows it tells whether the model makes them or writes about them. */
export interface Candidate {
  place: "reasoning" | "text";
  position: Position;
  /** The whole calls that have not been given yet, and the markup up to their end. */
  calls: Call[];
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
  private events: ReplyEvent[] = [];
  private calls = 0;
  protected isCut = false;
  /** Of the reasoning or the text, whichever is being written. */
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

  /** Settles that doubt: the opening is text. */
  takeAsMention(): void {}

  isMarker(id: number): boolean {
    return this.markers.has(id);
  }

  push(id: number): ReplyEvent[] {
    const marker = this.markers.get(id);
    const text = marker ? this.decoder.decode() : this.decoder.decode(this.tokenizer.bytesOf(id), { stream: true });
    if (text) this.onText(text);
    if (marker) this.onMarker(marker);
    return this.events.splice(0);
  }

  /** Call it before `end` if the model did not end its turn itself. */
  cut(): void {
    this.isCut = true;
  }

  /** A reply may stop anywhere. The text that has arrived is delivered. */
  end(): ReplyEvent[] {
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

  protected emitCall(call: Call, id: string = newCallId()): void {
    const index = this.calls++;
    this.events.push(
      { type: "call_start", index, id, name: call.name },
      { type: "call", index, call: { id, ...call } },
    );
  }
}
