// A model's weights at run time: the trunk in memory, the expert cache, and the files and threads that feed them.

import fs from "node:fs";
import { parseBook } from "../container/codebook-file.ts";
import { fileIn, readSideFile } from "../container/container.ts";
import { openWeights, type WeightFile } from "../container/direct-file.ts";
import { CODEBOOK_FILE, extentsOf, TRUNK_FILE } from "../container/manifest.ts";
import { EXPERT_KINDS } from "../container/record.ts";
import { extentRoom, extentStart, type TensorRead } from "../container/trunk-reader.ts";
import { attempt, type Notify, WasteError } from "../errors.ts";
import { ExpertCache } from "../experts/cache.ts";
import { FAULTS, Readers } from "../experts/readers.ts";
import type { Embed } from "../models/decoder.ts";
import { Codebooks } from "../native/codebooks.ts";
import type { Compute } from "../native/compute.ts";
import { Arena, type Block, MAX_BLOCK } from "../native/memory.ts";
import { PAGE, range } from "../units.ts";
import type { Contents, StoredWeight } from "./contents.ts";
import { embeddingReader } from "./embedding.ts";
import type { MemoryPlan } from "./plan.ts";

export class Weights {
  readonly cache: ExpertCache;
  readonly embed: Embed;
  readonly directIo: boolean;
  private readonly arena: Arena;
  private readonly readers: Readers;
  private readonly files: number[] = [];

  constructor(
    cpu: Compute,
    private readonly contents: Contents,
    plan: MemoryPlan,
    verify: boolean,
    notify: Notify,
  ) {
    const { container, network, weights, record } = contents;
    this.arena = new Arena(plan.trunk + plan.cache + plan.scratch, true);
    try {
      const page = this.arena.allocate(PAGE, PAGE).bytes;
      const open = (name: string): WeightFile => {
        const file = openWeights(fileIn(container, name), page);
        this.files.push(file.fd);
        return file;
      };
      const trunk = open(TRUNK_FILE);
      const banks = contents.banks.map(({ file, layer, codebookBase }) => ({ ...open(file), layer, codebookBase }));
      this.directIo = trunk.direct && banks.every((bank) => bank.direct);
      if (!this.directIo)
        notify(`the filesystem of ${container.folder} refuses direct I/O, so reads go through the page cache`);

      const buffered = attempt(`open ${trunk.path}`, () => fs.openSync(trunk.path, "r"));
      this.files.push(buffered);
      const { entry } = weights.find(({ weight }) => weight.matrix === network.embedding) as StoredWeight;
      this.embed = embeddingReader(cpu, this.arena, buffered, trunk.path, entry);

      const books = this.loadCodebooks();
      const tensors = weights.map((stored) => this.place(stored));
      const slabs = this.cacheSlabs(plan.cache);
      const slots = slabs.flatMap((slab) =>
        range(slab.length / record.bytes).map((i) => slab.slice(i * record.bytes, record.bytes)),
      );
      const shared = { banks, expertsPerBank: network.experts.count, layout: record };
      this.readers = new Readers(this.arena, {
        ...shared,
        trunk,
        tensors,
        slabs: slabs.map((slab) => slab.bytes),
        verify,
      });
      this.cache = new ExpertCache({ ...shared, readers: this.readers, slots, books });
    } catch (error) {
      this.release();
      throw error;
    }
  }

  /** Reads and checks the trunk. `pause` gets the share that is done, and may throw to give up. */
  async load(pause: (progress: number) => Promise<void>): Promise<void> {
    const { weights, container } = this.contents;
    const jobs = range(weights.length).sort((a, b) => weights[a].entry.offset - weights[b].entry.offset);
    for (const job of jobs) this.readers.post(job, "demand");
    await this.readers.start();
    for (const [done, job] of jobs.entries()) {
      let outcome = this.readers.outcome(job);
      for (; outcome === "pending"; outcome = this.readers.outcome(job)) {
        this.readers.wait(20);
        await pause(done / jobs.length);
      }
      if (outcome !== "ready") {
        const what = `${fileIn(container, TRUNK_FILE)}: ${weights[job].entry.name} ${FAULTS[outcome]}`;
        throw new WasteError(outcome === "io" ? "io" : "malformed", what);
      }
    }
  }

  async close(): Promise<void> {
    await this.readers.close();
    this.release();
  }

  private release(): void {
    for (const fd of this.files.splice(0)) fs.closeSync(fd);
    this.arena.release();
  }

  /** Gives a tensor its memory, and describes the read that will fill it. */
  private place({ weight, entry, resident }: StoredWeight): TensorRead {
    const extents = extentsOf(entry);
    const rooms = resident
      ? extents.map(({ position, length }) => this.arena.allocate(extentRoom(position, length), PAGE))
      : [];
    const [data, scales] = rooms.map((room, i) => room.slice(extentStart(extents[i].position), extents[i].length));
    if (resident) weight.matrix.bind({ format: entry.format }, data, scales);
    return {
      format: entry.format,
      extents: extents.map((extent, i) => ({ ...extent, room: rooms[i]?.bytes })),
      crc: entry.crc,
      zeros: weight.role === "floats" ? "all" : weight.role === "embedding" ? "rows" : "none",
    };
  }

  private cacheSlabs(bytes: number): Block[] {
    const { record } = this.contents;
    const most = Math.floor(MAX_BLOCK / record.bytes) * record.bytes;
    return range(Math.ceil(bytes / most)).map((i) => this.arena.allocate(Math.min(most, bytes - i * most), PAGE));
  }

  private loadCodebooks(): Codebooks[][] {
    const { container, banks, record } = this.contents;
    const file = readSideFile(container, CODEBOOK_FILE);
    const { encoding, entries } = record;
    if (encoding.format !== "RVQ") return banks.map(() => []);
    const book = (index: number): Float32Array => parseBook(file, index, entries, fileIn(container, CODEBOOK_FILE));
    return banks.map(({ codebookBase }) =>
      EXPERT_KINDS.map((_, kind) => {
        const stages = range(encoding.stages).map((stage) => book(codebookBase + kind * encoding.stages + stage));
        return new Codebooks(this.arena, stages);
      }),
    );
  }
}
