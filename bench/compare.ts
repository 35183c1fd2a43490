// Times waste, an earlier waste, the C engine and llama.cpp in alternation on the same dimensions, and prints the ratios.
// docs/performance.md says how to run it. The peers are programs built elsewhere.

import { parseArgs } from "node:util";
import { threeDigits } from "../src/bench/chart.ts";
import { spreadOf } from "../src/bench/spread.ts";
import { range } from "../src/util/units.ts";
import { cEngine, type Engine, llamaCpp, type Rates, waste } from "./engines.ts";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    waste: { type: "string", default: "dist/waste" },
    earlier: { type: "string" },
    "earlier-container": { type: "string" },
    "c-engine": { type: "string" },
    "llama-cpp": { type: "string" },
    gguf: { type: "string" },
    kernels: { type: "string" },
    budget: { type: "string" },
    threads: { type: "string", default: "2" },
    rounds: { type: "string", default: "3" },
    prefill: { type: "string", default: "256" },
    decode: { type: "string", default: "48" },
    together: { type: "string" },
  },
});
if (positionals.length !== 1 || Boolean(values["llama-cpp"]) !== Boolean(values.gguf)) {
  console.error(`usage: bun bench/compare.ts CONTAINER [--waste PATH] [--earlier PATH [--earlier-container DIR]]
       [--c-engine PATH] [--llama-cpp LLAMA_BATCHED_BENCH --gguf FILE] [--kernels TIER,...]
       [--budget SIZE] [--threads N] [--rounds N] [--prefill N] [--decode N] [--together SEQUENCES]`);
  process.exit(2);
}

const work = {
  container: positionals[0],
  threads: values.threads,
  budget: values.budget,
  prefill: Number(values.prefill),
  decode: Number(values.decode),
};
const tiers = values.kernels?.split(",") ?? [undefined];
const ours = tiers.map((tier) => waste("waste", values.waste, work, tier));
const engines: Engine[] = [...ours];
const earlierWork = { ...work, container: values["earlier-container"] ?? work.container };
for (const tier of tiers) if (values.earlier) engines.push(waste("earlier", values.earlier, earlierWork, tier));
if (values["c-engine"]) engines.push(cEngine(values["c-engine"], work));
if (values["llama-cpp"] && values.gguf) engines.push(llamaCpp(values["llama-cpp"], work, values.gguf));

function withRange(figures: number[], unit: string): string {
  const { median, min, max } = spreadOf(figures);
  return `${threeDigits(median)}${unit} (${threeDigits(min)} to ${threeDigits(max)})`;
}

const PHASES = ["prefill", "decode"] as const;
type Trial = { setting: string; rounds: Rates[] };
const ratesOf = ({ rounds }: Trial, phase: (typeof PHASES)[number]): number[] => rounds.map((rates) => rates[phase]);
const medianOf = (...args: Parameters<typeof ratesOf>): number => spreadOf(ratesOf(...args)).median;
const bestOf = (trials: Trial[], phase: (typeof PHASES)[number]): Trial =>
  trials.reduce((a, b) => (medianOf(b, phase) > medianOf(a, phase) ? b : a));

// The first round tries every setting. A peer can take minutes, so only those that won a phase go on.
const runs = engines.map((engine) => ({
  engine,
  trials: engine.settings.map((setting): Trial => ({ setting, rounds: [] })),
}));
for (const _ of range(Number(values.rounds)))
  for (const run of runs) {
    for (const { setting, rounds } of run.trials) rounds.push(run.engine.measure(setting));
    run.trials = [...new Set(PHASES.map((phase) => bestOf(run.trials, phase)))];
  }

console.log(`${work.prefill} + ${work.decode} tokens on ${work.threads} threads, median of ${values.rounds} rounds`);
for (const phase of PHASES) {
  console.log(phase);
  for (const { engine, trials } of runs) {
    const best = bestOf(trials, phase);
    // A ratio of medians, so that it agrees with the rates beside it.
    const ratios = runs
      .slice(0, ours.includes(engine) ? 0 : ours.length)
      .map((own) => `${own.engine.name} is ${threeDigits(medianOf(own.trials[0], phase) / medianOf(best, phase))}x`);
    const percents = best.rounds.flatMap(({ memoryShare }) =>
      memoryShare && phase === "decode" ? 100 * memoryShare : [],
    );
    const share = percents.length > 0 && `${withRange(percents, "%")} of the memory limit`;
    const notes = [best.setting, share, ...ratios].filter(Boolean).join(", ");
    console.log(`  ${engine.name.padEnd(18)}${withRange(ratesOf(best, phase), " tok/s").padEnd(30)}${notes}`.trimEnd());
  }
}

if (values.together) {
  console.log(`${values.together} sequences together against one, median of ${values.rounds} rounds`);
  for (const { name, gainTogether } of engines) {
    if (!gainTogether) continue;
    const gains = range(Number(values.rounds)).map(() => gainTogether(Number(values.together), 16));
    console.log(`  ${name.padEnd(18)}${withRange(gains, "x")}`);
  }
}
