// What more cores would give: a token's tasks are timed one by one here, and replayed as the pool would share them out.
// It shows serial work and imbalance. It cannot show the memory's limit.

import { PHASES } from "../native/pool/phases.ts";
import type { LoggedJob } from "../native/pool/task-log.ts";
import { clamp, sum } from "../util/units.ts";
import type { Measurement } from "./measure.ts";
import { spreadOf } from "./spread.ts";

/** The assumed cost of launching a job and seeing its end. */
const JOB_MILLISECONDS = 0.002;
/** The assumed cost of taking a task, which moves the tickets' cache line from core to core. */
const TICKET_MILLISECONDS = 0.0001;

/** Each task goes, in order, to the core that is free first. */
export function replayJob(tasks: readonly number[], cores: number): number {
  if (tasks.length <= 1 || cores === 1) return sum(tasks);
  const free = new Array<number>(cores).fill(0);
  let counter = 0;
  for (const task of tasks) {
    const core = free.indexOf(Math.min(...free));
    counter = Math.max(counter, free[core]) + TICKET_MILLISECONDS;
    free[core] = counter + task;
  }
  return JOB_MILLISECONDS + Math.max(...free);
}

/**
 * Seconds for a token, from some that have the same jobs. Each job takes its median, which leaves out interruptions.
 * What comes before the first layer or after the last counts as the head's, since it does not grow with the layers.
 */
export function replayTokens(tokens: readonly LoggedJob[][], cores: number): Measurement["seconds"] {
  const seconds = Object.fromEntries([...PHASES, "rest"].map((phase) => [phase, 0])) as Measurement["seconds"];
  const alike = [...Map.groupBy(tokens, (jobs) => jobs.length).values()].reduce((a, b) =>
    a.length > b.length ? a : b,
  );
  // When the main thread launched the last job so far, and when the first 0, 1, 2, ... jobs have ended.
  let asked = 0;
  const ends = [0];
  const isInLayer = ({ phase }: LoggedJob): boolean => phase === "trunk" || phase === "experts";
  const [first, last] = [alike[0].findIndex(isInLayer), alike[0].findLastIndex(isInLayer)];
  for (const [index, { phase }] of alike[0].entries()) {
    const median = (time: (job: LoggedJob) => number): number =>
      spreadOf(alike.map((jobs) => time(jobs[index]))).median / 1000;
    const [serial, ended] = [median((job) => job.serial), ends[index]];
    const resumed = median(({ waits }) =>
      Math.max(0, ...waits.map(({ jobs, after }) => 1000 * (ends[jobs] ?? 0) + after)),
    );
    asked = Math.max(asked + serial, resumed);
    // What the main thread does beside the jobs takes one core from them.
    const idle = clamp(asked - ended, 0, serial);
    const [gap, job] = [idle + (serial - idle) / cores, median(({ tasks }) => replayJob(tasks, cores))];
    seconds[index <= first || index > last ? "head" : "rest"] += gap;
    seconds[index < first || index > last ? "head" : phase] += job;
    ends.push(ended + gap + job);
  }
  return seconds;
}
