// What waste decides on macOS and Windows, from those systems' answers laid out as their headers have them.

import { describe, expect, spyOn, test } from "bun:test";
import fs from "node:fs";
import { diskRate } from "../../src/bench/probes.ts";
import { PressureWatch } from "../../src/engine/pressure.ts";
import { ModelFiles, synth } from "../../src/index.ts";
import { darwinMemory } from "../../src/native/os/darwin.ts";
import { machineRam } from "../../src/native/os/machine.ts";
import { system } from "../../src/native/os/os.ts";
import { windowsMemory } from "../../src/native/os/windows.ts";
import { planMemory } from "../../src/plan/memory-plan.ts";
import { resolveModel } from "../../src/plan/resolved-model.ts";
import { closeWeights, openWeights } from "../../src/tensors/direct-file.ts";
import { GIB, MIB } from "../../src/util/units.ts";
import { freshPath, HAS_SPARSE_FILES } from "../support/helpers.ts";

const PAGE = 16384;

/** Sizes are in GiB. */
function mac(total, { free, active, files, speculative = 0, purgeable = 0, compressed = 0, level = 1 }) {
  const [host, task] = [Buffer.alloc(152), Buffer.alloc(144)];
  for (const [at, size] of Object.entries({ 0: free, 4: active, 88: purgeable, 92: speculative, 136: files }))
    host.writeUInt32LE((size * GIB) / PAGE, Number(at));
  task.writeBigUInt64LE(BigInt(GIB / 8), 48);
  task.writeBigUInt64LE(BigInt(compressed * GIB), 120);
  return machineRam(() => undefined, total * GIB, {
    safeShare: 3 / 4,
    memory: () => darwinMemory(host, task, PAGE, level),
  });
}

function windows(total, free, isLow = false) {
  const status = Buffer.alloc(64);
  status.writeBigUInt64LE(BigInt(total * GIB), 8);
  status.writeBigUInt64LE(BigInt(free * GIB), 16);
  return machineRam(() => undefined, total * GIB, { memory: () => windowsMemory(status, isLow) });
}

function troubles(...rams) {
  const watch = new PressureWatch(() => rams.shift());
  return [...rams].map((_, i) => watch.check(10_000 * i)?.trouble);
}

/** Until the end of a `using`. */
function supposing(calls) {
  Object.assign(system(), calls);
  return { [Symbol.dispose]: () => Object.keys(calls).map((name) => delete system()[name]) };
}

describe("macOS", () => {
  test.skipIf(!HAS_SPARSE_FILES)(
    "other programs' active pages are not free, and the plan stays within three quarters",
    async () => {
      const folder = freshPath();
      await synth("kimi-linear", folder, { layers: 5, experts: 8000, vocab: 1024, sparse: true });
      const total = (ram) => planMemory(resolveModel(new ModelFiles(folder).stored), { threads: 8 }, ram).total / GIB;
      const busy = mac(16, { free: 2, active: 7, files: 4, speculative: 1, purgeable: 0.5 });
      expect(busy.available).toBe(5.625 * GIB);
      expect(total(busy)).toBeWithin(4.5, 5.2);
      expect(total(mac(64, { free: 52, active: 3, files: 6 }))).toBeWithin(47, 48.001);
    },
  );

  test("the kernel's warning and the compressing of our own pages are pressure", () => {
    const calm = { free: 4, active: 4, files: 2 };
    expect(
      troubles(mac(16, calm), mac(16, { ...calm, level: 2 }), mac(16, calm), mac(16, { ...calm, compressed: 1 })),
    ).toEqual([undefined, expect.stringContaining("out of memory"), undefined, expect.stringContaining("paging")]);
  });

  test("a file's cached pages are dropped before it is timed, or the figure says so", async () => {
    const [file, sizes] = [freshPath(), []];
    fs.writeFileSync(file, Buffer.alloc(4 * MIB, 1));
    const { caveat } = await diskRate([[file]], MIB);
    using _ = supposing({ dropCached: (_, bytes) => sizes.push(bytes) < 0 });
    expect((await diskRate([[file]], MIB)).caveat).toBe(caveat ?? "reads go through the page cache");
    expect(sizes).toEqual(caveat?.includes("page cache") ? [] : [4 * MIB]);
  });
});

describe("Windows", () => {
  test("is short of memory well before nothing is available, or when it says so", () => {
    expect(troubles(windows(32, 1), windows(32, 0.5), windows(32, 4, true)).map(Boolean)).toEqual([false, true, true]);
  });

  test("a weight file keeps no buffered handle", () => {
    const file = freshPath();
    fs.writeFileSync(file, Buffer.alloc(4096));
    using _ = supposing({ unbuffered: { read: (_, into) => into.length, close() {} } });
    using opens = spyOn(fs, "openSync");
    const opened = openWeights(file);
    expect(opened.direct).toBe(true);
    // Another thread may have been given a closed descriptor's number since, so only this file's count.
    const isHeld = (fd) => {
      try {
        return fs.fstatSync(fd).ino === fs.statSync(file).ino;
      } catch {
        return false;
      }
    };
    expect(opens.mock.results.map(({ value }) => isHeld(value))).toEqual([false]);
    closeWeights(opened);
  });
});
