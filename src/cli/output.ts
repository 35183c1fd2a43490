// What a command prints: results on standard output, and notices on standard error.

import fs from "node:fs";
import { errno, reasonOf } from "../util/errors.ts";
import { terminalSize } from "./repl/terminal.ts";
import { WordWrap } from "./repl/word-wrap.ts";

/** The reader of standard output has left, which ends a command quietly. */
export class PipeClosed extends Error {}

/** Standard output cannot be written, as on a full disk. */
export class OutputFailed extends Error {}

/** Control characters other than tab and newline, with which text could move the cursor or command the terminal. */
const CONTROLS = /(?![\t\n])\p{Cc}/gu;

/** Shows each control character as an escape. A carriage return is dropped, as it usually comes before a newline. */
export function printable(text: string): string {
  return text.replace(CONTROLS, (control) =>
    control === "\r" ? "" : `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`,
  );
}

export const oneLine = (text: string): string => printable(text).replace(/\s*\n\s*/g, " ");

/** Writes synchronously, so that a full disk is noticed and nothing is lost at exit. */
function writeAll(fd: number, text: string): void {
  const bytes = Buffer.from(text);
  for (let done = 0; done < bytes.length; ) {
    try {
      done += fs.writeSync(fd, bytes, done);
    } catch (error) {
      if (errno(error) === "EAGAIN") Bun.sleepSync(2);
      else if (fd !== 1) return;
      else
        throw errno(error) === "EPIPE"
          ? new PipeClosed()
          : new OutputFailed(`cannot write the output: ${reasonOf(error)}`);
    }
  }
}

export const writeError = (text: string): void => writeAll(2, text);

const wrapFor = (stream: NodeJS.WriteStream): WordWrap =>
  new WordWrap(() => terminalSize(stream).columns, process.env.TERM !== "dumb");

export class Output {
  /** Whether the last output was reasoning, whose line is still open. */
  private isInReasoning = false;
  /** Each wrapper lasts until another kind of output is written. */
  private reasoningWrap: WordWrap | undefined;
  private replyWrap: WordWrap | undefined;

  constructor(readonly quiet: boolean) {}

  /** Text that a model or a user wrote. A pipe gets it as it is, and a terminal without its control characters. */
  text(text: string): void {
    this.raw(process.stdout.isTTY ? printable(text) : text);
  }

  /** Prints a piece of a reply. It is like `text`, but wraps between words on a terminal. */
  reply(text: string): void {
    this.endReasoning();
    if (process.stdout.isTTY) this.replyWrap ??= wrapFor(process.stdout);
    writeAll(1, this.replyWrap?.push(printable(text)) ?? text);
  }

  /** Prints text unfiltered. It is only for text whose escape sequences are waste's own. */
  raw(text: string): void {
    this.endReply();
    this.endReasoning();
    writeAll(1, text);
  }

  /** Prints a piece of a model's reasoning to standard error, dimmed and wrapped on a terminal. */
  reasoning(text: string): void {
    const { stderr, env } = process;
    this.endReply();
    if (stderr.isTTY) this.reasoningWrap ??= wrapFor(stderr);
    const shown = this.reasoningWrap?.push(printable(text)) ?? text;
    writeError(stderr.isTTY && !env.NO_COLOR && env.TERM !== "dumb" ? `\x1b[2m${shown}\x1b[22m` : shown);
    this.isInReasoning = true;
  }

  line(text: string): void {
    this.text(`${text}\n`);
  }

  json(value: unknown): void {
    const escaped = JSON.stringify(value).replace(CONTROLS, (control) => `\\u00${control.charCodeAt(0).toString(16)}`);
    writeAll(1, `${escaped}\n`);
  }

  /** Labels and values in two columns. */
  table(rows: [string, string | number][]): void {
    const width = Math.max(...rows.map(([label]) => label.length));
    for (const [label, value] of rows) this.line(`${label.padEnd(width)}  ${value}`);
  }

  help(text: string): void {
    writeAll(1, `${process.stdout.isTTY && !process.env.NO_COLOR ? text : Bun.stripANSI(text)}\n`);
  }

  readonly notice = (message: string): void => this.remark(`waste: ${message}`);

  /** A line on standard error, unless the command is quiet. */
  remark(line: string): void {
    this.endReply();
    this.endReasoning();
    if (!this.quiet)
      writeError(`${process.stderr.isTTY && process.env.TERM !== "dumb" ? "\r\x1b[K" : ""}${oneLine(line)}\n`);
  }

  private endReasoning(): void {
    if (this.isInReasoning) writeError(`${this.reasoningWrap?.end() ?? ""}\n\n`);
    this.isInReasoning = false;
    this.reasoningWrap = undefined;
  }

  private endReply(): void {
    const held = this.replyWrap?.end();
    this.replyWrap = undefined;
    if (held) writeAll(1, held);
  }
}
