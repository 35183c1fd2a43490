// The interface that a chat reads its input from, and its implementation for a pipe. Triple quotes join several lines
// into one message.

import { WasteError } from "../../util/errors.ts";
import { textDecoder } from "../../util/files.ts";
import { checkIsText } from "../../util/text-input.ts";
import { formatBytes } from "../../util/units.ts";
import { MAX_INPUT } from "../input.ts";

const QUOTES = '"""';

export interface UserInput {
  text: string;
  /** Text in triple quotes is always a message, even if it looks like a command. */
  isQuoted: boolean;
}

const isQuoted = (text: string): boolean => text.length >= 6 && text.startsWith(QUOTES) && text.endsWith(QUOTES);

/** Whether text in triple quotes needs more lines. A pasted docstring, which closes them in mid-text, does not. */
export const isQuoteOpen = (text: string, wasOpen: boolean): boolean =>
  text.startsWith(QUOTES) && !isQuoted(text) && (wasOpen || !text.includes(QUOTES, 3));

export const parseInput = (text: string): UserInput =>
  isQuoted(text) ? { text: text.slice(3, -3).replace(/^\n|\n$/g, ""), isQuoted: true } : { text, isQuoted: false };

/** Returns the completions of a line, each as a whole line. */
export type Completer = (line: string) => string[];

export interface LineReader extends Disposable {
  readonly isTerminal: boolean;
  /** Returns the next message or command, or undefined at the end of the input. */
  read(complete: Completer): Promise<UserInput | undefined>;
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

export class PipeReader implements LineReader {
  readonly isTerminal = false;
  onInterrupt = (): void => {};
  private readonly lines = linesOf(Bun.stdin.stream());

  async read(): Promise<UserInput | undefined> {
    let text: string | undefined = (await this.lines.next()).value;
    if (text === undefined) return undefined;
    for (let wasOpen = false; isQuoteOpen(text, wasOpen); wasOpen = true) {
      const { done, value } = await this.lines.next();
      if (done) return { text: text.slice(3).trim(), isQuoted: true };
      text += `\n${value}`;
    }
    return parseInput(text);
  }

  [Symbol.dispose](): void {
    this.onInterrupt = () => {};
  }
}
