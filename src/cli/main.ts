#!/usr/bin/env bun
// The `waste` command. It exits with 0, with 1 when the work fails, or with 2 when the command line is wrong.

import { type CommandDef, renderUsage, runCommand } from "citty";
import { reasonOf, WasteError } from "../errors.ts";
import { UsageError } from "./flags.ts";
import { Output, oneLine, PipeClosed, writeError } from "./output.ts";
import { exitOnSignals } from "./signals.ts";

const COMMANDS: Record<string, () => Promise<{ default: CommandDef }>> = {
  run: () => import("./commands/run.ts"),
  chat: () => import("./commands/chat.ts"),
  serve: () => import("./commands/serve.ts"),
  batch: () => import("./commands/batch.ts"),
  eval: () => import("./commands/eval.ts"),
  tokenize: () => import("./commands/tokenize.ts"),
  detokenize: () => import("./commands/detokenize.ts"),
  info: () => import("./commands/info.ts"),
  plan: () => import("./commands/plan.ts"),
  bench: () => import("./commands/bench.ts"),
  perplexity: () => import("./commands/perplexity.ts"),
  pull: () => import("./commands/pull.ts"),
  list: () => import("./commands/list.ts"),
  rm: () => import("./commands/rm.ts"),
  forget: () => import("./commands/forget.ts"),
  verify: () => import("./commands/verify.ts"),
  convert: () => import("./commands/convert.ts"),
  synth: () => import("./commands/synth.ts"),
  version: () => import("./commands/version.ts"),
};

async function usage(): Promise<string> {
  const subCommands = Object.entries(COMMANDS).map(([name, load]) => [name, async () => (await load()).default]);
  const description = "Runs mixture-of-experts models far larger than RAM";
  return renderUsage({ meta: { name: "waste", description }, subCommands: Object.fromEntries(subCommands) });
}

async function main([first, ...rest]: string[]): Promise<void> {
  if (first === "help" && rest.length > 0) return main([rest[0], "--help"]);
  if (["-h", "--help", "help"].includes(first)) return new Output(false).help(await usage());
  if (first === undefined && process.stdin.isTTY && process.stderr.isTTY) return main(["chat"]);
  const name = first === "--version" ? "version" : first;
  if (!Object.hasOwn(COMMANDS, name)) {
    const problem = first === undefined ? "no command was given" : `unknown command "${first}"`;
    throw new UsageError(`${problem}: choose from ${Object.keys(COMMANDS).join(", ")}, or see waste --help`);
  }
  await runCommand((await COMMANDS[name]()).default, { rawArgs: [], data: rest });
}

exitOnSignals();

try {
  await main(process.argv.slice(2));
  process.exit(0);
} catch (error) {
  if (error instanceof PipeClosed) process.exit(0);
  writeError(`waste: ${oneLine(reasonOf(error))}\n`);
  process.exit(error instanceof UsageError || (error instanceof WasteError && error.code === "argument") ? 2 : 1);
}
