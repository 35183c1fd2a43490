// Reads messages and commands until the input ends. A line that fails is reported, and the chat goes on.

import fs from "node:fs";
import { reasonOf } from "../../errors.ts";
import { UsageError } from "../flags.ts";
import { OutputFailed, oneLine, PipeClosed, writeError } from "../output.ts";
import type { Chat } from "./chat.ts";
import type { Lines } from "./lines.ts";
import { pathsIn } from "./paths.ts";
import { complete, SLASHES } from "./slash.ts";

const QUOTES = '"""';

async function readMessage(lines: Lines): Promise<string | undefined> {
  let text = await lines.read("> ", complete);
  if (text === undefined) return undefined;
  const isQuoted = text.startsWith(QUOTES);
  const isOpen = (so: string): boolean =>
    isQuoted ? so.length < 6 || !so.endsWith(QUOTES) : lines.isTerminal && so.endsWith("\\");
  while (isOpen(text)) {
    const more = await lines.read(". ", () => []);
    if (more === undefined) return isQuoted ? text.slice(3).trim() : text;
    text = `${isQuoted ? text : text.slice(0, -1)}\n${more}`;
  }
  return isQuoted
    ? text
        .slice(3, -3)
        .replace(/^\n|\n$/g, "")
        .replace(/^\//, "//")
    : text;
}

/** A line that is only the paths of images was dragged in. */
function isDraggedImage(line: string): boolean {
  return (
    /^['"]?(\/|file:|[A-Z]:\\)/.test(line) &&
    line.length < 4096 &&
    pathsIn(line).every((path) => /\.(png|jpe?g|webp|gif|heic)$/i.test(path) && fs.existsSync(path))
  );
}

function obey(chat: Chat, line: string, isTerminal: boolean): unknown {
  if (isTerminal && isDraggedImage(line.trim())) return SLASHES.image.run(chat, line.trim());
  const [, word, rest] = /^\/([a-z?]+)(?:\s+(.*))?$/is.exec(line.trimEnd()) ?? [];
  if (word === undefined) return chat.say(line.replace(/^\/\/(?=[a-z?]+(\s|$))/i, "/"));
  const name = { quit: "exit", bye: "exit", clear: "reset", "?": "help" }[word as "quit"] ?? word.toLowerCase();
  if (!Object.hasOwn(SLASHES, name))
    throw new UsageError(`there is no /${word}: see /help, or type //${word} to send it`);
  const { hint, run } = SLASHES[name];
  if (hint ? !rest && !hint.startsWith("[") : rest)
    throw new UsageError(hint ? `/${name} needs ${hint}` : `/${name} takes nothing after it`);
  return run(chat, rest ?? "");
}

/** Gives the number of lines that failed. */
export async function converse(chat: Chat, lines: Lines): Promise<number> {
  lines.onInterrupt = () => chat.interrupt();
  if (lines.isTerminal) chat.out.remark("Type a message, or /help.");
  let failures = 0;
  for (let line = await readMessage(lines); line !== undefined; line = await readMessage(lines)) {
    try {
      if (line.trim() && (await obey(chat, line, lines.isTerminal)) === "exit") break;
    } catch (error) {
      if (error instanceof PipeClosed || error instanceof OutputFailed) throw error;
      const advice = Object(error).code === "context" ? ", or use /undo or /reset" : "";
      writeError(`waste: ${oneLine(reasonOf(error))}${advice}\n`);
      failures++;
    }
  }
  return failures;
}
