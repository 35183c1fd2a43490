// What a command declares, and how its command line is checked against that. citty only lays out the help, because its
// parser accepts unknown flags and drops repeated ones.

import fs from "node:fs";
import { type ArgsDef, renderUsage } from "citty";
import {
  COMMON,
  type CommonValues,
  type Flags,
  parseFlags,
  refuseConflicts,
  refuseFlags,
  toggle,
  UsageError,
  type Values,
} from "./flags.ts";
import { Output } from "./output.ts";

export interface Command<Own extends Flags = Flags> {
  description: string;
  /** Each argument's name and description. A name that ends in `?` is optional. */
  args?: Record<string, string>;
  /** The common flags that apply. The others are refused. */
  uses?: readonly (keyof typeof COMMON)[];
  /** The flags that only this command has. */
  flags?: Own;
  /** Command lines, without the word `waste`. */
  examples?: string[];
  run(args: string[], values: CommonValues & Values<Own>, out: Output): void | Promise<void>;
}

/** Infers the type of `values` from a command's flags. */
export const command = <Own extends Flags = Record<never, never>>(spec: Command<Own>): Command => spec as Command;

/** Each of these commands of the C engine takes all of these flags, so scripts pass them even where they do nothing. */
const C_ENGINE = {
  commands: ["run", "chat", "eval", "tokenize", "detokenize", "bench", "plan", "info", "version"],
  flags: "budget ctx n temp top-p top-k seed stop system raw file image threads cpus verify learn quiet json".split(
    " ",
  ),
};

export const exampleLines = (examples: string[]): string =>
  `\n\nEXAMPLES\n\n${examples.map((line) => `  waste ${line}\n`).join("")}`;

export const missingArgument = (command: string, argument: string): UsageError =>
  new UsageError(
    `${command} needs ${argument.toUpperCase()}: ${argument === "model" ? "waste list shows the models that you have, and waste plan those that you can pull" : `see waste ${command} --help`}`,
  );

/** The flags that a command's help and completions list. */
export const flagsOf = ({ flags, uses = [] }: Command): Flags => ({
  ...flags,
  ...Object.fromEntries(uses.map((name) => [name, COMMON[name]])),
});

async function helpFor(name: string, spec: Command): Promise<string> {
  const args: ArgsDef = {};
  for (const [arg, description] of Object.entries(spec.args ?? {}))
    args[arg.replace("?", "")] = { type: "positional", description, required: !arg.endsWith("?") };
  for (const [flag, { description, hint, short }] of Object.entries(flagsOf(spec)))
    args[flag] = {
      type: hint ? "string" : "boolean",
      description,
      valueHint: hint,
      alias: flag.length === 1 ? flag : short,
    };
  const usage = await renderUsage({ meta: { name, description: spec.description }, args }, { meta: { name: "waste" } });
  return usage + (spec.examples ? exampleLines(spec.examples) : "");
}

/** `words` is the command line after the command's name. */
export async function runCommand(name: string, spec: Command, words: string[]): Promise<void> {
  const argNames = Object.keys(spec.args ?? {});
  const required = argNames.filter((arg) => !arg.endsWith("?"));
  const { values, args } = parseFlags(
    words,
    { ...COMMON, ...spec.flags, help: toggle("Show this help", "h") },
    required.length,
  );
  const out = new Output(values.quiet === true);
  if (values.help) return out.help(await helpFor(name, spec));
  const accepted = [...Object.keys(flagsOf(spec)), ...(C_ENGINE.commands.includes(name) ? C_ENGINE.flags : [])];
  const foreign = (Object.keys(COMMON) as (keyof typeof COMMON)[]).filter((flag) => !accepted.includes(flag));
  refuseFlags(values, foreign, `means nothing to ${name}: see waste ${name} --help`);
  refuseConflicts(values);
  if (args.length < required.length) throw missingArgument(name, required[args.length]);
  const extra = args[argNames.length];
  if (extra !== undefined) {
    const isDocument = spec.uses?.includes("file") && fs.existsSync(extra);
    const advice = isDocument ? "put a prompt in quotes, and --file before a document" : "put a prompt in quotes";
    throw new UsageError(`unexpected argument "${extra}": ${advice}`);
  }
  await spec.run(args, values, out);
}
