import { expect, test } from "bun:test";
import { Runner } from "../../src/engine/runner.ts";
import { GIB, MIB } from "../../src/util/units.ts";

test("the garbage of a long request does not pile up beside a large model", async () => {
  // Bun counts this as heap, and would by itself let the garbage grow as large.
  const weights = new SharedArrayBuffer(GIB);
  Bun.gc(true);
  const before = process.memoryUsage.rss();
  let [steps, peak, end] = [0, before, undefined];
  const scheduler = {
    add: (_, onEnd) => (end = onEnd),
    step() {
      scheduler.garbage = Array.from({ length: 1000 }, (_, index) => ({ index, weights, steps }));
      if (++steps % 100 === 0) peak = Math.max(peak, process.memoryUsage.rss());
      if (steps === 4000) end();
      return steps < 4000;
    },
  };
  const runner = new Runner(scheduler, () => {});
  await runner.compute({ target: [], isDecodeStep: true }, {});
  await runner.stop();
  expect((peak - before) / MIB).toBeLessThan(80);
});
