// How to get a rate in tokens per second out of each engine.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { openContainer } from "../src/container/container.ts";
import { formatUsage, USAGE_FILE } from "../src/experts/use-counts.ts";
import { range } from "../src/util/units.ts";

export interface Work {
  container: string;
  threads: string;
  /** Without one, every expert is cached. */
  budget: string | undefined;
  /** The tokens of the prompt, and those that are decoded after it. */
  prefill: number;
  decode: number;
}

/** Tokens per second, and for waste the share of the memory limit that its decoding reached. */
export type Rates = Record<"prefill" | "decode", number> & { memoryShare?: number };

export interface Engine {
  name: string;
  /** The settings worth trying. */
  settings: string[];
  measure(setting: string): Rates;
  /** How many times the tokens of one sequence several give together. */
  gainTogether?(sequences: number, tokens: number): number;
}

function run(
  command: (string | number)[],
  env: Record<string, string> = {},
): { out: string; err: string; seconds: number } {
  const started = performance.now();
  const { success, stdout, stderr } = Bun.spawnSync(command.map(String), {
    env: { ...process.env, ...env },
    stdin: "ignore",
  });
  if (!success) throw new Error(`${command[0]} failed: ${stderr.toString().trim().split("\n").at(-1)}`);
  return { out: stdout.toString(), err: stderr.toString(), seconds: (performance.now() - started) / 1000 };
}

export function waste(name: string, program: string, work: Work, kernels: string | undefined): Engine {
  const flags = [
    "--threads",
    work.threads,
    ...(kernels ? ["--kernels", kernels] : []),
    ...(work.budget ? ["--budget", work.budget] : []),
  ];
  const bench = (...args: (string | number)[]) =>
    JSON.parse(run([program, "bench", work.container, ...args, "--repeats", 1, "--json", ...flags]).out);
  return {
    name: kernels ? `${name} ${kernels}` : name,
    settings: [""],
    measure() {
      const { decode, prefill_tok_per_s } = bench("--prefill", work.prefill, "-n", work.decode);
      const memoryShare = decode.tok_per_s / decode.memory_limit_tok_per_s;
      return { prefill: prefill_tok_per_s, decode: decode.tok_per_s, memoryShare };
    },
    gainTogether(sequences, tokens) {
      const { points } = bench("--sweep", "parallel", "--parallel", sequences, "--prefill", 4, "-n", tokens);
      if (points.at(-1).parallel !== sequences) throw new Error(`the budget has no room for ${sequences} sequences`);
      return points.at(-1).tok_per_s / points[0].tok_per_s;
    },
  };
}

/** Links to the container's files, with a usage.waste that lists every expert if all are to be cached, and else none. */
function viewOf({ container, budget }: Work): string {
  const view = fs.mkdtempSync(path.join(os.tmpdir(), "waste-compare-"));
  process.once("exit", () => fs.rmSync(view, { recursive: true }));
  for (const name of fs.readdirSync(container))
    if (name !== USAGE_FILE) fs.symlinkSync(path.resolve(container, name), path.join(view, name));
  const all = openContainer(container).banks.flatMap(({ layer, experts }) =>
    range(experts).map((expert) => ({ layer, expert, count: 1 })),
  );
  if (!budget) fs.writeFileSync(path.join(view, USAGE_FILE), formatUsage(all));
  return view;
}

export function cEngine(program: string, work: Work): Engine {
  const view = viewOf(work);
  const budget =
    work.budget ?? Math.floor(0.8 * JSON.parse(run([program, "plan", view, "--json"]).out).usable_ram_bytes);
  const call = (setting: string, command: string, ...args: (string | number)[]) =>
    run(
      [program, command, view, ...args, "--threads", work.threads, "--budget", budget],
      Object.fromEntries([setting.split("=")]),
    );
  // Each digit and each comma is a token.
  const prompt = (tokens: number): string =>
    range(tokens)
      .map((i) => (i % 2 ? "," : (i * 7) % 10))
      .join("");
  return {
    name: "C engine",
    settings: ["WASTE_XPAR=0", "WASTE_XPAR=1"],
    measure(setting) {
      const { err } = call(setting, "run", prompt(work.prefill), "--raw", "-n", work.decode, "--temp", 1);
      // It reports no prefill rate, so the time to load and run one token is taken off.
      const seconds = call(setting, "eval", prompt(work.prefill)).seconds - call(setting, "eval", prompt(1)).seconds;
      return { prefill: (work.prefill - 1) / seconds, decode: Number(/([\d.]+) tok\/s/.exec(err)?.[1]) };
    },
  };
}

/** `program` is llama-batched-bench, which times a prompt and the decoding after it in one run. */
export function llamaCpp(program: string, { threads, prefill, decode }: Work, gguf: string): Engine {
  const sizes = ["-t", threads, "-c", prefill + decode, "-npp", prefill, "-ntg", decode, "-npl", 1];
  const command = [program, "-m", gguf, ...sizes, "--load-mode", "none", "--output-format", "jsonl"];
  return {
    name: "llama.cpp",
    settings: ["-fa on", "-fa off"],
    measure(setting) {
      // glibc then asks for huge pages, as waste does.
      const { out } = run([...command, ...setting.split(" ")], { GLIBC_TUNABLES: "glibc.malloc.hugetlb=1" });
      const { speed_pp, speed_tg } = JSON.parse(out);
      return { prefill: speed_pp, decode: speed_tg };
    },
  };
}
