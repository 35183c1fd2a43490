// The one way from a reply's tokens to its text: a parser makes events of them, and stop strings cut the text events.

import type { Tokenizer } from "../tokenizer/tokenizer.ts";

export type TextEvent = { type: "text"; text: string };

export interface TokenParser<Event> {
  push(id: number): Event[];
  end(): Event[];
}

/** For a reply with no chat format: every token is text. An incomplete UTF-8 character is held back. */
export function plainParser(tokenizer: Pick<Tokenizer, "bytesOf"> | undefined): TokenParser<TextEvent> {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return {
    push: (id) => [{ type: "text", text: decoder.decode(tokenizer?.bytesOf(id), { stream: true }) }],
    end: () => [{ type: "text", text: decoder.decode() }],
  };
}

/** Gives events once they are certain. Nothing of a stop string, or after it, is ever given. */
export class ReplyReader<Event extends { type: string; text?: string }> {
  /** The stop string that was found, if any. */
  stopString: string | undefined;
  private readonly stops: string[];
  /** Text that is held back, because it may be the start of a stop string. */
  private held = "";

  constructor(
    private readonly parser: TokenParser<Event>,
    stops: (string | readonly string[] | undefined)[],
  ) {
    this.stops = stops.flatMap((each) => each ?? []).filter((stop) => stop !== "");
  }

  push(id: number): (Event | TextEvent)[] {
    return this.parser.push(id).flatMap((event) => this.pass(event));
  }

  /** Gives what was held back. Call it after the last token. */
  end(): (Event | TextEvent)[] {
    return [...this.parser.end().flatMap((event) => this.pass(event)), ...this.release(this.held.length)];
  }

  /** Stop strings are looked for in the text alone. Reasoning may overtake held text, but a tool call releases it first. */
  private pass(event: Event): (Event | TextEvent)[] {
    if (this.stopString !== undefined) return [];
    if (event.type !== "text") return [...this.release(event.type === "reasoning" ? 0 : this.held.length), event];
    const text = this.held + event.text;
    const [found] = this.stops.filter((stop) => text.includes(stop)).sort((a, b) => text.indexOf(a) - text.indexOf(b));
    this.stopString = found;
    this.held = found === undefined ? text : text.slice(0, text.indexOf(found));
    let certain = found === undefined ? 0 : this.held.length;
    while (certain < this.held.length && !this.stops.some((stop) => stop.startsWith(text.slice(certain)))) certain++;
    return this.release(certain);
  }

  private release(length: number): TextEvent[] {
    const text = this.held.slice(0, length);
    this.held = this.held.slice(length);
    return text ? [{ type: "text", text }] : [];
  }
}
