// The forecast of a long prompt, against counts from the released models' dimensions, position by position.

import { expect, test } from "bun:test";
import { promptCompute } from "../../src/bench/forecast.ts";
import { roughPrefill } from "../../src/bench/rough.ts";
import { suitedModels } from "../../src/cli/reports/choosing.ts";
import { outlineOf } from "../../src/convert/plan-preview.ts";
import { prefillBytes, prefillMultiplyAdds } from "../../src/plan/prefill-work.ts";
import { GIB, range, sum } from "../../src/util/units.ts";

const TOKENS = 10_000;
/** `cost` takes the number of positions that a query may see. */
const mean = (cost, tokens = TOKENS) => sum(range(tokens).map((position) => cost(position + 1))) / tokens;
/** Gains and biases are counted as weights, and are under a thousandth of them. */
const expectCounts = (name, counts) => {
  const found = prefillMultiplyAdds(outlineOf(name).work, TOKENS);
  for (const [kind, count] of Object.entries(counts))
    expect(Math.abs(found[kind] - count), kind).toBeLessThanOrEqual(count * (kind === "trunk" ? 1e-3 : 1e-12));
};

test("gpt-oss-120b: every other layer has a window, and the last layer's experts see one token", () => {
  expectCounts("gpt-oss-120b", {
    trunk: 36 * 2880 * (2 * 4096 + 2 * 512) + 35 * 128 * 2880 + (201088 * 2880) / TOKENS,
    experts: (35 + 1 / TOKENS) * 4 * 3 * 2880 * 2880,
    attention: mean((keys) => 18 * 64 * 2 * 64 * (keys + Math.min(keys, 128))),
    recurrence: 0,
  });
});

test("Kimi-Linear: 20 layers of KDA and 7 of absorbed MLA", () => {
  const kda = 4 * 2304 * 4096 + 2 * 128 * (2304 + 4096) + 32 * 2304;
  const mla = 2304 * (32 * 192 + 576 + 4096) + 512 * 32 * 256;
  expectCounts("kimi-linear", {
    trunk: 20 * (kda + 3 * 4 * 4096) + 7 * mla + 3 * 2304 * 9216 + 25 * 2304 * (3 * 1024 + 256),
    experts: (25 + 1 / TOKENS) * 8 * 3 * 2304 * 1024,
    attention: mean((keys) => 7 * 32 * (576 + 512) * keys),
    recurrence: 20 * 3 * 32 * 128 * 128,
  });
});

test("GLM-5.2: attention stops growing at 2,048 keys, where its 21 indexers start", () => {
  expectCounts("glm-5.2", {
    attention: mean((keys) => 78 * 64 * (576 + 512) * Math.min(keys, 2048) + (keys > 2048 ? 21 * 32 * 128 * keys : 0)),
  });
});

test.each([1, 3, 4, 35, 36, 37, 100])("pooled keys, over %d tokens", (tokens) => {
  const attention = [
    { perKey: 5, every: 4, maxKeys: 8 },
    { perKey: 7, every: 4, minKeys: 9 },
  ];
  const work = { ...outlineOf("kimi-linear").work, attention };
  const cost = (seen) => 5 * Math.min(8, seen >> 2) + (seen >> 2 > 8 ? 7 * (seen >> 2) : 0);
  expect(prefillMultiplyAdds(work, tokens).attention).toBeCloseTo(mean(cost, tokens), 9);
});

test("each batch reads the streamed trunk and the uncached experts that it uses", () => {
  const reads = { batch: 4096, routed: 1, uncached: 100, streamed: 7 };
  expect([4096, 4097, TOKENS].map((tokens) => prefillBytes(tokens, reads))).toEqual([107, 214, 321]);
  expect(prefillBytes(5, { ...reads, batch: 1, routed: 0.25 })).toBe(5 * (25 + 7));
});

test("bench prices each kind of multiply-add as its samples did, and borrows a rate that the first lacks", () => {
  const sampleOf = (work, price) => {
    const done = prefillMultiplyAdds(work, 100);
    const seconds = {
      trunk: price * done.trunk,
      experts: 2 * price * done.experts,
      attention: 3 * price * done.attention,
      kda: 4 * price * done.recurrence,
      other: work.layers,
      rest: 0,
      disk: 1e30,
    };
    return { files: { work }, longPrefill: { tokens: 100, seconds } };
  };
  const { work } = outlineOf("kimi-linear");
  const samples = [sampleOf({ ...work, attention: [] }, 1), sampleOf(work, 10)];
  const prompt = { layers: 9, multiplyAdds: { trunk: 1000, experts: 100, attention: 10, recurrence: 1 } };
  expect(promptCompute(prompt, samples)).toBeCloseTo(1000 + 200 + 300 + 4 + 9, 6);
});

test.each([
  ["kimi-linear", 2],
  ["kimi-linear", 28],
  ["gpt-oss-120b", 12],
  ["k3", 16],
  ["k3", 56],
])("the list agrees with the plan of %s at %d GiB", (name, gibibytes) => {
  const [budget, threads] = [gibibytes * GIB, 8];
  const ram = { physical: 64 * GIB, usable: 64 * GIB, available: 64 * GIB };
  const listed = suitedModels({ ram, threads, budget, freeDisk: 0 }).find((model) => model.name === name);
  expect(listed.promptSeconds / roughPrefill(outlineOf(name, { budget, threads }))).toBeWithin(0.85, 1.15);
});
