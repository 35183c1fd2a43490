// Builds the x86-64 tiers that this CPU lacks as shared libraries on emulated intrinsics, so that any CPU with AVX2 can
// test them: pass the folder that it fills to the tests as WASTE_EMULATED_TIERS.

import fs from "node:fs";
import path from "node:path";
import { compileTier, findCompiler } from "../src/native/build/compile.ts";
import { cpuFeatures } from "../src/native/build/link.ts";
import { TUNED_TIERS } from "../src/native/build/tiers.ts";

const FLAGS = ["-mavx2", "-mfma", "-mf16c", "-Wno-psabi", "-shared", "-fPIC", "-lm"];

const [out] = process.argv.slice(2);
fs.mkdirSync(out, { recursive: true });
for (const { name, arch, folder, needs } of TUNED_TIERS) {
  const library = path.join(out, `${name}.so`);
  fs.rmSync(library, { force: true });
  if (arch !== "x64" || needs.every((feature) => cpuFeatures().has(feature))) continue;
  const header = `${import.meta.dir}/../test/support/emulated-${needs.includes("avx512f") ? "avx512" : name}.h`;
  compileTier(findCompiler() ?? ["cc"], { folder, flags: ["-include", header, ...FLAGS] }, library);
}
