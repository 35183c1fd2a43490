// The pool: asynchronous launches, and how many threads work.

import { expect, test } from "bun:test";
import { Compute } from "../../src/native/compute.ts";
import { loadKernels } from "../../src/native/kernels.ts";
import { Arena } from "../../src/native/memory.ts";
import { AdaptiveThreadCount, stallMilliseconds } from "../../src/native/pool/thread-count.ts";
import { Tensor } from "../../src/native/tensor.ts";
import { range } from "../../src/util/units.ts";

test.each([1, 3, 16])("on %d threads, asynchronous jobs run in order, and a tensor waits for them", async (threads) => {
  await using cpu = await Compute.start(loadKernels(), { threads, exact: true });
  const [rows, cols] = [5, 16384];
  const [x, ones] = range(2).map(() => Tensor.allocate(new Arena(), rows, cols));
  for (const row of range(rows)) ones.row(row).fill(1);
  const expected = new Float32Array(rows);
  const backend = cpu.with({ isAsync: true });
  for (const step of range(1200)) {
    const count = 1 + (step % rows);
    const part = x.view(0, count);
    if (step % 3) backend.add(part, ones.view(0, count), step);
    else backend.copy(part, part, -0.5);
    for (const row of range(count)) expected[row] = step % 3 ? expected[row] + step : -0.5 * expected[row];
    if (step % 301 === 300) expect(range(rows).map((row) => x.get(row, cols - 1))).toEqual([...expected]);
  }
  expect(range(rows).map((row) => [...new Set(x.row(row))])).toEqual([...expected].map((value) => [value]));
});

test("a slow core is no stall, and a thread that loses its core is", () => {
  expect(stallMilliseconds(100, 4, 24, 3)).toBe(0);
  expect(stallMilliseconds(100, 4, 0.48, 3)).toBe(3);
  expect(stallMilliseconds(3, 4, 0, 3)).toBe(0);
});

test.each([
  [2, 1],
  [16, 15],
  [16, 10],
])("of %d threads, as many work as the %d free cores, and all come back afterwards", (threads, free) => {
  const threadCount = new AdaptiveThreadCount(threads);
  const run = (cores) =>
    range(400).map(() => {
      threadCount.observe(150, threadCount.active > cores ? 75 : 0);
      return threadCount.active;
    });
  const crowded = run(free).slice(100);
  expect(crowded.filter((active) => active > free).length).toBeLessThan(crowded.length / 10);
  expect(crowded.reduce((a, b) => a + b) / crowded.length).toBeGreaterThan(0.85 * free);
  expect(run(threads).at(-1)).toBe(threads);
});

test("stalls in a single window cost no thread, and in two they do", () => {
  const threadCount = new AdaptiveThreadCount(2);
  const active = [75, 0, 75, 0, 75, 75].map((stalled) => {
    threadCount.observe(150, stalled);
    return threadCount.active;
  });
  expect(active).toEqual([2, 2, 2, 2, 2, 1]);
});

test("a tensor waits only for the jobs that were given its memory, and the one after", async () => {
  // With one thread, no job runs until something waits for it.
  await using cpu = await Compute.start(loadKernels(), { threads: 1, exact: true });
  const arena = new Arena();
  const blocks = [arena.allocate(2 ** 17).withOwnFence(), arena.allocate(2 ** 17)];
  const [early, late] = blocks.map((block) => Tensor.over(block, 2, 2 ** 14));
  for (const block of blocks) block.floats().fill(1);
  const backend = cpu.with({ isAsync: true });
  backend.copy(early, early, 3);
  for (const _ of range(4)) backend.copy(late, late, 2);
  expect(early.get(1, 0)).toBe(3);
  expect(blocks[1].floats()[0]).toBe(2);
  expect(late.get(1, 0)).toBe(16);
});

test.each([1, 3])("on %d threads, queued jobs keep their arguments, however long those are", async (threads) => {
  await using cpu = await Compute.start(loadKernels(), { threads, exact: true });
  const x = Tensor.allocate(new Arena(), 2, 2 ** 14);
  const ones = Tensor.allocate(new Arena(), 2, 2 ** 14);
  ones.values().fill(1);
  const backend = cpu.with({ isAsync: true });
  for (const step of range(300)) {
    cpu.args.at((step * 977) % 8000).int(0);
    backend.add(x, ones, step);
  }
  expect(new Set(x.values())).toEqual(new Set([(299 * 300) / 2]));
});
