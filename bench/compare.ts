// Times waste, the C engine and llama.cpp in alternation on the same dimensions, and prints the ratios.
// docs/performance.md says how to run it. The peers are programs built elsewhere.

import { parseArgs } from "node:util";
import { threeDigits } from "../src/bench/chart.ts";
import { spreadOf } from "../src/bench/spread.ts";
import { cEngine, type Engine, llamaCpp, waste } from "./engines.ts";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    waste: { type: "string", default: "dist/waste" },
    "c-engine": { type: "string" },
    "llama-bench": { type: "string" },
    gguf: { type: "string" },
    kernels: { type: "string" },
    budget: { type: "string" },
    threads: { type: "string", default: "2" },
    rounds: { type: "string", default: "3" },
    prefill: { type: "string", default: "256" },
    decode: { type: "string", default: "48" },
  },
});
if (positionals.length !== 1 || Boolean(values["llama-bench"]) !== Boolean(values.gguf)) {
  console.error(`usage: bun bench/compare.ts CONTAINER [--c-engine PATH] [--llama-bench PATH --gguf FILE] [--waste PATH]
       [--kernels TIER,...] [--budget SIZE] [--threads N] [--rounds N] [--prefill N] [--decode N]`);
  process.exit(2);
}

const work = {
  container: positionals[0],
  threads: values.threads,
  budget: values.budget,
  prefill: Number(values.prefill),
  decode: Number(values.decode),
};
const ours = (values.kernels?.split(",") ?? [undefined]).map((tier) => waste(values.waste, work, tier));
const engines: Engine[] = [...ours];
if (values["c-engine"]) engines.push(cEngine(values["c-engine"], work));
if (values["llama-bench"] && values.gguf) engines.push(llamaCpp(values["llama-bench"], work, values.gguf));

for (const task of (["decode", "prefill"] as const).filter((task) => work[task] > 0)) {
  const tokens = work[task];
  const runs = engines.map((engine) => ({ engine, setting: bestSetting(engine, task, tokens), rates: [] as number[] }));
  for (let round = 0; round < Number(values.rounds); round++)
    for (const { engine, setting, rates } of runs) rates.push(engine[task](setting, tokens));
  console.log(`${task} of ${tokens} tokens on ${work.threads} threads, median of ${values.rounds} rounds`);
  for (const { engine, setting, rates } of runs) {
    const { median, min, max } = spreadOf(rates);
    const ratios = runs.slice(0, ours.includes(engine) ? 0 : ours.length).map((own) => {
      const ratio = spreadOf(rates.map((rate, round) => own.rates[round] / rate)).median;
      return `${own.engine.name} is ${threeDigits(ratio)}x`;
    });
    const figure = `${threeDigits(median)} tok/s (${threeDigits(min)} to ${threeDigits(max)})`;
    console.log(
      `  ${engine.name.padEnd(14)}${figure.padEnd(30)}${[setting, ...ratios].filter(Boolean).join(", ")}`.trimEnd(),
    );
  }
}

/** Found on a shorter run, since a peer can take minutes. */
function bestSetting(engine: Engine, task: "decode" | "prefill", tokens: number): string {
  if (engine.settings.length === 1) return engine.settings[0];
  const trial = Math.min(tokens, task === "decode" ? 16 : 32);
  const rates = engine.settings.map((setting) => engine[task](setting, trial));
  return engine.settings[rates.indexOf(Math.max(...rates))];
}
