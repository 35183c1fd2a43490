// The memory plan: what a model needs, and how a budget is shared out.

import { entryBytes, extentsOf } from "../container/manifest.ts";
import { EXPERT_KINDS } from "../container/record.ts";
import { extentRoom, PIECE_BYTES } from "../container/trunk-reader.ts";
import { WasteError } from "../errors.ts";
import { READER_THREADS } from "../experts/readers.ts";
import { Decoder, type PassSizes } from "../models/decoder.ts";
import type { Network } from "../models/network.ts";
import { isVisionTensor } from "../models/vision/tensors.ts";
import { CODEBOOK_BYTES } from "../native/codebooks.ts";
import { WORKSPACE_BYTES } from "../native/compute.ts";
import { machineRam, type Ram, usableCores } from "../native/machine.ts";
import { MAX_BLOCK } from "../native/memory.ts";
import { MAX_POSITIONS } from "../native/ops/attention.ts";
import { SCRATCH_BYTES } from "../native/pool.ts";
import { clamp, formatBytes, MIB, product, sum } from "../units.ts";
import type { Contents } from "./contents.ts";
import { checkCpus, checkInteger } from "./options.ts";

export interface PlanOptions {
  /** Bytes of memory for the whole process. By default it is chosen for this machine. */
  budget?: number;
  /** Positions in a session: the prompt plus the reply. */
  context?: number;
  /** Compute threads. The default is the usable physical cores. */
  threads?: number;
  /** The CPUs that the compute threads may run on, with one thread for each by default. Linux only. */
  cpus?: readonly number[];
  /** The most positions in one pass. By default, as many as the budget allows. */
  batch?: number;
}

/** All sizes are bytes. */
export interface MemoryPlan {
  context: number;
  threads: number;
  cpus: readonly number[] | undefined;
  batch: number;
  trunk: number;
  /** Of one session. */
  state: number;
  /** Activations, the kernels' room, and the runtime itself. */
  scratch: number;
  minimumCache: number;
  /** One expert. */
  record: number;
  /** The experts that one token uses. */
  workingSet: number;
  /** The least budget that runs. */
  floor: number;
  recommended: number;
  /** The image tower, which is not counted in the rest. */
  vision: number;
  budget: number;
  /** Negative when the budget is under the floor. */
  cache: number;
  /** Whether the cache holds every expert. */
  cachesAll: boolean;
  ram: Ram;
}

const DEFAULT_CONTEXT = 4096;
const MAX_THREADS = 256;
/** Every budget has room for this batch, so that short prompts give the same logits under all of them. */
const BASE_BATCH = 256;
const MAX_BATCH = 8192;
/** Bun, the tokenizer and the engine's thread; and each further thread. */
const RUNTIME_BYTES = 160 * MIB;
const THREAD_BYTES = 10 * MIB;

export function trunkBytes({ weights, banks, record }: Contents): number {
  const rooms = weights.filter(({ resident }) => resident).flatMap(({ entry }) => extentsOf(entry));
  const stages = record.encoding.format === "RVQ" ? record.encoding.stages : 0;
  const books = banks.length * EXPERT_KINDS.length * stages * CODEBOOK_BYTES;
  return sum(rooms.map(({ position, length }) => extentRoom(position, length))) + books;
}

export function stateBytes({ states, caches }: Network, context: number): number {
  return 4 * (sum(states) + context * sum(caches.map(({ heads, entry }) => heads * entry)));
}

/** A chunk is as many positions as the largest layer takes in well under a second. It never depends on the machine. */
export function passSizes(network: Network, batch: number): PassSizes {
  const layers = new Float64Array(network.layers.length);
  for (const { layer, shape } of network.weights) if (layer !== undefined) layers[layer] += product(shape);
  const chunk = 2 ** Math.floor(Math.log2(clamp(80e9 / Math.max(...layers), 16, 256)));
  return { batch, chunk: Math.min(batch, chunk) };
}

export function planMemory(contents: Contents, options: PlanOptions = {}, ram: Ram = machineRam()): MemoryPlan {
  const { network, banks, record, container } = contents;
  const widestCache = Math.max(1, ...network.caches.map(({ heads, entry }) => 4 * heads * entry));
  const mostContext = Math.min(MAX_POSITIONS, Math.floor(MAX_BLOCK / widestCache));
  const context = checkInteger(
    "the context",
    options.context ?? Math.min(DEFAULT_CONTEXT, network.maxPositions),
    1,
    mostContext,
  );
  const cpus = options.cpus && checkCpus(options.cpus);
  const threads = checkInteger(
    "the thread count",
    options.threads || Math.min(cpus?.length ?? usableCores(), MAX_THREADS),
    1,
    MAX_THREADS,
  );
  const pinned = options.batch === undefined ? undefined : checkInteger("the batch", options.batch, 1, MAX_BATCH);
  if (options.budget !== undefined) checkInteger("the budget", options.budget, 0, Number.MAX_SAFE_INTEGER);

  const { count, perToken } = network.experts;
  const allExperts = banks.length * count * record.bytes;
  const workingSet = banks.length * perToken * record.bytes;
  const minimumCache = Math.min(allExperts, 2 * perToken * record.bytes);
  const trunk = trunkBytes(contents);
  const state = stateBytes(network, context);
  const fixed =
    RUNTIME_BYTES +
    WORKSPACE_BYTES +
    threads * (THREAD_BYTES + SCRATCH_BYTES) +
    READER_THREADS * (THREAD_BYTES + PIECE_BYTES);
  const scratchFor = (batch: number): number => fixed + Decoder.bytes(network, passSizes(network, batch));
  let batch = Math.min(context, pinned ?? BASE_BATCH);
  const floor = trunk + state + scratchFor(batch) + minimumCache;

  // Past 7/8 of RAM the system starts to page, which costs far more than a larger cache gains.
  const room = (ram.usable * 7) / 8 - floor;
  const largest = pinned ? batch : Math.min(context, MAX_BATCH);
  const everything = allExperts - minimumCache + scratchFor(largest) - scratchFor(batch);
  const automatic = room >= everything ? everything : Math.max(0, Math.floor(room / (workingSet || 1))) * workingSet;
  const budget = options.budget ?? floor + automatic;

  // A larger batch saves reading the model again, so it may have a quarter of what is spare, and what no expert needs.
  const spare = budget - floor;
  const allowance = scratchFor(batch) + Math.max(spare / 4, spare - (allExperts - minimumCache));
  const before = scratchFor(batch);
  while (batch < largest && scratchFor(Math.min(2 * batch, largest)) <= allowance) batch = Math.min(2 * batch, largest);
  const forCache = Math.min(allExperts, minimumCache + spare - (scratchFor(batch) - before));

  const tower = container.trunk.filter(({ name }) => isVisionTensor(name)).map(entryBytes);
  return {
    context,
    threads,
    cpus,
    batch,
    trunk,
    state,
    scratch: before,
    minimumCache,
    record: record.bytes,
    workingSet,
    floor,
    recommended: floor + Math.min(3 * workingSet, allExperts - minimumCache),
    vision: sum(tower.map(({ data, scales }) => data + scales)),
    budget,
    cache: spare < 0 ? -1 : Math.floor(forCache / record.bytes) * record.bytes,
    cachesAll: spare >= 0 && forCache >= allExperts,
    ram,
  };
}

/** The error for a plan whose budget is under its floor. */
export function budgetError({ budget, floor, context }: MemoryPlan): WasteError {
  const needed = `${formatBytes(floor)} at a context of ${context}`;
  const advice = `pass --budget ${Math.ceil(floor / MIB)}M or more, or a smaller --ctx`;
  return new WasteError(
    "budget",
    `a budget of ${formatBytes(budget)} is under this model's floor of ${needed}: ${advice}`,
  );
}
