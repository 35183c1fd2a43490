// The shared memory behind the read queue. Each table is a set of arrays, with one array for each field.

import type { Arena } from "../../native/memory.ts";
import { DRIVE_FIELDS } from "./drives.ts";
import { NONE } from "./job-lists.ts";

/**
 * From the highest priority down, and first come first served within each. A pass is waiting for a `demand`. `trunk` is
 * any read of a streamed layer of the trunk, `prefetch` a predicted expert, and `warm` fills an unused slot.
 */
export const PRIORITIES = ["demand", "trunk", "prefetch", "warm"] as const;
export type Priority = (typeof PRIORITIES)[number];

const JOB_FIELDS = [
  "key", // for a slot, the expert that it is to hold
  "pieces",
  "holders", // a bit for each drive that may read it
  "status", // an index into the outcomes
  "priority", // NONE once it has ended, and while it is withdrawn
  "sources", // a bit for each drive that has read a piece
  "begun", // the pieces that readers have claimed
  "inFlight", // those among them that are not finished
  ...(["crc", "filled", "fault"] as const), // the pieces' results, combined
] as const;

const READER_FIELDS = [
  ...(["job", "piece", "isDemand", "isReading"] as const), // the piece that it claimed last
  "reads", // how many it has claimed
  "isOrphan", // whether it was given up in the middle of a read
] as const;

type Table<Fields extends readonly string[], Values> = Record<Fields[number], Values>;

export interface ReadQueueMemory {
  lock: Int32Array;
  /** Counts the events that the engine waits for. */
  progress: Int32Array;
  /** For each drive, the word on which its readers sleep. */
  wakeups: Int32Array;
  /** For each drive, whether a reader has been woken and has not yet looked for a piece. */
  isWaking: Int32Array;
  isStopped: Int32Array;
  /** The count of jobs that are pending and not withdrawn. */
  unfinished: Int32Array;
  /** For each priority, the pieces that have not begun. */
  waiting: Int32Array;
  /** The links of job-lists.ts. */
  links: { before: Int32Array; after: Int32Array };
  jobs: Table<typeof JOB_FIELDS, Int32Array>;
  /** The readers of one drive, then those of the next. */
  readers: Table<typeof READER_FIELDS, Int32Array>;
  drives: Table<typeof DRIVE_FIELDS, Float64Array>;
}

export function allocateReadQueue(
  arena: Arena,
  jobs: number,
  drives: number,
  readersPerDrive: number,
): ReadQueueMemory {
  const ints = (count: number): Int32Array => arena.allocate(4 * count).ints();
  const table = <Field extends string, Values>(fields: readonly Field[], values: () => Values) =>
    Object.fromEntries(fields.map((field) => [field, values()])) as Record<Field, Values>;
  const memory = {
    ...table(["lock", "progress", "isStopped", "unfinished"], () => ints(1)),
    wakeups: ints(drives),
    isWaking: ints(drives),
    waiting: ints(PRIORITIES.length),
    links: table(["before", "after"], () => ints(jobs + PRIORITIES.length)),
    jobs: table(JOB_FIELDS, () => ints(jobs)),
    readers: table(READER_FIELDS, () => ints(drives * readersPerDrive)),
    drives: table(DRIVE_FIELDS, () => arena.allocate(8 * drives).doubles()),
  };
  memory.jobs.priority.fill(NONE);
  for (const links of Object.values(memory.links)) links.set(links.map((_, node) => node));
  return memory;
}
