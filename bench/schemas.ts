// How many real JSON Schemas are accepted, and whether they are held exactly.
//   bun bench/schemas.ts FOLDER [--each 50] [--seed 1] [--walks 3]
// It takes `--each` files at random from every dataset, which is a subfolder or the part of a name before `---`. A file is a schema, or
// has `schema` and `tests` as jsonschemabench's maskbench/data has. Ajv judges random walks through each grammar, and the
// grammar must take each valid test and no invalid one.

import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { parseExactly } from "../src/chat/json.ts";
import { pythonJsonAt } from "../src/chat/python-json.ts";
import { compileSchema } from "../src/chat/schemas/compile.ts";
import type { Shape } from "../src/chat/schemas/schema.ts";
import { reasonOf, WasteError } from "../src/util/errors.ts";
import { range } from "../src/util/units.ts";
import { ajvJudge, reaches, reachesValue, walk } from "../test/support/grammar-walks.ts";

interface Sample {
  schema: unknown;
  tests?: { valid: boolean; data: unknown }[];
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    each: { type: "string", default: "50" },
    seed: { type: "string", default: "1" },
    walks: { type: "string", default: "3" },
  },
});
const [folder] = positionals;
if (!folder) throw new Error("usage: bun bench/schemas.ts FOLDER [--each 50] [--seed 1] [--walks 3]");

const counts: Record<string, number> = {};
function count(what: string, detail?: string): void {
  counts[what] = (counts[what] ?? 0) + 1;
  if (detail) console.log(`${what}: ${detail.slice(0, 400)}`);
}

/** Ajv does not know draft 4, in which an exclusive bound is a flag on the inclusive one. */
function judgeOf(schema: unknown): (value: unknown) => boolean {
  const upgraded = JSON.parse(JSON.stringify(schema), (_key, part) => {
    for (const [flag, bound] of Object.entries({ exclusiveMinimum: "minimum", exclusiveMaximum: "maximum" }))
      if (typeof part?.[flag] === "boolean") part[flag] = part[flag] ? part[bound] : undefined;
    return part;
  });
  return ajvJudge({ $id: upgraded.id, ...upgraded }, /2019|2020/.test(upgraded.$schema));
}

function check(file: string, { schema, tests = [] }: Sample, shape: Shape): void {
  for (const test of tests) {
    const text = pythonJsonAt(test, "data");
    if (test.valid ? reachesValue(shape, test, "data") : !reaches(shape, text))
      count(test.valid ? "valid tests taken" : "invalid tests refused");
    else count(test.valid ? "VALID TESTS OUT OF REACH" : "INVALID TESTS TAKEN", `${file} ${text}`);
  }
  const texts = range(Number(values.walks)).map((seed) => walk(shape, seed, "json", 5000));
  const isValid = texts.length > 0 ? judgeOf(schema) : undefined;
  for (const text of texts)
    if (text === undefined) count("walks that did not end");
    else if (isValid?.(JSON.parse(text))) count("valid walks");
    else count("INVALID WALKS", `${file} ${JSON.stringify(Object(isValid).errors.at(-1))} ${text}`);
}

const rank = (file: string): number => Bun.hash.xxHash32(file, Number(values.seed));
const datasets = Map.groupBy([...new Bun.Glob("**/*.json").scanSync(folder)].sort(), (file) =>
  /\/|---/.test(file) ? file.split(/\/|---/)[0] : "others",
);
const milliseconds: number[] = [];
const rows = [...datasets].map(([dataset, all]) => {
  const files = all.sort((a, b) => rank(a) - rank(b)).slice(0, Number(values.each));
  let accepted = 0;
  for (const file of files) {
    const given = Object(parseExactly(fs.readFileSync(path.join(folder, file), "utf8")));
    const sample: Sample = "schema" in given && ("tests" in given || "meta" in given) ? given : { schema: given };
    const start = performance.now();
    let shape: Shape | undefined;
    try {
      shape = compileSchema(sample.schema, file);
      accepted++;
    } catch (error) {
      if (!(error instanceof WasteError)) throw error;
      console.log(`refused: ${error.message.slice(0, 200)}`);
    }
    milliseconds.push(performance.now() - start);
    try {
      if (shape) check(file, sample, shape);
    } catch (error) {
      count("NOT JUDGED", `${file} ${reasonOf(error)}`);
    }
  }
  return { dataset, schemas: files.length, accepted };
});

console.table(rows);
console.table(counts);
const accepted = rows.reduce((sum, row) => sum + row.accepted, 0);
const { length } = milliseconds.sort((a, b) => a - b);
const [median, p99, slowest] = [0.5, 0.99, 1].map((share) => milliseconds[Math.floor(share * (length - 1))].toFixed(0));
console.log(`${accepted} of ${length} accepted (${((100 * accepted) / length).toFixed(1)}%)`);
console.log(`compiled or refused in ${median} ms at the median, ${p99} at the 99th percentile and ${slowest} at most`);
