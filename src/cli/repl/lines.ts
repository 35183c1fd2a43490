// Where a chat's messages and commands come from, and how quotes make one of several lines.

import { WasteError } from "../../util/errors.ts";
import { textDecoder } from "../../util/files.ts";
import { checkIsText } from "../../util/text-input.ts";
import { formatBytes } from "../../util/units.ts";
import { MAX_INPUT } from "../input.ts";

const QUOTES = '"""';

export interface Entry {
  text: string;
  /** Quoted text is a message, whatever it looks like. */
  isQuoted: boolean;
}

const isQuoted = (text: string): boolean => text.length >= 6 && text.startsWith(QUOTES) && text.endsWith(QUOTES);

/** Quotes that close before the end, as in a pasted docstring, are part of the message, and open nothing. */
export const isQuoteOpen = (text: string, wasOpen: boolean): boolean =>
  text.startsWith(QUOTES) && !isQuoted(text) && (wasOpen || !text.includes(QUOTES, 3));

export const entryOf = (text: string): Entry =>
  isQuoted(text) ? { text: text.slice(3, -3).replace(/^\n|\n$/g, ""), isQuoted: true } : { text, isQuoted: false };

/** Gives the whole lines that could start with this one. */
export type Complete = (line: string) => string[];

export interface Lines extends Disposable {
  readonly isTerminal: boolean;
  /** Undefined at the end of the input. */
  read(complete: Complete): Promise<Entry | undefined>;
  /** Called for Ctrl-C while no line is being read. */
  onInterrupt: () => void;
}

async function* linesOf(stream: AsyncIterable<Uint8Array>): AsyncGenerator<string> {
  let decode: ReturnType<typeof textDecoder> | undefined;
  let rest = "";
  for await (const chunk of stream) {
    if (!decode) checkIsText(chunk, "standard input");
    decode ??= textDecoder(chunk, "standard input", "argument");
    const lines = decode(chunk, false).split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() as string;
    if (rest.length > MAX_INPUT)
      throw new WasteError("argument", `a line is over the limit of ${formatBytes(MAX_INPUT)}`);
    yield* lines.map((line) => line.replace(/\r$/, ""));
  }
  rest += decode?.(new Uint8Array(), true) ?? "";
  if (rest) yield rest;
}

export class PipedLines implements Lines {
  readonly isTerminal = false;
  onInterrupt = (): void => {};
  private readonly lines = linesOf(Bun.stdin.stream());

  async read(): Promise<Entry | undefined> {
    let text: string | undefined = (await this.lines.next()).value;
    if (text === undefined) return undefined;
    for (let wasOpen = false; isQuoteOpen(text, wasOpen); wasOpen = true) {
      const { done, value } = await this.lines.next();
      if (done) return { text: text.slice(3).trim(), isQuoted: true };
      text += `\n${value}`;
    }
    return entryOf(text);
  }

  [Symbol.dispose](): void {
    this.onInterrupt = () => {};
  }
}
