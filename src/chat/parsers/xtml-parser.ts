// Reads K3's replies. It is lenient, since K3 does not always close what it opens.

import type { Tokenizer } from "../../tokenizer/tokenizer.ts";
import { CLOSE, END, OPEN, SEP } from "../formats/xtml-segments.ts";
import { objectText, tryParse } from "../json.ts";
import { MarkdownTracker } from "./markdown.ts";
import { areQuoted, type Candidate, isRunnable, ReplyParser } from "./parser.ts";

interface Element {
  tag: string;
  attributes: Map<string, string>;
  text: string;
}

function parseHeader(header: string): Element {
  const [tag] = header.split(" ", 1);
  const pairs = [...header.slice(tag.length).matchAll(/ ([^\s="]+)="([^"]*)"/g)];
  const attributes = new Map(
    pairs.map(([, key, value]) => [key, value.replaceAll("&quot;", '"').replaceAll("&amp;", "&")]),
  );
  return { tag, attributes, text: "" };
}

/** An argument's value as JSON text. A value that does not parse as its declared type becomes a string. */
function jsonOf({ attributes, text }: Element): string {
  const type = attributes.get("type") ?? "string";
  if (type === "null") return "null";
  const source = type === "boolean" ? text.trim().toLowerCase() : text.trim();
  const parses =
    type === "boolean" ? source === "true" || source === "false" : type !== "string" && tryParse(source) !== undefined;
  return parses ? source : JSON.stringify(text);
}

const CALL_TAGS = ["tools", "call", "argument", "json"];

export class XtmlParser extends ReplyParser {
  /** The open elements, the outermost first. */
  private readonly stack: Element[];
  private header: { closes: boolean; text: string } | undefined;
  /** The arguments of the latest call, as JSON text by key. */
  private readonly members = new Map<string, string>();
  private json: string | undefined;
  /** Calls that start inside the thinking or the response, and the depth of that element. */
  private candidate: (Candidate & { depth: number }) | undefined;

  constructor(tokenizer: Tokenizer, thinking: boolean) {
    super(tokenizer, [OPEN, CLOSE, SEP, END]);
    this.stack = ["message", thinking ? "think" : "response"].map(parseHeader);
  }

  get isThinking(): boolean {
    return !this.header && !this.candidate && this.stack.at(-1)?.tag === "think";
  }

  get isInText(): boolean {
    return !this.header && !["think", ...CALL_TAGS].includes(this.stack.at(-1)?.tag ?? "");
  }

  get isInHeader(): boolean {
    return this.header !== undefined;
  }

  get openTags(): string[] {
    return this.stack.map(({ tag }) => tag);
  }

  protected onText(text: string): void {
    for (const character of text) this.take(character);
  }

  private take(character: string): void {
    const { header, candidate } = this;
    const top = this.stack.at(-1);
    if (header?.text === "" && /[\s`'".,)]/.test(character) && top?.tag !== "tools" && top?.tag !== "call") {
      // No tag starts so, and the marker is only mentioned.
      this.header = undefined;
      this.onText((header.closes ? CLOSE : OPEN) + character);
    } else if (header) header.text += character;
    else if (top?.tag === "argument" || top?.tag === "json") {
      top.text += character;
      if (candidate) candidate.written += character;
    } else if (candidate) {
      const isBetweenCalls = top?.tag === "call" || (top?.tag === "tools" && candidate.calls.length > 0);
      const isNewLine = character === "\n" && candidate.position === "sentence";
      if (isNewLine && !CALL_TAGS.includes(top?.tag ?? "")) candidate.position = "line start";
      if (isBetweenCalls || !character.trim()) candidate.written += character;
      else {
        this.stack.splice(candidate.depth);
        this.settle(character);
        this.take(character);
      }
    } else if (top?.tag !== "tools" && top?.tag !== "call")
      this.emit(top?.tag === "think" ? "reasoning" : "text", character);
  }

  protected onMarker(marker: string): void {
    const { header } = this;
    this.header = marker === OPEN || marker === CLOSE ? { closes: marker === CLOSE, text: "" } : undefined;
    const begun = header ? (header.closes ? CLOSE : OPEN) + header.text : "";
    const element = parseHeader(header?.text ?? "");
    const isOfCall = CALL_TAGS.includes(element.tag);
    const top = this.stack.at(-1);
    const around = top?.tag;
    const isStructure = marker === SEP && (isOfCall || (header?.closes && this.openTags.includes(element.tag)));
    // Inside a value, any other markup is part of it.
    if (top && !isStructure && (around === "argument" || around === "json")) {
      top.text += marker === SEP ? begun + SEP : begun;
      return;
    }
    if (marker !== SEP || !header) return;
    if (isOfCall && !header.closes && (around === "think" || around === "response")) {
      const place = around === "think" ? "reasoning" : "text";
      this.candidate ??= { place, position: this.markdown.position, calls: [], written: "", depth: this.stack.length };
    }
    if (isOfCall && this.candidate) this.candidate.written += begun + SEP;
    const depth = this.stack.findLastIndex(({ tag }) => tag === element.tag);
    // A call or an argument cannot lie inside another, so a new one ends the last.
    if (depth >= 0 && (header.closes || element.tag === "call" || element.tag === "argument")) this.unwind(depth);
    if (!header.closes) this.stack.push(element);
    if (isOfCall) return;
    this.settle("");
    this.markdown = new MarkdownTracker();
  }

  protected onEnd(): void {
    const tags = this.openTags;
    if (this.isCut) {
      this.hasDroppedCall = this.candidate !== undefined || tags.includes("call");
      return;
    }
    this.unwind(0, !tags.includes("argument"));
    this.settle("");
  }

  private settle(following: string): void {
    const { candidate } = this;
    this.candidate = undefined;
    if (!candidate) return;
    const isMention = candidate.calls.length === 0 && following !== "";
    if (isMention || areQuoted(candidate, following)) this.emit(candidate.place, candidate.written);
    else for (const call of candidate.calls) this.emitCall(call);
  }

  /** Closes the elements from `depth` on. A call that no client could run is emitted as text. */
  private unwind(depth: number, areValuesWhole: boolean = true): void {
    const isInCall = this.openTags.includes("call");
    for (const element of this.stack.splice(depth).reverse()) {
      if (!isInCall) continue;
      if (element.tag === "argument") this.members.set(element.attributes.get("key") ?? "", jsonOf(element));
      if (element.tag === "json") this.json = element.text;
      if (element.tag !== "call") continue;
      const members = objectText(this.members);
      const call = { name: element.attributes.get("tool") ?? "", arguments: this.json ?? members };
      if (!areValuesWhole || !isRunnable(call))
        this.emit(
          this.candidate?.place ?? "text",
          `${call.name} ${areValuesWhole ? call.arguments : members.slice(1, -1)}`,
        );
      else if (this.candidate) this.candidate.calls.push(call);
      else this.emitCall(call);
      this.members.clear();
      this.json = undefined;
    }
  }
}
