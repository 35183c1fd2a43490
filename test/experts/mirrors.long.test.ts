// What the manual promises of mirrors, and that no other conversion's bytes ever reach an answer.

import { dlopen } from "bun:ffi";
import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { Model, ModelFiles } from "../../src/index.ts";
import { range } from "../../src/util/units.ts";
import { KIMI, WIDE_KIMI } from "../support/checkpoints.ts";
import { copyOf, editFile, editJson, LOSSLESS, randomContainer, waste } from "../support/helpers.ts";
import { post, startServer } from "../support/server.ts";

const PROMPT = "The quick brown fox jumps over 13 lazy dogs! Sphinx of black quartz, judge my vow?";
const onLinux = test.skipIf(process.platform !== "linux");

/** Every token uses every expert. */
async function twoConversions(keys, formats) {
  const config = { ...KIMI, num_experts_per_token: keys.num_experts, num_shared_experts: 0, ...keys };
  const make = (seed) => randomContainer(config, { ...formats, calibrate: false }, { seed });
  return [await make(1), await make(2)];
}

/** As the C engine's converter writes it. */
function withoutChecksums(folder) {
  const copy = copyOf(folder);
  editJson(copy, "manifest.json", (manifest) => {
    delete manifest.checksums;
    delete manifest.origin;
    for (const entry of manifest.trunk) delete entry.crc32;
    delete manifest.record_crcs;
  });
  return copy;
}

const [ours, other] = await twoConversions({ num_experts: 8, num_shared_experts: 1 }, { effort: "fast" });
const KINDS = {
  "version 0": [ours, other],
  "the C engine's": [withoutChecksums(ours), other],
  "version 1, with records of several pieces": await twoConversions(
    { num_experts: 4, moe_intermediate_size: 5632, first_k_dense_replace: 2 },
    LOSSLESS,
  ),
};

const banksOf = (folder) => fs.readdirSync(folder).filter((name) => name.startsWith("experts-"));
const RECORD = new ModelFiles(ours).plan.record;

/** In place, as cp does. With `experts`, only those records. */
function overwrite(folder, from, experts) {
  const size = new ModelFiles(from).plan.record;
  for (const file of banksOf(from)) {
    const theirs = fs.readFileSync(path.join(from, file));
    editFile(folder, file, (bytes) => {
      for (const expert of experts ?? []) theirs.copy(bytes, expert * size, expert * size, (expert + 1) * size);
      return experts ? bytes : theirs;
    });
  }
}

/** Then each read that goes to the container goes on to the first mirror. It spoils the headers, but not their checksums. */
function spoilEveryRecord(folder) {
  const size = new ModelFiles(folder).plan.record;
  for (const bank of banksOf(folder))
    editFile(folder, bank, (bytes) => {
      for (let at = 0; at < bytes.length; at += size) bytes.fill(0, at + 16, at + 20);
    });
}

async function ask({ url }) {
  const response = await post(url, "/v1/completions", { prompt: PROMPT, max_tokens: 24, temperature: 0 });
  const { choices, error } = await response.json();
  return choices?.[0].text ?? { error: error.message };
}

const answers = new Map();
async function rightAnswer(folder) {
  if (answers.has(folder)) return answers.get(folder);
  using server = await startServer(folder);
  const answer = await ask(server);
  expect(answer).toBeString();
  return answers.set(folder, answer).get(folder);
}

async function logOf(server) {
  server.child.kill();
  return await server.log;
}

const CASES = [
  ["version 0", []],
  ["the C engine's", ["--no-verify"]],
  ["version 1, with records of several pieces", ["--no-verify"]],
];

test.each(CASES)("%s %j: another conversion copied over a mirror changes no answer", async (kind, flags) => {
  const [model, foreign] = KINDS[kind];
  const [home, mirror] = [copyOf(model), copyOf(model)];
  spoilEveryRecord(home);
  const second = copyOf(model);
  using server = await startServer(home, ["--mirror", mirror, "--mirror", second, ...flags]);
  overwrite(mirror, foreign);
  expect(await ask(server)).toBe(await rightAnswer(model));
  const log = await logOf(server);
  expect(log).toContain(`dropping the mirror ${mirror}`);
  expect(log).not.toContain(`dropping the mirror ${second}`);
});

test.each(CASES)(
  "%s %j: another conversion's record in the container fails until it is put back",
  async (kind, flags) => {
    const [model, foreign] = KINDS[kind];
    const home = copyOf(model);
    using server = await startServer(home, flags);
    overwrite(home, foreign, [1]);
    expect(await ask(server)).toEqual({ error: expect.stringMatching(/expert 1 of layer .* has been overwritten/) });
    overwrite(home, model);
    expect(await ask(server)).toBe(await rightAnswer(model));
  },
);

test("with --no-verify, a record that is only half overwritten is found", async () => {
  const home = copyOf(ours);
  using server = await startServer(home, ["--no-verify"]);
  const theirs = fs.readFileSync(path.join(other, "experts-L1.bin"));
  editFile(home, "experts-L1.bin", (bytes) => void theirs.copy(bytes, 48, 48, RECORD));
  expect(await ask(server)).toEqual({ error: expect.stringMatching(/expert 0 of layer 1/) });
});

test("a mirror stands in for a container that is overwritten", async () => {
  const home = copyOf(ours);
  using server = await startServer(home, ["--mirror", ours]);
  overwrite(home, other);
  expect(await ask(server)).toBe(await rightAnswer(ours));
});

test("a streamed layer without checksums must stay what it was", async () => {
  const config = {
    ...WIDE_KIMI,
    num_hidden_layers: 6,
    linear_attn_config: { ...WIDE_KIMI.linear_attn_config, kda_layers: [1, 2, 3, 5], full_attn_layers: [4, 6] },
  };
  const folder = withoutChecksums(await randomContainer(config, { calibrate: false, effort: "fast" }));
  const { container, plan } = new ModelFiles(folder);
  await using model = await Model.open(folder, { budget: plan.minimum });
  const { offset } = container.trunk.find(({ name }) => name === "model.layers.4.self_attn.o_proj.weight");
  editFile(folder, "trunk.bin", (bytes) => void bytes.subarray(offset, offset + 4096).reverse());
  await expect(model.session().eval([1, 2, 3])).rejects.toThrow(/o_proj.* has been overwritten/);
});

test("past the headers that are read at the start, an overwritten record is refused too", async () => {
  const [model, foreign] = await twoConversions(
    { num_experts: 256, num_experts_per_token: 32, moe_intermediate_size: 8 },
    LOSSLESS,
  );
  const home = copyOf(model);
  await using opened = await Model.open(home);
  overwrite(
    home,
    foreign,
    range(100).map((i) => 150 + i),
  );
  await expect(opened.session().eval(range(40))).rejects.toThrow("has been overwritten");
});

const evaluate = (folder, ...flags) => waste(["eval", folder, "--ids", "1,2,3,4,5", "--json", ...flags]);
const { top } = (await evaluate(ours)).json;

test.each([
  ["is missing", (mirror) => fs.rmSync(mirror, { recursive: true }), /dropping the mirror .*no such file/],
  ["is another conversion", (mirror) => overwrite(mirror, other), /ignoring .*L1.bin.*\n.*L2.bin.*\n.*dropping/],
  ["has a cut bank", (mirror) => fs.truncateSync(path.join(mirror, "experts-L1.bin"), 5 * RECORD), /ignoring .*L1.bin/],
  [
    "has a bank of zeros",
    (mirror) => editFile(mirror, "experts-L2.bin", (bytes) => bytes.fill(0)),
    /ignoring .*L2.bin/,
  ],
])("a mirror that %s at the start gives a notice, and the same logits", async (_, change, notice) => {
  const mirror = copyOf(ours);
  change(mirror);
  const { json, err } = await evaluate(ours, "--mirror", mirror);
  expect([json.top, err]).toEqual([top, expect.stringMatching(notice)]);
});

/** A copy of the container with a record of layer 1 that only a mirror can give. */
const damagedAt = (expert, from, to) => {
  const home = copyOf(ours);
  editFile(home, "experts-L1.bin", (bytes) => bytes.fill(0xa5, expert * RECORD + from, expert * RECORD + to));
  return home;
};

test("a mirror that has some of another conversion's records from the start never gives one", async () => {
  const mirror = copyOf(ours);
  overwrite(mirror, other, [1, 2, 3, 5, 6]);
  const { code, err } = await evaluate(damagedAt(2, 100, 200), "--mirror", mirror);
  expect([code, err]).toEqual([1, expect.stringMatching(/expert 2 of layer 1.*checksum/)]);
});

test.each([
  ["the first record's data", 0, 100, 200],
  ["the first record's checksum", 0, 36, 40],
  ["all of the middle record", 4, 0, RECORD],
  ["the last record's header", 7, 0, 48],
  ["all but the last record", 0, 0, 7 * RECORD],
])("a mirror's copy stands in for %s", async (_, expert, from, to) => {
  const { out, err } = await evaluate(damagedAt(expert, from, to), "--mirror", ours);
  expect(err).not.toMatch(/ignoring|dropping/);
  expect(JSON.parse(out).top).toEqual(top);
});

test.each([
  ["is deleted", (mirror) => fs.rmSync(mirror, { recursive: true }), "has disappeared"],
  ["is cut", (mirror) => fs.truncateSync(path.join(mirror, "experts-L1.bin"), 100), "is cut short"],
  ["turns to zeros", (mirror) => editFile(mirror, "experts-L1.bin", (bytes) => bytes.fill(0)), "is damaged"],
])("a mirror that %s before its first read is dropped, and another stands in", async (_, change, reason) => {
  const [home, mirror] = [copyOf(ours), copyOf(ours)];
  spoilEveryRecord(home);
  using server = await startServer(home, ["--mirror", mirror, "--mirror", ours]);
  change(mirror);
  expect(await ask(server)).toBe(await rightAnswer(ours));
  expect(await logOf(server)).toContain(`dropping the mirror ${mirror}: a record in it ${reason}`);
});

onLinux("a mirror that does not answer at the start is dropped after seconds", async () => {
  const mirror = copyOf(ours);
  // While this process holds a lease on the file, another's open waits for 45 seconds. The lease's signal is to be SIGWINCH.
  const [F_SETSIG, F_SETLEASE, F_WRLCK, SIGWINCH] = [10, 1024, 1, 28];
  const { fcntl } = dlopen("libc.so.6", { fcntl: { args: ["i32", "i32", "i32"], returns: "i32" } }).symbols;
  const fd = fs.openSync(path.join(mirror, "experts-L2.bin"), "r+");
  try {
    expect([fcntl(fd, F_SETSIG, SIGWINCH), fcntl(fd, F_SETLEASE, F_WRLCK)]).toEqual([0, 0]);
    const started = performance.now();
    const { json, err, code } = await evaluate(ours, "--mirror", mirror);
    expect(performance.now() - started).toBeLessThan(30_000);
    expect([code, json.top, err]).toEqual([0, top, expect.stringContaining(`${mirror}: it does not answer`)]);
  } finally {
    fs.closeSync(fd);
  }
});
