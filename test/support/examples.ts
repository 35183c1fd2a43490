// Runs the examples of a library.md on a tiny K3.

import { expect } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { freshPath, ROOT } from "./helpers.ts";
import { noisePng, visionContainer } from "./vision.ts";

/** What the examples print, in the page's order. */
const OUTPUTS = [/ \d+$/, /512 logits.*argument$/s, /^(true|false)$/, /\[\]$/];

export async function expectExamplesToRun(page) {
  const cwd = freshPath();
  const { folder, checkpoint } = await visionContainer();
  fs.cpSync(folder, path.join(cwd, "k3"), { recursive: true });
  fs.cpSync(checkpoint, path.join(cwd, "checkpoint"), { recursive: true });
  fs.writeFileSync(path.join(cwd, "photo.png"), noisePng(40, 40, 1));
  const outputs = [...fs.readFileSync(page, "utf8").matchAll(/```ts\n(import .*?)```/gs)].map(([, code]) => {
    fs.writeFileSync(
      path.join(cwd, "example.ts"),
      code.replace('"waste"', JSON.stringify(path.join(ROOT, "src/index.ts"))),
    );
    const { stdout, stderr, exitCode } = Bun.spawnSync([process.execPath, "example.ts"], {
      cwd,
      env: process.env,
      timeout: 60_000,
    });
    expect([String(stderr), exitCode]).toEqual(["", 0]);
    return String(stdout).trim();
  });
  expect(outputs).toEqual(OUTPUTS.map((pattern) => expect.stringMatching(pattern)));
}
