// Every command, loaded when it is asked for.

import type { Defined } from "./command.ts";

export const COMMANDS: Record<string, () => Promise<{ default: Defined }>> = {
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
  doctor: () => import("./commands/doctor.ts"),
  completions: () => import("./commands/completions.ts"),
  version: () => import("./commands/version.ts"),
};
