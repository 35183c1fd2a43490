// This machine's limits: how fast its cores read memory and multiply, and how fast a disk gives expert records.

import fs from "node:fs";
import type { Drive } from "../experts/io/drives.ts";
import { Readers, type ReadWork, readersFor } from "../experts/io/readers.ts";
import type { MemoryPlan } from "../index.ts";
import { Compute } from "../native/compute.ts";
import { loadKernels } from "../native/kernels.ts";
import { Arena } from "../native/memory.ts";
import { peakMultiplyAdds, scan } from "../native/ops/encode.ts";
import { machineRam } from "../native/os/machine.ts";
import { closeWeights, dropCached, openWeights } from "../tensors/direct-file.ts";
import { FAULTS } from "../tensors/faults.ts";
import type { ExpertMatrix } from "../tensors/stored-model.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { Random } from "../util/random.ts";
import { clamp, GIB, MIB, PAGE, range, sum } from "../util/units.ts";

/** Streams, and bytes of prefetch. Which is fastest depends on the CPU. */
const PATTERNS = [
  [1, 0],
  [1, 2048],
  [2, 0],
  [4, 0],
  [4, 512],
];

/** Bytes per second, over all the threads: the best of several passes over a gibibyte, or what the budget allows. */
export async function memoryBandwidth(
  { threads, cpus }: Pick<MemoryPlan, "threads" | "cpus">,
  budget: number = Number.POSITIVE_INFINITY,
): Promise<number> {
  const { available, resident } = machineRam();
  const room = Math.min(available / 4, (budget - resident) / 2);
  const bytes = clamp(Math.floor(room / MIB) * MIB, 16 * MIB, GIB);
  using arena = new Arena(bytes, true);
  const block = arena.allocate(bytes, PAGE);
  await using cpu = await Compute.start(loadKernels(), { threads, cpus, exact: true });
  block.bytes.fill(0x3c);
  let best = 0;
  for (const [streams, ahead] of range(3).flatMap(() => PATTERNS)) {
    const started = performance.now();
    scan(cpu, block, streams, ahead);
    best = Math.max(best, (1000 * bytes) / (performance.now() - started));
  }
  return best;
}

const PEAK_MILLISECONDS = 250;
/** A task takes about a millisecond, and a pass has enough of them that no thread waits long for the last. */
const PEAK_MULTIPLY_ADDS_PER_LANE = 2 ** 23;
const PEAK_TASKS_PER_THREAD = 16;

/** Multiply-adds per second, over all the threads, with every operand in a register: the best of several passes. */
export async function arithmeticPeak(
  { threads, cpus, exact }: Pick<MemoryPlan, "threads" | "cpus" | "exact">,
  tier: string,
): Promise<number> {
  const kernels = loadKernels(tier);
  await using cpu = await Compute.start(kernels, { threads, cpus, exact: true });
  const tasks = threads * PEAK_TASKS_PER_THREAD;
  const count = kernels.lanes * PEAK_MULTIPLY_ADDS_PER_LANE;
  let best = 0;
  for (const end = performance.now() + PEAK_MILLISECONDS; best === 0 || performance.now() < end; ) {
    const started = performance.now();
    peakMultiplyAdds(cpu, tasks, count, exact);
    best = Math.max(best, (1000 * tasks * count) / (performance.now() - started));
  }
  return best;
}

export interface DiskRate {
  bytesPerSecond: number;
  /** Why the figure is no measure of a disk, if it is not. */
  caveat?: string;
}

const MEMORY_FILESYSTEMS = [0x01021994, 0x858458f6]; // tmpfs, ramfs
/** The probe ends after this long, or when it has read the files this many times over. */
const PROBE_MILLISECONDS = 1500;
const PROBE_PASSES = 16;
/** Records that are asked for at a time, and the buffers that they share, since nobody looks at them. */
const PROBE_SLOTS = 32;
const PROBE_BUFFERS = 4;

/** The files of one drive, in the same order on each. A mirror need not have all. */
export type DriveFiles = (string | undefined)[];

/** Reads random records through the engine's readers, from the first drive and its mirrors together. */
export async function diskRate(paths: DriveFiles[], recordBytes: number): Promise<DiskRate> {
  await using open = new AsyncDisposableStack();
  const arena = open.use(new Arena(PROBE_BUFFERS * (recordBytes + PAGE), true));
  const buffers = range(PROBE_BUFFERS).map(() => arena.allocate(recordBytes, PAGE));
  for (const { bytes } of buffers) bytes.fill(1);
  const own = paths[0].flatMap((path) => path ?? []);
  const drives = paths.map((copies): Drive => {
    const present = copies.flatMap((path, i) => (path ? [[paths[0][i] as string, path]] : []));
    return {
      folder: "",
      files: new Map(present.map(([own, path]) => [own, open.adopt(openWeights(path), closeWeights)])),
    };
  });
  const files = drives.flatMap(({ files }) => [...files.values()]);
  const sizes = files.map(({ path }) => fs.statSync(path));
  const experts = Math.floor(sizes[0].size / recordBytes);
  // Three matrices of equal size, so that a record is read in the same pieces as a real one.
  const matrices = range(3).map((kind): ExpertMatrix => {
    const offset = (kind * recordBytes) / 3;
    return { rows: 1, cols: recordBytes / 12, encoding: { format: "F32" }, slice: 0, offset, scaleOffset: 0 };
  });
  const work: ReadWork = {
    drives,
    readersPerDrive: readersFor(sum(sizes.map(({ size }) => size))),
    tensors: [],
    banks: own.map((file) => ({ layer: 0, experts, slices: [{ file, offset: 0, length: recordBytes }], matrices })),
    slabs: range(PROBE_SLOTS).map((slot) => buffers[slot % PROBE_BUFFERS]),
  };
  const readers = open.adopt(new Readers(work), (readers) => readers.close());
  await readers.start();
  const caveats = {
    "the files are in memory": files.some(({ path }) =>
      MEMORY_FILESYSTEMS.includes(attempt(`examine ${path}`, () => fs.statfsSync(path)).type >>> 0),
    ),
    "reads go through the page cache": files.some(({ path, direct }) => !direct || !dropCached(path)),
    "the files are sparse or compressed": sizes.some(({ blocks, size }) => blocks * 512 < size / 2),
  };
  return {
    bytesPerSecond: timeReads(readers, own.length * experts),
    caveat: Object.entries(caveats).find(([, holds]) => holds)?.[0],
  };
}

function timeReads(readers: Readers, records: number): number {
  const random = new Random(1);
  const post = (slot: number): void => readers.post(slot, "demand", Math.floor(random.next() * records));
  const started = performance.now();
  range(PROBE_SLOTS).forEach(post);
  for (let posted = 0; performance.now() - started < PROBE_MILLISECONDS && posted < PROBE_PASSES * records; ) {
    readers.wait();
    for (const slot of range(PROBE_SLOTS)) {
      const outcome = readers.queue.status(slot);
      if (outcome === "pending") continue;
      if (outcome !== "ready") throw new WasteError("io", `while the disk was measured, a record ${FAULTS[outcome]}`);
      post(slot);
      posted++;
    }
  }
  return (1000 * sum(readers.bytesRead())) / (performance.now() - started);
}
