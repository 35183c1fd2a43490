// Editing and wrapping in the REPL, as they look on a terminal.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { chatModel } from "../support/chats.ts";
import { commandLine, freshPath, waste } from "../support/helpers.ts";
import { NO_END, onUnix, start, startCommand, until } from "../support/terminal.ts";

const [UP, DOWN, RIGHT, LEFT, HOME, END] = [..."ABCDHF"].map((letter) => `\x1b[${letter}`);
const [DELETE, PAGE_UP, ALT_ENTER] = ["\x1b[3~", "\x1b[5~", "\x1b\r"];
const GREETING = "Type a message, or /help.\n";
const paste = (text) => `\x1b[200~${text}\x1b[201~`;
const numbered = (count) => Array.from({ length: count }, (_, at) => `word${at}`);
const ANSWERED = /reused, [\d.]+ s\]\n>$/;

async function open(columns, rows) {
  const home = freshPath();
  const repl = start(
    ["chat", await chatModel("kimi-linear"), "-n", "1", ...NO_END],
    { WASTE_HOME: home },
    columns,
    rows,
  );
  await repl.type("", "\n> ‸");
  const sent = () => Bun.JSONL.parse(fs.readFileSync(path.join(home, "history.jsonl"), "utf8"));
  return { ...repl, sent };
}

onUnix("a message of several lines is edited in place, sent, and recalled whole", async () => {
  using repl = await open(200, 20);
  await repl.type(`first line${ALT_ENTER}你好👍🏽\\\rthird line`, `${GREETING}> first line\n. 你好👍🏽\n. third line‸`);
  await repl.type(UP, "> first line\n. 你好👍🏽‸\n. third line");
  await repl.type(UP, "> first line‸\n. 你好👍🏽\n. third line");
  await repl.type(HOME + RIGHT.repeat(3) + DOWN, "> first line\n. 你‸好👍🏽\n. third line");
  await repl.type(`${END}\x7f${DELETE} `, `${GREETING}> first line\n. 你好 ‸third line`);
  await repl.type(`${HOME}\x7f${paste("!\r\n\x1b[2J\r")}`, `${GREETING}> first line!\n. \\x1b[2J\n. ‸你好 third line`);
  await repl.type("\r", ANSWERED);
  await repl.type(`"""\ra """ b\\\rd${UP}${HOME}>${DOWN}`, '> """\n. >a """ b\\\n. d‸');
  await repl.type('"""\r', /d"""\n.*reused, [\d.]+ s\]\n>$/s);
  expect(repl.sent()).toEqual(["first line!\n\x1b[2J\n你好 third line", '"""\n>a """ b\\\nd"""']);

  await repl.type(UP.repeat(4), "]\n> first line!\n. \\x1b[2J\n. 你好 third line‸");
  await repl.type(DOWN, ']\n> """\n. >a """ b\\\n. d"""‸');
  await repl.type(DOWN, "]\n> ‸");
  await repl.type(`fi${UP}`, "third line‸");
  await repl.type(DOWN, "]\n> fi‸");
});

onUnix("a message taller than the screen scrolls, and is shown once when it is sent", async () => {
  using repl = await open(200, 8);
  const words = numbered(30);
  await repl.type(paste(words.join("\n")), `${GREETING}↑ word26\n. word27\n. word28\n. word29‸`);
  await repl.type(UP.repeat(10), `${GREETING}↑ word19‸\n. word20\n. word21\n↓ word22`);
  await repl.type(PAGE_UP, `${GREETING}> ‸word0\n. word1\n. word2\n↓ word3`);
  expect((await repl.type("\r", ANSWERED)).match(/word\d+/g)).toEqual(words);
});

onUnix("bursts of keys and resizes draw a wrapped line once", async () => {
  using repl = await open(40, 24);
  const words = numbered(10).join(" ");
  await repl.type("x", "> x‸");
  for (const key of `\x7f${words}`) repl.child.terminal.write(key);
  await repl.type("", `${GREETING}> word0 word1 word2 word3 word4 word5\n  word6 word7 word8 word9‸`);
  await repl.type(`${LEFT.repeat(30)}${"y\x7f".repeat(200)}!`, "word4!‸ word5\n  word6 word7 word8 word9");
  await repl.resize(27);
  await repl.type("", `${GREETING}> word0 word1 word2 word3\n  word4!‸ word5 word6\n  word7 word8 word9`);
  await repl.resize(90, 10);
  await repl.type("\x7f", `${GREETING}> ${words.replace("4", "4‸")}`);
});

onUnix("Tab lists its choices, Ctrl-C can be taken back, and Ctrl-L clears the screen", async () => {
  using repl = await open(60, 20);
  await repl.type("/re\t", `${GREETING}/reset  /retry\n> /re‸`);
  await repl.type("\x03/set top\t\t", "\ntop-k  top-p\n> /set top-‸");
  await repl.type("\x03\x03", "top-p\n(Ctrl-D or /exit leaves)\n> ‸");
  await repl.type("\x19", "leaves)\n> /set top-‸");
  await repl.type("\x0c", /^> \/set top-$/);
});

onUnix("Ctrl-Z gives the terminal to the shell, and fg brings the message back", async () => {
  const chat = commandLine(["chat", await chatModel("kimi-linear"), "--no-state-cache"])
    .map(Bun.$.escape)
    .join(" ");
  using shell = startCommand(["bash", "--norc", "-i"], { PS1: "$ ", HISTFILE: "" });
  await shell.type("", "$ ‸");
  await shell.type(`${chat}\r`, `${GREETING}> ‸`);
  await shell.type(`one${ALT_ENTER}two${UP}`, "> one‸\n. two");
  await shell.type("\x1a", /Stopped.*\n\$$/s);
  await shell.type("fg\r", "\n> one‸\n. two");
  expect((await shell.type("!", "\n> one!‸\n. two")).match(/\. two/g)).toHaveLength(1);
  await shell.type("\x03\x04", "\n$ ‸");
});

/** Makes the model write words of a and b. */
const BABBLE = ["-n", "200", "--temp", "50", "--top-k", "3", "--seed", "1"].concat(
  [32, 97, 98].flatMap((id) => ["--logit-bias", `${id}=100`]),
);

onUnix.each([
  ["Markdown", "xterm", []],
  ["plain text", "xterm", ["--raw"]],
  ["thinking", "xterm", ["--think", "on"]],
  ["text on a dumb terminal", "dumb", []],
  ["thinking on a dumb terminal", "dumb", ["--think", "on"]],
])("%s wraps between words, but not in a pipe", async (_, TERM, flags) => {
  const args = ["chat", await chatModel("xtml"), "--no-state-cache", ...BABBLE, ...flags];
  const { out, err } = await waste(args, { input: "Hi\n" });
  const [line] = /^[ab ]{190,}$/m.exec(flags.includes("--think") ? err : out);
  using repl = start(args, { TERM }, 30, 40);
  await repl.type("", TERM === "dumb" ? /budget/ : "\n> ‸");
  const shown = await repl.type("Hi\r", /\[200 tokens/);
  expect(/^[ab\s]{150,}$/m.exec(shown)[0].match(/[ab]+/g)).toEqual(line.match(/[ab]+/g));
  if (TERM === "dumb") expect(repl.raw()).not.toContain("\x1b");
});

test.skipIf(!Bun.which("tmux"))("tmux, which wraps the cursor's row too, shows a message once", async () => {
  const socket = freshPath();
  const tmux = (...args) =>
    Bun.spawnSync(["tmux", "-u", "-f", "/dev/null", "-S", socket, ...args], { env: process.env }).stdout.toString();
  const text = () => tmux("capture-pane", "-p", "-S", "-").trimEnd();
  const command = commandLine(["chat", await chatModel("kimi-linear"), "--no-state-cache"]);
  tmux("new-session", "-d", "-x", "60", "-y", "20", ...command);
  try {
    await until(text, "\n>");
    // tmux scrolls by each row that it adds, so the editor needs something above it.
    tmux("send-keys", "/help", "Enter");
    await until(text, "leaves.\n>");
    const words = numbered(12);
    tmux("send-keys", words.join(" "));
    await until(text, "word11");
    const cursor = () => tmux("display-message", "-p", "#{cursor_x}").trim();
    for (const [columns, across, keys, column] of [
      [34, 5, ["Up", ...Array(16).fill("Right")], 31],
      [28, 4, ["Home"], 2],
      [22, 3, ["End"], 21],
      [53, 8, ["Left"], 26],
    ]) {
      tmux("resize-window", "-x", String(columns));
      const rows = words.map((word, at) => (at % across ? ` ${word}` : `\n  ${word}`)).join("");
      await until(text, `.\n>${rows.slice(2)}`);
      tmux("send-keys", ...keys);
      await until(cursor, new RegExp(`^${column}$`));
    }
  } finally {
    tmux("kill-server");
  }
});
