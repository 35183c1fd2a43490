// Builds dist/waste: the TypeScript, its threads and the kernels of every tier, in one executable.
// With --arch it builds for Linux on the other architecture.

import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { buildKernelCode } from "./src/native/compile.ts";
import { PORTABLE, PORTABLE_COST } from "./src/native/tiers.ts";
import { WORKERS } from "./src/workers.ts";

const { values } = parseArgs({ options: { out: { type: "string" }, arch: { type: "string", default: process.arch } } });
const { arch } = values;
if (arch !== "x64" && arch !== "arm64") throw new Error(`--arch is x64 or arm64, not ${arch}`);
const native = arch === process.arch;
const outfile = path.resolve(
  values.out ?? path.join(import.meta.dir, "dist", native ? "waste" : `waste-linux-${arch}`),
);
const root = path.join(import.meta.dir, "src");

const code = buildKernelCode(arch);
const tiers = Object.keys(code.objects);
if (code.problem) {
  const cost =
    tiers.length === 0
      ? `Only the portable kernels are in this build, and ${PORTABLE_COST}.`
      : "A tier is missing from this build.";
  console.warn(`warning: ${code.problem}\n${cost}`);
}

fs.mkdirSync(path.dirname(outfile), { recursive: true });
await Bun.build({
  entrypoints: ["cli/main", ...Object.values(WORKERS)].map((name) => path.join(root, `${name}.ts`)),
  root,
  define: { EMBEDDED_KERNELS: JSON.stringify(code) },
  minify: { whitespace: true, syntax: true },
  compile: {
    outfile,
    ...(!native && { target: `bun-linux-${arch}` as const }),
    autoloadDotenv: false,
    autoloadBunfig: false,
  },
});
console.error(`built ${path.relative(".", outfile)} with the kernels ${[...tiers, PORTABLE].join(", ")}`);
