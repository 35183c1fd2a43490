// The real cache, queue and readers on one thread, over simulated drives and a clock of their own.

import { DRIVES, scheduleRead } from "../../bench/drive-model.ts";
import { recordLayout, sealRecord } from "../../src/container/record.ts";
import { storedBank } from "../../src/container/stored-container.ts";
import { ExpertCache } from "../../src/experts/cache.ts";
import { MAX_QUEUE_DEPTH } from "../../src/experts/io/queue-depth.ts";
import { Reader } from "../../src/experts/io/reader.ts";
import { Readers } from "../../src/experts/io/readers.ts";
import { RequiredExperts } from "../../src/experts/required-experts.ts";
import { Arena } from "../../src/native/memory.ts";
import { PAGE, range } from "../../src/util/units.ts";

/**
 * `specs` describes the container's drive and then the mirrors, and `mirrors` lists the banks of each. `tamper(read)` sees
 * each read end as { drive, layer, expert, into }, and may change `into`, or give a count or a fault. A record of a `width`
 * over 4 is there for its size alone: only its first page is written and checked.
 */
export function cacheRig({
  layers = 2,
  experts = 8,
  perToken = 2,
  slots = 4,
  width = 4,
  mirrors = [],
  specs = [],
  verify = width === 4,
  tamper = () => {},
} = {}) {
  const layout = recordLayout({ encoding: { format: "F32" }, entries: 256 }, width, width);
  const slab = new Arena().allocate(slots * layout.bytes);
  const banks = range(layers).map((layer) =>
    storedBank(`experts-L${layer}.bin`, { layer, experts, codebookBase: 0 }, layout),
  );
  const drives = [range(layers), ...mirrors].map((has, i) => ({
    folder: i ? `mirror${i}` : "home",
    files: new Map(has.map((layer) => [`experts-L${layer}.bin`, { path: `experts-L${layer}.bin`, layer }])),
  }));
  const rig = { now: 0, reads: [], recordBytes: layout.bytes, specs: drives.map((_, i) => specs[i] ?? DRIVES.gen3) };
  const readersPerDrive = width === 4 ? 3 : MAX_QUEUE_DEPTH;
  const startCrcs = (blocks) => () => blocks.map(({ bytes }) => Bun.hash.crc32(bytes.subarray(0, PAGE - 48)));
  const readers = new Readers(
    { tensors: [], drives, readersPerDrive, banks, slabs: [slab], verify, startCrcs },
    () => rig.now,
  );
  const cache = new ExpertCache(
    readers,
    banks.map(() => []),
    perToken,
  );
  const threads = readers.setups().map((setup) => ({ reader: new Reader(setup, readers.queue), end: Infinity }));
  const free = drives.map(() => new Float64Array(64));
  const page = new Uint8Array(PAGE);

  const start = () => {
    for (const thread of threads) {
      const { drive } = thread.reader;
      if (thread.read) continue;
      thread.read = thread.reader.claim();
      if (thread.read) thread.end = scheduleRead(rig.specs[drive], free[drive], rig.now, thread.read.length);
    }
  };
  const finish = (thread) => {
    const { reader, read } = thread;
    const [expert, from] = [Math.floor(read.position / layout.bytes), read.position % layout.bytes];
    const seen = { drive: reader.drive, layer: read.file.layer, expert, from };
    if (from === 0) {
      sealRecord(page.fill(1 + (expert % 255)), layout, { ...seen, codebookBase: 0 });
      read.pages.set(page);
    }
    rig.reads.push(seen);
    [thread.read, thread.end] = [undefined, Infinity];
    reader.complete(read, tamper({ ...seen, into: read.pages }) ?? read.length);
  };
  /** Lets time pass until a read ends, or for this long. Gives whether one did. */
  rig.step = (milliseconds = 1e6) => {
    start();
    const first = threads.reduce((a, b) => (b.end < a.end ? b : a));
    const ends = first.end <= rig.now + milliseconds;
    if (ends || milliseconds < 1e6) rig.now = Math.min(first.end, rig.now + milliseconds);
    if (ends) finish(first);
    return ends;
  };
  rig.serve = () => {
    while (rig.step());
  };
  /** The engine is busy for this long. */
  rig.compute = (milliseconds) => {
    for (const end = rig.now + milliseconds; rig.step(end - rig.now); );
  };
  readers.queue.awaitProgress = (_, milliseconds) => Number(rig.step(milliseconds));

  rig.wanted = new RequiredExperts(experts);
  /** `routes` has the experts of each row, from the oldest on. */
  rig.demand = (layer, wanted, routes = [wanted]) => {
    cache.deactivate(rig.wanted);
    rig.wanted.experts.set(wanted);
    Object.assign(rig.wanted, { bank: layer, count: wanted.length });
    cache.begin(rig.wanted, Int32Array.from(routes.flat()), Int32Array.from(routes.keys()).reverse());
  };
  /** Takes the demand's experts as they come, and throws if one fails or holds another's bytes. */
  rig.take = (milliseconds = 0) => {
    const { wanted } = rig;
    for (const left = new Set(range(wanted.count)); left.size > 0; ) {
      const index = left.values().find((index) => cache.hasArrived(wanted, index));
      if (index === undefined) {
        for (const index of left) if (cache.failure(wanted, index)) throw cache.failure(wanted, index);
        cache.wait();
        continue;
      }
      if (!cache.computeAndVerify(wanted, [index], () => {})[0]) continue;
      if (cache.expert(wanted, index).gate.storage.data.bytes[0] !== 1 + (wanted.experts[index] % 255))
        throw new Error("wrong expert");
      if (milliseconds > 0) rig.compute(milliseconds);
      cache.release(wanted, index);
      left.delete(index);
    }
  };
  rig.use = (layer, wanted, routes) => {
    rig.demand(layer, wanted, routes);
    rig.take();
  };
  /** One token: its experts in each layer. */
  rig.decode = (routes) => {
    for (const [layer, wanted] of routes.entries()) rig.use(layer, wanted);
  };
  return Object.assign(rig, { cache, readers });
}
