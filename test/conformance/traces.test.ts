// Real routing, replayed through the real cache from a cold start, with no prefetch.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { distinctExperts } from "../../src/bench/blocks.ts";
import { readTrace } from "../../src/bench/replay.ts";
import { expertsUsed } from "../../src/plan/expert-reuse.ts";
import { Random } from "../../src/util/random.ts";
import { cacheRig } from "../support/cache-rig.ts";
import { SHARED } from "../support/helpers.ts";

function lru(keys, slots) {
  const cached = new Set();
  return keys.filter((key) => {
    const hit = cached.delete(key);
    if (cached.add(key).size > slots) cached.delete(cached.values().next().value);
    return hit;
  }).length;
}

/** The C engine samples 16 slots, and evicts the one with the fewest hits, the oldest on a tie. */
function sampledLfu(keys, slots) {
  const [random, entries, byKey] = [new Random(1), [], new Map()];
  return keys.filter((key, time) => {
    const found = byKey.get(key);
    if (found) return Object.assign(found, { hits: found.hits + 1, time });
    const sample = () => Array.from({ length: 16 }, () => entries[Math.floor(random.next() * slots)]);
    const entry =
      entries.length < slots
        ? entries[entries.push({}) - 1]
        : sample().sort((a, b) => a.hits - b.hits || a.time - b.time)[0];
    byKey.delete(entry.key);
    byKey.set(key, Object.assign(entry, { key, hits: 1, time }));
    return false;
  }).length;
}

function replay(name, experts, share) {
  const tokens = fs
    .readFileSync(path.join(SHARED, "data/traces", `${name}.jsonl`), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line).layers);
  const slots = Math.max(2 * tokens[0][0].length, Math.round(share * experts * tokens[0].length));
  const rig = cacheRig({ layers: tokens[0].length, experts, perToken: tokens[0][0].length, slots });
  for (const routes of tokens) rig.decode(routes);
  const keys = tokens.flatMap((routes) =>
    routes.flatMap((wanted, layer) => wanted.map((expert) => layer * experts + expert)),
  );
  const rates = [rig.cache.hits, lru(keys, slots), sampledLfu(keys, slots)].map((hits) => (100 * hits) / keys.length);
  console.log(
    `${name}, ${100 * share}% cached: waste, LRU and the C engine's rule hit ${rates.map((rate) => rate.toFixed(1)).join(", ")}%`,
  );
  return rates;
}

describe.skipIf(!SHARED).each([0.015, 0.03, 0.06, 0.12, 0.24, 0.48])("with a share of %d cached", (share) => {
  test.each([
    ["trace_kimi_300", 256],
    ["trace_olmoe_299", 64],
    ["trace_k3_12", 896],
  ])("%s is never more than a point below the other rules", (name, experts) => {
    const [ours, ...others] = replay(name, experts, share);
    expect(ours).toBeGreaterThanOrEqual(Math.max(...others) - 1);
  });
});

test.skipIf(!SHARED).each([
  ["trace_k3_12", 16 / 896, 0.343],
  ["trace_kimi_300", 8 / 256, 0.336],
  ["trace_olmoe_299", 8 / 64, 0.435],
])("the experts that tokens of %s use between them are as the model of reuse says", async (name, routed, shared) => {
  const trace = await readTrace(path.join(SHARED, "data/traces", `${name}.jsonl`));
  expect(distinctExperts(trace)[1]).toBeCloseTo(2 - shared, 2);
  for (const [more, distinct] of distinctExperts(trace).entries())
    expect(expertsUsed(routed, 1 + more) / routed / distinct).toBeWithin(0.97, 1.04);
});
