// Defines a citty command whose flags are checked and typed. citty alone accepts unknown flags and drops repeated ones.

import fs from "node:fs";
import { type ArgsDef, type CommandDef, defineCommand, renderUsage } from "citty";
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

export interface Command<Own extends Flags> {
  name: string;
  description: string;
  /** Each argument's name and description. A name that ends in `?` is optional. */
  args: Record<string, string>;
  /** The common flags that apply. The others are refused. */
  uses: (keyof typeof COMMON)[];
  flags?: Own;
  /** Command lines, without the word `waste`. */
  examples?: string[];
  run(args: string[], values: CommonValues & Values<Own>, out: Output): void | Promise<void>;
}

/** For shell completions. */
export interface Described {
  name: string;
  description: string;
  flags: { name: string; description: string; hint?: string }[];
}

export type Defined = CommandDef & { described: Described };

export const exampleLines = (examples: string[]): string =>
  `\n\nEXAMPLES\n\n${examples.map((line) => `  waste ${line}\n`).join("")}`;

export const PLAN_FLAGS = ["budget", "ctx", "batch", "threads", "experts-per-token", "exact"] as const;
export const MODEL_FLAGS = [...PLAN_FLAGS, "cpus", "kernels", "verify", "no-verify", "mirror"] as const;

export const SPEED_FLAGS = ["draft", "no-speculate", "prefer-cached"] as const;
export const STATE_FLAGS = ["state-cache", "no-state-cache"] as const;

/** Each of these commands of the C engine takes all of these flags, so scripts pass them even where they do nothing. */
const C_ENGINE = {
  commands: ["run", "chat", "eval", "tokenize", "detokenize", "bench", "plan", "info", "version"],
  flags: "budget ctx n temp top-p top-k seed stop system raw file image threads cpus verify learn quiet json".split(
    " ",
  ),
};

export const needs = (command: string, argument: string): string =>
  `${command} needs ${argument.toUpperCase()}: ${argument === "model" ? "waste list shows the models that you have, and waste plan those that you can pull" : `see waste ${command} --help`}`;

export function command<Own extends Flags = Record<never, never>>(spec: Command<Own>): Defined {
  const names = Object.keys(spec.args);
  const flags = { ...COMMON, ...spec.flags, help: toggle("Show this help", "h") };
  const shown: ArgsDef = {};
  for (const name of names)
    shown[name.replace("?", "")] = { type: "positional", description: spec.args[name], required: !name.endsWith("?") };
  const own = [...Object.keys(spec.flags ?? {}), ...spec.uses].map((name) => ({ name, ...(flags as Flags)[name] }));
  for (const { name, description, hint, short } of own) {
    shown[name] = { type: hint ? "string" : "boolean", description, valueHint: hint, alias: short };
  }
  const accepted = [...own.map(({ name }) => name), ...(C_ENGINE.commands.includes(spec.name) ? C_ENGINE.flags : [])];
  const foreign = (Object.keys(COMMON) as (keyof typeof COMMON)[]).filter((name) => !accepted.includes(name));
  const required = names.filter((name) => !name.endsWith("?")).length;
  const meta = { name: spec.name, description: spec.description };

  const defined = defineCommand({
    meta,
    async run({ data }) {
      const { values, args } = parseFlags(data as string[], flags, required);
      const out = new Output(values.quiet === true);
      if (values.help) {
        const examples = spec.examples ? exampleLines(spec.examples) : "";
        return out.help((await renderUsage({ meta, args: shown }, { meta: { name: "waste" } })) + examples);
      }
      refuseFlags(values, foreign, `means nothing to ${spec.name}: see waste ${spec.name} --help`);
      refuseConflicts(values);
      const missing = names[args.length];
      if (missing && !missing.endsWith("?")) throw new UsageError(needs(spec.name, missing));
      const extra = args[names.length];
      if (extra !== undefined) {
        const isDocument = spec.uses?.includes("file") && fs.existsSync(extra);
        const advice = isDocument ? "put a prompt in quotes, and --file before a document" : "put a prompt in quotes";
        throw new UsageError(`unexpected argument "${extra}": ${advice}`);
      }
      await spec.run(args, values as CommonValues & Values<Own>, out);
    },
  });
  return { ...defined, described: { ...meta, flags: own } };
}

/** What `run`, `chat` and `batch` take besides their prompts and sampling. */
export const GENERATING_FLAGS = [
  ...MODEL_FLAGS,
  ...SPEED_FLAGS,
  ...STATE_FLAGS,
  "learn",
  "trace",
  "json",
  "quiet",
] as const;
