// Inputs that would give a poor container: a download that stopped, and a calibration file with too little text.

import { expect, test } from "bun:test";
import fs from "node:fs";
import { tokensFor } from "../../src/convert/calibrate/corpus.ts";
import { defineNetwork } from "../../src/models/families/registry.ts";
import { KIMI, writeCheckpoint } from "../support/checkpoints.ts";
import { converted, editFile, freshPath, LOSSLESS, waste } from "../support/helpers.ts";

const dataStart = (bytes) => 8 + Number(bytes.readBigUInt64LE());

test.each([
  [
    "in the middle of a matrix",
    (bytes) =>
      bytes.fill(
        0,
        dataStart(bytes) + 3 * 2 * KIMI.hidden_size + 6,
        dataStart(bytes) + 2 * KIMI.hidden_size * KIMI.vocab_size,
      ),
  ],
  ["after the header", (bytes) => bytes.fill(0, dataStart(bytes))],
])("a download that stopped %s is refused", async (_, stop) => {
  const [source, out] = [writeCheckpoint(freshPath(), KIMI), freshPath()];
  editFile(source, "model.safetensors", stop);
  const { code, err } = await waste(["convert", source, out]);
  expect([code, err]).toEqual([1, expect.stringContaining("download the checkpoint again")]);
  expect(fs.readdirSync(out)).not.toContain("manifest.json");
});

test("rows of zeros that pad an embedding are no damage", async () => {
  const notices = [];
  const edit = (tensors) => tensors["model.embed_tokens.weight"].data.fill(0, 400 * KIMI.hidden_size);
  await converted(writeCheckpoint(freshPath(), KIMI, { edit }), {
    ...LOSSLESS,
    onNotice: (text) => notices.push(text),
  });
  expect(notices).toEqual([]);
});

test.each([
  ["one scattered weight", 20, (row) => row.fill(0).fill(0x3c00, 20, 21)],
  ["a few rows", 2, (row) => row.fill(0, 20)],
])("dead neurons at an expert's end are no damage: %s", async (_, deadRows, thin) => {
  const width = KIMI.hidden_size;
  const edit = (tensors) => {
    const { data } = tensors[Object.keys(tensors).find((name) => name.endsWith("experts.0.w1.weight"))];
    const firstDead = data.length - deadRows * width;
    thin(data.fill(0, firstDead).subarray(firstDead - width, firstDead));
  };
  const source = writeCheckpoint(freshPath(), { ...KIMI, moe_intermediate_size: 32 }, { edit });
  expect((await waste(["convert", source, freshPath(), "--experts", "source", "--no-calibrate"])).code).toBe(0);
});

test("the built-in text fills up a short calibration file", async () => {
  const file = freshPath("text");
  fs.writeFileSync(file, "x");
  const config = { ...KIMI, hidden_size: 128 };
  const source = writeCheckpoint(freshPath(), config);
  const { json } = await waste(["convert", source, freshPath(), "--calibrate", file, "--effort", "fast", "--json"]);
  expect(json.calibration.tokens).toBeGreaterThanOrEqual(tokensFor(defineNetwork(config, "a test")));
});
