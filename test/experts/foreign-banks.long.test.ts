// A record of another conversion is found whenever it was put there, and a file that is only touched is no such record.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { openContainer } from "../../src/container/container.ts";
import { collectChecksums, isForeign, openRecords } from "../../src/container/record-checks.ts";
import { resolveContainer } from "../../src/convert/resolved-container.ts";
import { ModelFiles, readImage } from "../../src/index.ts";
import { closeWeights, openWeights } from "../../src/tensors/direct-file.ts";
import { KIMI, writeCheckpoint } from "../support/checkpoints.ts";
import {
  computeTo,
  converted,
  copyOf,
  digests,
  editFile,
  editJson,
  freshPath,
  waste,
  withEngine,
} from "../support/helpers.ts";
import { noisePng, visionContainer } from "../support/vision.ts";

const BANK = "experts-L1.bin";
const config = { ...KIMI, num_experts: 8, num_experts_per_token: 8 };
const source = writeCheckpoint(freshPath(), config);
const ours = await converted(source, { effort: "fast" });
const other = await converted(writeCheckpoint(freshPath(), config, { seed: 2 }), { effort: "fast" });
const RECORD = new ModelFiles(ours).plan.record;

const evaluate = (folder, ...flags) => waste(["eval", folder, "--ids", "1,2,3", "--json", ...flags]);
const touch = (folder, name) => fs.utimesSync(path.join(folder, name), 1, 1);

/** As the C engine's converter writes it. */
function withoutChecksums(folder) {
  const copy = copyOf(folder);
  editJson(copy, "manifest.json", (manifest) => {
    for (const entry of manifest.trunk) delete entry.crc32;
    delete manifest.record_crcs;
  });
  return copy;
}

test("another conversion's bank, copied in before the model is opened, is refused and repaired", async () => {
  const folder = copyOf(ours);
  fs.copyFileSync(path.join(other, BANK), path.join(folder, BANK));
  const complaint = expect.stringMatching(/of layer 1 .*another conversion/);
  expect(await evaluate(folder, "--no-verify")).toMatchObject({ code: 1, err: complaint });
  const { code, out, err } = await waste(["verify", folder]);
  expect([code, out + err]).toEqual([1, complaint]);
  expect((await waste(["verify", folder, "--repair", "--source", source])).code).toBe(0);
  expect(digests(folder)).toEqual(digests(ours));
});

test("a repair that writes other bytes lists their checksums", async () => {
  const folder = copyOf(ours);
  editJson(folder, "manifest.json", ({ origin }) => Object.assign(origin, { effort: "best" }));
  editFile(folder, BANK, (bytes) => bytes.fill(0));
  await waste(["verify", folder, "--repair", "--source", source]);
  expect(fs.readFileSync(path.join(folder, BANK))).not.toEqual(fs.readFileSync(path.join(ours, BANK)));
  expect([(await waste(["verify", folder])).code, (await evaluate(folder)).code]).toEqual([0, 0]);
});

test("a list of checksums of the wrong length is refused", async () => {
  const folder = copyOf(ours);
  editJson(folder, "manifest.json", ({ record_crcs }) => Object.assign(record_crcs, { 1: "AAAA" }));
  expect(await evaluate(folder)).toMatchObject({ code: 1, err: expect.stringContaining("record_crcs") });
});

test("without a list, a bank that is touched before its headers are read is told from one that is overwritten", () => {
  const folder = withoutChecksums(ours);
  const [stored] = resolveContainer(openContainer(folder)).banks;
  const file = openWeights(path.join(folder, BANK), false);
  const bank = openRecords(stored, new Map([[file.path, file]]));
  const isOverwritten = () => isForeign(bank, 5, file, fs.readFileSync(file.path).subarray(5 * RECORD));
  collectChecksums([bank]).next();
  touch(folder, BANK);
  expect(isOverwritten()).toBe(false);
  editFile(folder, BANK, () => fs.readFileSync(path.join(other, BANK)));
  expect(isOverwritten()).toBe(true);
  closeWeights(file);
});

test("an image tower without checksums outlasts a touch of the trunk, and not other weights", async () => {
  const folder = withoutChecksums((await visionContainer()).folder);
  const files = new ModelFiles(folder);
  await withEngine(folder, {}, async (engine) => {
    const see = async (seed) => {
      const image = await readImage(files, noisePng(30, 30, seed));
      return computeTo(engine, engine.newSequence(), [1, ...image.keys], { images: [image] });
    };
    touch(folder, "trunk.bin");
    expect((await see(1)).every(Number.isFinite)).toBe(true);
    const { offset } = files.container.trunk.findLast(({ name }) => name.includes("vision"));
    editFile(folder, "trunk.bin", (bytes) => bytes.fill(1, offset, offset + 4));
    await expect(see(2)).rejects.toThrow("has been overwritten");
  });
});
