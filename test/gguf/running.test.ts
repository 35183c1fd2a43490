// However a GGUF model is stored and streamed, it gives the same logits, and its folder is left alone.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { Model, ModelFiles } from "../../src/index.ts";
import { ggufBytes, ggufShards, tinyDenseGguf, tinyGguf, writeFiles, writeGguf } from "../support/gguf.ts";
import {
  allLogits,
  digests,
  flat,
  freshPath,
  largestDifference,
  precisionCost,
  randomTokens,
  TIERS,
  waste,
  withEngine,
} from "../support/helpers.ts";
import { post, startServer } from "../support/server.ts";

const SIZES = { layers: 4, experts: 16 };
const MODEL = tinyGguf(SIZES);
const FILE = writeGguf(MODEL);
const TOKENS = randomTokens(24, 256);
const OPTIONS = { exact: true, threads: 1, context: 64, snapshots: false };

const run = (file, options) =>
  withEngine(file, { ...OPTIONS, ...options }, (engine) => ({
    logits: flat(allLogits(engine, TOKENS, 2)),
    statistics: engine.statistics(),
  }));
const planOf = (file, options) => new ModelFiles(file, { ...OPTIONS, ...options }).plan;
const EXPECTED = (await run(FILE)).logits;

test.each(TIERS.map((kernels) => [kernels.tier, kernels]))(
  "8-bit activations stay close to --exact: %s",
  async (_, kernels) => {
    for (const cost of await precisionCost(FILE, kernels, TOKENS, [24, 1])) expect(cost).toBeLessThan(2e-3);
  },
);

test("shards give the logits of the whole file, whichever is named", async () => {
  const shards = writeFiles(ggufShards(MODEL, 5));
  for (const shard of [shards[0], shards[3]]) expect((await run(shard)).logits).toEqual(EXPECTED);
});

test.each([8, 4096])("an alignment of %d changes no logit", async (alignment) => {
  const file = writeGguf({ ...MODEL, metadata: { ...MODEL.metadata, "general.alignment": alignment } });
  expect((await run(file)).logits).toEqual(EXPECTED);
});

test("the smallest expert cache changes no logit", async () => {
  const { floor, record } = planOf(FILE);
  const { logits, statistics } = await run(FILE, { budget: floor });
  expect(logits).toEqual(EXPECTED);
  expect(statistics.bytesRead).toBeGreaterThan(SIZES.layers * SIZES.experts * record);
});

test.each([
  ["with experts", FILE],
  ["dense", writeGguf(tinyDenseGguf(SIZES))],
])("streamed trunk layers change no logit: %s", async (_, file) => {
  const budget = planOf(file).minimum;
  expect(planOf(file, { budget }).streaming.layers.length).toBeGreaterThan(2);
  expect((await run(file, { budget })).logits).toEqual((await run(file)).logits);
});

test("a mirror of some shards is read, and one of other weights is not", async () => {
  const shards = ggufShards(MODEL, 2);
  const [file] = writeFiles(shards);
  const mirrors = [
    Object.fromEntries(Object.entries(shards).slice(1)),
    ggufShards(tinyGguf({ ...SIZES, seed: 2 }), 2),
  ].map((contents) => path.dirname(writeFiles(contents)[0]));
  const { logits, statistics } = await run(file, { mirrors, budget: planOf(file, { mirrors }).floor });
  expect(logits).toEqual(EXPECTED);
  expect(statistics.bytesByDrive).toHaveLength(2);
});

test("a snapshot on disk serves the same file, and not other weights under the same name and header", async () => {
  const [file, stateCache] = [writeGguf(MODEL), { folder: freshPath() }];
  const evaluate = async (tokens) => {
    await using model = await Model.open(file, { ...OPTIONS, snapshots: true, stateCache });
    await using session = model.session();
    const logits = await session.eval(tokens);
    return { logits, computed: (await model.statistics()).tokens };
  };
  await evaluate(TOKENS.slice(0, 20));
  const resumed = await evaluate(TOKENS);
  expect(resumed.computed).toBe(4);
  expect(largestDifference(resumed.logits, EXPECTED.slice(-288))).toBeLessThan(1e-4);
  writeGguf(tinyGguf({ ...SIZES, seed: 2 }), file);
  expect((await evaluate(TOKENS)).computed).toBe(24);
});

/** Gives the values as they are stored, and the floats that those stand for. */
const ROUNDINGS = {
  F16: (values) => [new Float16Array(values), new Float32Array(new Float16Array(values))],
  BF16(values) {
    const bits = new Uint32Array(values.buffer);
    return [
      Uint16Array.from(bits, (each) => each >>> 16),
      new Float32Array(bits.map((each) => each & 0xffff0000).buffer),
    ];
  },
  Q8_0(values) {
    const [scale, levels] = [2 ** -6, Int8Array.from(values, (value) => Math.round(value * 64))];
    const stored = new Int8Array((values.length / 32) * 34);
    for (let block = 0; block < values.length / 32; block++) {
      new DataView(stored.buffer).setFloat16(34 * block, scale, true);
      stored.set(levels.subarray(32 * block, 32 * block + 32), 34 * block + 2);
    }
    return [stored, Float32Array.from(levels, (level) => level * scale)];
  },
};

test.each(Object.keys(ROUNDINGS))("norms and routers that are stored as %s are decoded", async (type) => {
  const [stored, decoded] = [{ ...MODEL.tensors }, { ...MODEL.tensors }];
  for (const [name, { shape, data }] of Object.entries(MODEL.tensors)) {
    if (!(data instanceof Float32Array) || shape.at(-1) % 32 !== 0) continue;
    const [bytes, floats] = ROUNDINGS[type](data);
    [stored[name], decoded[name]] = [
      { shape, type, data: bytes },
      { shape, data: floats },
    ];
  }
  const [file, reference] = [stored, decoded].map((tensors) => writeGguf({ ...MODEL, tensors }));
  const { logits } = await run(file, { budget: planOf(file).minimum });
  expect(largestDifference(logits, (await run(reference)).logits)).toBeLessThan(1e-4);
});

test.each([
  ["its experts", tinyGguf, "floor"],
  ["its streamed layers", tinyDenseGguf, "minimum"],
])("a file that is overwritten while it is open is refused when %s are read", async (_, make, budget) => {
  const file = writeGguf(make(SIZES));
  fs.utimesSync(file, 0, 0);
  await using model = await Model.open(file, { ...OPTIONS, budget: planOf(file)[budget] });
  await model.session().eval(TOKENS.slice(0, 2));
  const other = make({ ...SIZES, seed: 2 });
  other.tensors["token_embd.weight"] = make(SIZES).tensors["token_embd.weight"];
  fs.writeFileSync(file, ggufBytes(other), { flag: "r+" });
  await expect(model.session().eval(TOKENS)).rejects.toThrow(/overwritten|checksum does not match/);
});

test("a dense model gives the logits of a model whose one expert is its MLP", async () => {
  const single = tinyGguf({ experts: 1 });
  single.metadata["qwen3moe.expert_used_count"] = 1;
  const { logits } = await run(writeGguf(tinyDenseGguf()));
  expect(largestDifference(logits, (await run(writeGguf(single))).logits)).toBeLessThan(1e-4);
});

test.each([
  ["with experts", MODEL],
  ["dense", tinyDenseGguf()],
])("the commands run a model, and write nothing in its folder: %s", async (_, model) => {
  const [file] = writeFiles({ "model.gguf": ggufBytes(model) });
  const state = () => [digests(path.dirname(file)), fs.statSync(file).mtimeMs];
  const before = state();
  for (const args of [
    ["run", file, "hi", "-n", "4"],
    ["plan", file],
    ["info", file],
  ]) {
    const { code, out, err } = await waste(args);
    expect(code, err).toBe(0);
    expect(out + err).not.toMatch(/NaN|undefined|Infinity/);
  }
  using server = await startServer(file);
  const reply = await post(server.url, "/v1/chat/completions", {
    messages: [{ role: "user", content: "hi" }],
    max_tokens: 3,
    seed: 1,
  });
  expect((await reply.json()).usage.completion_tokens).toBe(3);
  expect(await (await fetch(`${server.url}/metrics`)).text()).not.toContain("NaN");
  server.child.kill("SIGTERM");
  await server.child.exited;
  expect(state()).toEqual(before);
});
