// Compiles every tier with each compiler named, with warnings as errors.

import os from "node:os";
import { compileTier } from "../src/native/compile.ts";
import { PORTABLE, TUNED_TIERS } from "../src/native/tiers.ts";

const STRICT = ["-c", "-ffreestanding", "-Wall", "-Wextra", "-Werror"];
const tiers = [
  ...TUNED_TIERS.filter(({ arch }) => arch === process.arch),
  { name: PORTABLE, folder: PORTABLE, flags: [] },
];

for (const compiler of process.argv.slice(2)) {
  for (const { name, folder, flags } of tiers) {
    compileTier([compiler], { folder, flags: [...flags, ...STRICT] }, os.devNull);
    console.log(`${name} is clean under ${compiler}`);
  }
}
