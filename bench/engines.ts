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
}

export interface Engine {
  name: string;
  /** The settings worth trying. */
  settings: string[];
  decode(setting: string, tokens: number): number;
  prefill(setting: string, tokens: number): number;
  /** For each time that `decode` ran, its share of the memory limit measured with it. */
  shares?: number[];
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
  const shares: number[] = [];
  return {
    name: kernels ? `${name} ${kernels}` : name,
    settings: [""],
    shares,
    decode(_, tokens) {
      const { decode } = bench("--prefill", 8, "-n", tokens);
      shares.push(decode.tok_per_s / decode.memory_limit_tok_per_s);
      return decode.tok_per_s;
    },
    prefill: (_, tokens) => bench("--prefill", tokens, "-n", 0).prefill_tok_per_s,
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
    decode: (setting, tokens) =>
      Number(/([\d.]+) tok\/s/.exec(call(setting, "run", prompt(8), "--raw", "-n", tokens, "--temp", 1).err)?.[1]),
    // It reports no prefill rate, so the time to load and run one token is taken off.
    prefill: (setting, tokens) =>
      (tokens - 1) / (call(setting, "eval", prompt(tokens)).seconds - call(setting, "eval", prompt(1)).seconds),
  };
}

export function llamaCpp(name: string, program: string, work: Work, gguf: string): Engine {
  const rate = (setting: string, prefill: number, decode: number): number => {
    const flags = [
      "-t",
      work.threads,
      "-p",
      prefill,
      "-n",
      decode,
      "-r",
      1,
      "--load-mode",
      "none",
      "-o",
      "json",
      ...setting.split(" "),
    ];
    // glibc then asks for huge pages, as waste does.
    return JSON.parse(run([program, "-m", gguf, ...flags], { GLIBC_TUNABLES: "glibc.malloc.hugetlb=1" }).out)[0].avg_ts;
  };
  return {
    name,
    settings: ["-fa on", "-fa off"],
    decode: (setting, tokens) => rate(setting, 0, tokens),
    prefill: (setting, tokens) => rate(setting, tokens, 0),
  };
}
