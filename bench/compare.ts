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
       [--kernels TIER] [--budget SIZE] [--threads N] [--rounds N] [--prefill N] [--decode N]`);
  process.exit(2);
}

const work = {
  container: positionals[0],
  threads: values.threads,
  budget: values.budget,
  prefill: Number(values.prefill),
  decode: Number(values.decode),
};
const engines: Engine[] = [waste(values.waste, work, values.kernels)];
if (values["c-engine"]) engines.push(cEngine(values["c-engine"], work));
if (values["llama-bench"] && values.gguf) engines.push(llamaCpp(values["llama-bench"], work, values.gguf));

for (const task of (["decode", "prefill"] as const).filter((task) => work[task] > 0)) {
  // The first round tries each of an engine's settings, and the later ones keep its best.
  const runs = engines.map((engine) => ({ engine, settings: engine.settings, rates: [] as number[] }));
  for (let round = 0; round < Number(values.rounds); round++) {
    for (const run of runs) {
      const tried = run.settings.map((setting) => ({ setting, rate: run.engine[task](setting) }));
      const [best] = tried.sort((a, b) => b.rate - a.rate);
      run.settings = [best.setting];
      run.rates.push(best.rate);
    }
  }
  console.log(`${task} of ${work[task]} tokens on ${work.threads} threads, median of ${values.rounds} rounds`);
  for (const { engine, settings, rates } of runs) {
    const { median, min, max } = spreadOf(rates);
    const ratio = spreadOf(rates.map((rate, round) => runs[0].rates[round] / rate)).median;
    const versus = engine === engines[0] ? "" : `waste is ${threeDigits(ratio)}x`;
    const figure = `${threeDigits(median)} tok/s (${threeDigits(min)} to ${threeDigits(max)})`;
    console.log(`  ${engine.name.padEnd(11)}${figure.padEnd(30)}${versus.padEnd(17)}${settings[0]}`.trimEnd());
  }
}
