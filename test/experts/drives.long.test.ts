// The readers on simulated drives. The times are the simulation's, so they are the same on every machine.

import { expect, test } from "bun:test";
import { DRIVES } from "../../bench/drive-model.ts";
import { HUNG_MILLISECONDS } from "../../src/experts/io/readers.ts";
import { Random } from "../../src/util/random.ts";
import { range, sum } from "../../src/util/units.ts";
import { cacheRig } from "../support/cache-rig.ts";

/** Records as large as Kimi-Linear's and K3's. */
const [KIMI, K3] = [470, 1016];
const [LAYERS, EXPERTS] = [12, 256];

/**
 * Decodes from a cache at its floor, with guesses of which 7 in 10 are right. Half of a layer's computing comes before its
 * router. Gives the last tokens' time over the larger of their reading and computing.
 */
function decode({ perToken = 8, computeShare = 0.3, tokens = 24, ...options }) {
  const rig = cacheRig({ layers: LAYERS, experts: EXPERTS, perToken, slots: 2 * perToken, ...options });
  const random = new Random(1);
  const draw = (part) => (EXPERTS / perToken) * part + Math.floor((random.next() * EXPERTS) / perToken);
  const reading = (1000 * perToken * rig.recordBytes) / sum(rig.specs.map((spec) => spec.bytesPerSecond));
  const computing = computeShare * reading;
  let [next, started] = [range(perToken).map(draw), 0];
  for (let step = 0; step < tokens * LAYERS; step++) {
    if (step === (tokens / 2) * LAYERS) started = rig.now;
    rig.compute(computing / 2);
    rig.demand(step % LAYERS, next);
    next = range(perToken).map(draw);
    const guesses = next.map((expert, rank) => (random.next() < 0.95 - (0.5 * rank) / perToken ? expert : draw(rank)));
    rig.cache.prefetch((step + 1) % LAYERS, Int32Array.from(guesses));
    rig.take(computing / 2 / perToken);
  }
  return { rig, ratio: (rig.now - started) / (tokens / 2) / LAYERS / Math.max(reading, computing) };
}

test.each(Object.keys(DRIVES))("decoding from a %s drive takes little more than the slower of disk and CPU", (name) => {
  for (const [width, perToken] of [
    [KIMI, 8],
    [K3, 16],
  ])
    for (const computeShare of [0.3, 1, 3]) {
      const { ratio } = decode({ width, perToken, computeShare, specs: [DRIVES[name]] });
      expect(ratio).toBeWithin(0.98, 1.25);
    }
});

test("a drive with a long latency gets a deep queue, and one that is full at once a shallow one", () => {
  const depthOn = (spec) => {
    const { rig } = decode({ width: KIMI, specs: [spec], tokens: 60 });
    return rig.readers.queue.drives.memory.depth[0];
  };
  expect(depthOn({ bytesPerSecond: 7e9, latencyMilliseconds: 2, depth: 32 })).toBeGreaterThanOrEqual(6);
  expect(depthOn(DRIVES.usb)).toBeLessThanOrEqual(3);
});

test("a demand begins at once, however many prefetches wait", () => {
  const rig = cacheRig({ experts: 64, perToken: 16, slots: 64, width: KIMI });
  rig.cache.prefetch(
    1,
    Int32Array.from(range(64), (i) => i % 16),
  );
  rig.step(0);
  const inFlight = rig.readers.queue.drives.memory.reading[0];
  rig.use(0, [40]);
  expect(inFlight).toBeGreaterThan(1);
  expect(rig.reads.findLastIndex(({ layer }) => layer === 0)).toBeLessThan(inFlight + 3);
});

test.each([
  ["gen3", "gen3"],
  ["gen3", "gen4"],
  ["gen4", "usb"],
])("a %s drive and a %s mirror share the reads by their rates", (...names) => {
  const specs = names.map((name) => DRIVES[name]);
  const { rig, ratio } = decode({ width: K3, perToken: 16, specs, mirrors: [range(LAYERS)] });
  const [home, mirror] = rig.readers.bytesRead();
  expect(mirror / home / (specs[1].bytesPerSecond / specs[0].bytesPerSecond)).toBeWithin(0.85, 1.15);
  expect(ratio).toBeLessThan(1.15);
});

test("a mirror serves only the banks that it has", () => {
  const rig = cacheRig({ slots: 16, mirrors: [[1]] });
  rig.decode([range(8), range(8)]);
  expect(new Set(rig.reads.map(({ drive, layer }) => `${drive} ${layer}`))).toEqual(new Set(["0 0", "0 1", "1 1"]));
});

test("a mirror that hangs is dropped, and a read of its that ends later harms nothing", () => {
  const stuck = { ...DRIVES.gen3, latencyMilliseconds: 60_000 };
  const rig = cacheRig({ slots: 8, mirrors: [[0, 1]], specs: [DRIVES.gen3, stuck] });
  const notices = [];
  rig.decode([range(8), range(8)]);
  rig.readers.reportFailures((notice) => notices.push(notice));
  expect(rig.now).toBeWithin(HUNG_MILLISECONDS, HUNG_MILLISECONDS + 100);
  expect(notices).toEqual(["dropping the mirror mirror1: a record in it does not arrive"]);
  rig.serve();
  expect(rig.reads.at(-1).drive).toBe(1);
  const { misses } = rig.cache;
  rig.use(1, range(8));
  expect(rig.cache.misses).toBe(misses);
});
