// The replay of recorded tasks on more cores. The expected times are worked out by hand.

import { expect, test } from "bun:test";
import { replayJob, replayTokens } from "../../src/bench/cores.ts";
import { ModelFiles, recordTasks } from "../../src/index.ts";
import { WIDE_KIMI } from "../support/checkpoints.ts";
import { randomContainer } from "../support/helpers.ts";

const job = (serial, waits, tasks) => ({ phase: "trunk", serial, waits, tasks });
const milliseconds = (tokens, cores) => 1000 * Object.values(replayTokens(tokens, cores)).reduce((a, b) => a + b);

test.each([
  [[10, 10, 10, 10], 4, 10],
  [[10, 10, 10, 10, 10], 4, 20],
  [[30, 10, 10, 10], 2, 30],
  [[10, 10, 10, 30], 2, 40],
  [[10, 10, 10, 30], 1, 60],
])("the tasks %j take %d cores %d ms", (tasks, cores, time) => {
  expect(replayJob(tasks, cores)).toBeCloseTo(time, 1);
});

test("work between jobs costs one core while it runs ahead of them, and all cores after a wait", () => {
  const long = job(4, [], [20, 20, 20, 20]);
  expect(milliseconds([[long, job(8, [], [1])]], 4)).toBeCloseTo(4 + 20 + 8 / 4 + 1, 1);
  expect(milliseconds([[long, job(8, [{ jobs: 1, after: 8 }], [1])]], 4)).toBeCloseTo(4 + 20 + 8 + 1, 1);
  expect(milliseconds([[long, job(8, [], [1])]], 1)).toBeCloseTo(4 + 80 + 8 + 1, 1);
});

test("a wait for an earlier job overlaps with the later ones", () => {
  const [router, shared] = [job(0, [], [5]), job(0, [], [20, 20, 20, 20])];
  const afterRouting = (serial) => job(serial, [{ jobs: 1, after: serial }], [1]);
  expect(milliseconds([[router, shared, afterRouting(8)]], 4)).toBeCloseTo(5 + 20 + 8 / 4 + 1, 1);
  expect(milliseconds([[router, shared, afterRouting(32)]], 4)).toBeCloseTo(5 + 32 + 20 / 4 + 1, 1);
});

test("an interruption in one token of three is left out", () => {
  expect(
    milliseconds(
      [10, 500, 10].map((time) => [job(0, [], [10, time])]),
      2,
    ),
  ).toBeCloseTo(10, 1);
});

test("recorded jobs are cut for the cores that are asked for, and a layer waits only for its router", async () => {
  const files = new ModelFiles(await randomContainer(WIDE_KIMI));
  const [[few], [many]] = [await recordTasks(files, 1, {}), await recordTasks(files, 64, {})];
  const tasks = (jobs) => jobs.flatMap(({ tasks }) => tasks).length;
  expect(tasks(many)).toBeGreaterThan(tasks(few));
  expect(new Set(many.map(({ phase }) => phase))).toContain("experts");
  expect(many.filter(({ waits }) => waits.length > 0).length).toBeLessThanOrEqual(2 * files.info.layers + 4);
  expect(many.length).toBeGreaterThan(15 * files.info.layers);
});
