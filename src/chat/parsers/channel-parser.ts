// Reads replies in Harmony: a run of messages, each with a header that names its channel and, for a call, its recipient.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { endsInString } from "../calls/syntax.ts";
import { MarkdownTracker } from "./markdown.ts";
import { isRunnable, ReplyParser } from "./parser.ts";

export const CHANNEL_MARKERS = ["start", "end", "channel", "constrain", "message", "call", "return"].map(
  (name) => `<|${name}|>`,
);
export const [START, END, CHANNEL, CONSTRAIN, MESSAGE, CALL, RETURN] = CHANNEL_MARKERS;

export class ChannelParser extends ReplyParser {
  private place: "header" | "reasoning" | "text" | "call";
  /** A header or a call's arguments, so far. */
  private held = "";
  private recipient = "";
  private hasMarker = false;
  /** The kinds of message that have had text. A further message of the same kind starts after a blank line. */
  private readonly written = new Set<string>();
  private isMessageStart = false;

  /** A reply that is continued starts in its text, and any other in the header of its first message. */
  constructor(tokenizer: Tokenizer, continues: boolean = false) {
    super(tokenizer, CHANNEL_MARKERS);
    this.place = continues ? "text" : "header";
  }

  get isThinking(): boolean {
    return this.place === "reasoning";
  }

  get isInText(): boolean {
    return this.place === "text";
  }

  protected onText(text: string): void {
    if (this.place === "reasoning" || this.place === "text") {
      this.emit(this.place, this.isMessageStart && this.written.has(this.place) ? `\n\n${text}` : text);
      this.written.add(this.place);
      this.isMessageStart = false;
      return;
    }
    this.held += text;
    // Only a recipient can come before the first marker. Anything else is a reply without a header.
    if (this.hasMarker || "to=".startsWith(this.held.trimStart().slice(0, 3))) return;
    const held = this.held;
    [this.place, this.held] = ["text", ""];
    this.onText(held);
  }

  protected onMarker(marker: string): void {
    if (this.isQuoted(marker)) {
      this.onText(marker);
      return;
    }
    this.hasMarker = true;
    const isHeader = this.place === "header";
    if (marker === MESSAGE && isHeader) this.openMessage();
    else if (marker !== MESSAGE && marker !== CONSTRAIN && !(marker === CHANNEL && isHeader)) this.closeMessage();
    else if (isHeader) this.held += " ";
  }

  protected onEnd(): void {
    if (!this.hasMarker && !this.held.includes("to=")) this.emit("text", this.held);
    if (this.isCut && this.place === "call") this.hasDroppedCall = true;
    else this.closeMessage();
  }

  /** Whether a marker is only text. Any but END is, if it stands in code, in a sentence or in a JSON string. */
  private isQuoted(marker: string): boolean {
    if (this.place === "call") return endsInString(this.held);
    if (this.place === "header" || marker === END) return false;
    const { position, isBeforeWord } = this.markdown;
    return position === "quoted" || position === "code" || isBeforeWord;
  }

  private openMessage(): void {
    const words = this.held.split(/\s+/);
    const recipient = words.find((word) => /^to=(?!(assistant|user|all)$)./.test(word));
    this.recipient = recipient?.replace(/^to=(functions\.)?/, "") ?? "";
    this.place = recipient ? "call" : words.includes("analysis") ? "reasoning" : "text";
    [this.held, this.isMessageStart, this.markdown] = ["", true, new MarkdownTracker()];
  }

  private closeMessage(): void {
    const call = { name: this.recipient, arguments: this.held.trim() || "{}" };
    if (this.place === "call" && isRunnable(call)) this.emitCall(call);
    else if (this.place === "call") {
      this.place = "text";
      this.onText(`${call.name} ${call.arguments}`);
    }
    [this.place, this.held] = ["header", ""];
  }
}
