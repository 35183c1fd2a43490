// Line editing on a terminal. The terminal stays raw while the model writes, and what is typed meanwhile waits its turn.

import readline from "node:readline";
import { PassThrough } from "node:stream";
import { addToHistory, readHistory } from "../../store/chats.ts";
import { writeError } from "../output.ts";
import { Keys } from "./keys.ts";
import type { Lines } from "./lines.ts";

const [CTRL_C, CTRL_Z] = ["\x03", "\x1a"];

function setRaw(isRaw: boolean): void {
  process.stdin.setRawMode(isRaw);
  // Bracketed paste.
  writeError(isRaw ? "\x1b[?2004h" : "\x1b[?2004l");
}

export class Editor implements Lines {
  readonly isTerminal = true;
  onInterrupt = (): void => {};
  private readonly keys = new Keys();
  private history: string[];
  private waiting = "";
  private hasEnded = false;
  private active: { input: PassThrough; editor: readline.Interface } | undefined;

  constructor(private readonly keepsHistory: boolean) {
    this.history = keepsHistory ? readHistory().map((line) => this.keys.fold(line)) : [];
    setRaw(true);
    process.on("exit", this.restore).on("SIGCONT", this.wake);
    process.stdin.setEncoding("utf8").on("data", this.receive).on("end", this.end).on("error", this.end);
  }

  read(prompt: string, complete: (line: string) => string[], continues: boolean = false): Promise<string | undefined> {
    const { promise, resolve } = Promise.withResolvers<string | undefined>();
    const input = new PassThrough();
    const completer = (line: string): [string[], string] => [complete(line), line];
    const editor = readline.createInterface({
      input,
      output: process.stderr,
      terminal: true,
      prompt,
      completer,
      history: this.history,
      historySize: 1000,
    });
    this.active = { input, editor };
    editor.on("history", (history) => {
      this.history = history;
    });
    editor.on("line", (shown) => {
      const line = this.keys.expand(shown);
      if (this.keepsHistory && line.trim()) addToHistory(line);
      this.active = undefined;
      resolve(line);
      editor.close();
    });
    editor.on("SIGINT", () => {
      if (continues) return editor.close();
      if (editor.line === "") writeError("\r\x1b[K(Ctrl-D or /exit leaves)\n");
      editor.write(null as never, { ctrl: true, name: "e" });
      editor.write(null as never, { ctrl: true, name: "u" });
    });
    editor.on("close", () => {
      if (this.active) writeError("\n");
      this.active = undefined;
      resolve(undefined);
    });
    editor.prompt();
    this.feed();
    return promise;
  }

  [Symbol.dispose](): void {
    process.stdin.off("data", this.receive).pause();
    process.off("exit", this.restore).off("SIGCONT", this.wake);
    this.restore();
  }

  private readonly receive = (chunk: string): void => {
    const keys = this.keys.push(chunk);
    this.waiting += keys.replaceAll(CTRL_Z, "");
    if (keys.includes(CTRL_Z) && process.platform !== "win32") {
      setRaw(false);
      process.kill(process.pid, "SIGTSTP");
    }
    if (!this.active && keys.includes(CTRL_C)) {
      this.waiting = keys.slice(keys.lastIndexOf(CTRL_C) + 1);
      this.onInterrupt();
    }
    this.feed();
  };

  /** Gives the editor its keys, up to the one that submits. */
  private feed(): void {
    const end = this.waiting.search(/[\r\n]/) + 1 || this.waiting.length;
    const keys = this.active ? this.waiting.slice(0, end) : "";
    this.waiting = this.waiting.slice(keys.length);
    if (keys) this.active?.input.write(keys);
    else if (this.hasEnded) this.active?.editor.close();
  }

  private readonly end = (): void => {
    this.hasEnded = true;
    this.onInterrupt();
    this.feed();
  };

  private readonly wake = (): void => {
    setRaw(true);
    this.active?.editor.prompt(true);
  };

  private readonly restore = (): void => {
    try {
      setRaw(false);
    } catch {
      // The terminal is gone.
    }
  };
}
