// A model's weights at run time: the trunk, the expert cache, and the files and threads that feed them.

import { parseBankBooks } from "../../container/codebook-file.ts";
import { fileIn, readSideFile } from "../../container/container.ts";
import {
  closeWeights,
  openBuffered,
  openWeights,
  readPages,
  stampOf,
  type WeightFile,
} from "../../container/direct-file.ts";
import { FAULTS } from "../../container/faults.ts";
import { CODEBOOK_FILE, TRUNK_FILE } from "../../container/manifest.ts";
import type { ReadAt } from "../../container/trunk-reader.ts";
import type { Usage } from "../../container/usage.ts";
import { ExpertCache } from "../../experts/cache.ts";
import { openMirror } from "../../experts/mirrors/open.ts";
import { Readers } from "../../experts/readers.ts";
import type { WeightSource } from "../../models/forward/decoder.ts";
import { isVisionTensor } from "../../models/vision/tensors.ts";
import type { Compute } from "../../native/compute.ts";
import { Codebooks } from "../../native/formats/codebooks.ts";
import { Arena, type Block, MAX_BLOCK } from "../../native/memory.ts";
import { crc32 } from "../../native/ops/checksum.ts";
import { type MemoryPlan, readerCount } from "../../plan/memory-plan.ts";
import type { ResolvedModel } from "../../plan/resolved-model.ts";
import { loadUsage } from "../../store/usage-files.ts";
import { attempt, type Notify, WasteError } from "../../util/errors.ts";
import { PAGE, range } from "../../util/units.ts";
import { embeddingReader } from "./embedding.ts";
import { Trunk } from "./trunk.ts";

export interface WeightOptions {
  plan: MemoryPlan;
  verify: boolean;
  directIo?: boolean;
  usage?: string;
}

export class Weights implements WeightSource {
  readonly cache: ExpertCache;
  readonly readers: Readers;
  readonly embed: WeightSource["embed"];
  readonly enter: WeightSource["enter"];
  readonly directIo: boolean;
  /** For whole pages of trunk.bin that were not read at the start, which are the image tower's. */
  readonly readTrunk: ReadAt;
  private readonly trunk: Trunk;
  private readonly arena: Arena;
  private readonly files: WeightFile[] = [];

  constructor(
    private readonly cpu: Compute,
    private readonly resolved: ResolvedModel,
    private readonly setup: WeightOptions,
    notify: Notify,
  ) {
    const { container, network, weights, record } = resolved;
    const { plan, verify, directIo = true } = setup;
    const { count, perToken } = network.experts;
    this.arena = new Arena(plan.trunk + plan.mostCache + plan.scratch, true);
    try {
      const page = this.arena.allocate(PAGE, PAGE).bytes;
      const open = (path: string): WeightFile => {
        const file = directIo ? openWeights(path, page) : openBuffered(path);
        this.files.push(file);
        return file;
      };
      const trunk = open(fileIn(container, TRUNK_FILE));
      const read: ReadAt = (into, position) => readPages(trunk, into, position);
      // Where the tower has no checksums, the first page of each of its tensors tells a trunk that was only touched from another.
      const unchecked = container.trunk.filter(({ name, crc }) => crc === undefined && isVisionTensor(name));
      const sample = (): string =>
        unchecked.map(({ offset }) => Bun.hash.crc32(page.subarray(0, read(page, offset - (offset % PAGE))))).join();
      const opened = attempt(`read ${trunk.path}`, sample);
      let { stamp } = trunk;
      this.readTrunk = (into, position) => {
        const count = read(into, position);
        const now = stampOf(trunk);
        if (now !== stamp && sample() !== opened)
          throw new WasteError("io", `${trunk.path} ${FAULTS.foreign}: open the model again`);
        stamp = now;
        return count;
      };
      const banks = resolved.banks.map(({ file, layer, codebookBase, crcs }) => ({
        ...open(fileIn(container, file)),
        layer,
        codebookBase,
        crcs,
      }));
      const request = { own: banks, experts: count, recordBytes: record.bytes, directIo };
      const mirrors = plan.mirrors.flatMap((folder) => openMirror({ ...request, folder }, notify) ?? []);
      this.files.push(...mirrors.flatMap((mirror) => mirror.banks.flatMap((bank) => bank ?? [])));
      const drives = [{ folder: container.folder, banks }, ...mirrors];
      const buffered = drives.filter((drive) => drive.banks.some((bank) => bank && !bank.direct));
      for (const { folder } of directIo ? buffered : [])
        notify(`the filesystem of ${folder} refuses direct I/O, so reads go through the page cache`);
      this.directIo = trunk.direct && buffered.length === 0;

      const books = this.loadCodebooks();
      this.trunk = new Trunk(resolved, plan.streaming, this.arena);
      const embedding = weights.findIndex(({ weight }) => weight.matrix === network.embedding);
      const source = { path: trunk.path, read };
      this.embed = embeddingReader(cpu, this.arena, source, weights[embedding], this.trunk.reads[embedding]);
      const slabs = this.cacheSlabs(plan.mostCache);
      const slots = slabs.flatMap((slab) =>
        range(slab.length / record.bytes).map((i) => slab.slice(i * record.bytes, record.bytes)),
      );
      const shared = { expertsPerBank: count, layout: record };
      const work = {
        ...shared,
        trunk,
        tensors: this.trunk.reads,
        drives,
        readersPerDrive: readerCount(resolved),
        slabs: slabs.map((slab) => slab.bytes),
      };
      this.readers = new Readers(work);
      this.cache = new ExpertCache({
        ...shared,
        expertsPerToken: perToken,
        readers: this.readers,
        slots,
        books,
        verify,
        crc: (bytes) => crc32(cpu, bytes),
      });
      if (plan.streaming.layers.length > 0) this.enter = (layer) => this.trunk.enter(cpu, this.readers, layer);
    } catch (error) {
      this.release();
      throw error;
    }
  }

  /** Reads the trunk, then starts on the experts that earlier runs used most. */
  async load(pause: (progress: number) => Promise<void>): Promise<void> {
    await this.trunk.load(this.cpu, this.readers, pause);
    const { container, banks, network } = this.resolved;
    const bankOf = new Map(banks.map(({ layer }, bank) => [layer, bank]));
    for (const { layer, expert, count } of loadUsage(container.folder, this.setup.usage)) {
      const bank = bankOf.get(layer);
      if (bank !== undefined && expert < network.experts.count)
        this.cache.policy.totals[this.cache.key(bank, expert)] = Math.max(1, count);
    }
    this.cache.policy.inherit(banks.length * network.experts.perToken);
    this.cache.warm(false);
  }

  usage(): Usage[] {
    const { banks, network } = this.resolved;
    const { cache } = this;
    return banks
      .flatMap(({ layer }, bank) =>
        range(network.experts.count).map((expert) => ({
          layer,
          expert,
          count: cache.policy.totals[cache.key(bank, expert)],
        })),
      )
      .filter(({ count }) => count > 0);
  }

  cachedExperts(): { layer: number; uses: Float64Array }[] {
    const { cache } = this;
    const usesOf = (key: number): number =>
      cache.slots.has(key) && cache.slots.outcome(key) === "ready" ? cache.policy.totals[key] : -1;
    return this.resolved.banks.map(({ layer }, bank) => ({
      layer,
      uses: new Float64Array(cache.policy.expertsPerBank).map((_, expert) => usesOf(cache.key(bank, expert))),
    }));
  }

  async close(): Promise<void> {
    await this.readers.close();
    this.release();
  }

  private release(): void {
    for (const file of this.files.splice(0)) closeWeights(file);
    this.arena.release();
  }

  private cacheSlabs(bytes: number): Block[] {
    const { record } = this.resolved;
    const most = Math.floor(MAX_BLOCK / record.bytes) * record.bytes;
    return range(Math.ceil(bytes / most)).map((i) => this.arena.allocate(Math.min(most, bytes - i * most), PAGE));
  }

  private loadCodebooks(): Codebooks[][] {
    const { container, banks, record } = this.resolved;
    const file = readSideFile(container, CODEBOOK_FILE);
    const name = fileIn(container, CODEBOOK_FILE);
    return banks.map((bank) =>
      parseBankBooks(file, bank, record, name).map((stages) => new Codebooks(this.arena, stages)),
    );
  }
}
