// A model's weights at run time: the trunk, the expert cache, and the files and threads that feed them.

import type { Bank } from "../../container/manifest.ts";
import { type RecordLayout, recordLayout } from "../../container/record.ts";
import { ExpertCache } from "../../experts/cache.ts";
import { slotBytes } from "../../experts/expert-layout.ts";
import { openMirror } from "../../experts/io/mirror.ts";
import { Readers } from "../../experts/io/readers.ts";
import { UseCounts } from "../../experts/use-counts.ts";
import type { WeightSource } from "../../models/forward/decoder.ts";
import { isVisionTensor } from "../../models/vision/tensors.ts";
import type { Compute } from "../../native/compute.ts";
import { Codebooks } from "../../native/formats/codebooks.ts";
import { Arena, type Block, MAX_BLOCK } from "../../native/memory.ts";
import { crc32 } from "../../native/ops/checksum.ts";
import { type MemoryPlan, readerCount } from "../../plan/memory-plan.ts";
import type { ResolvedModel } from "../../plan/resolved-model.ts";
import {
  closeWeights,
  openBuffered,
  openWeights,
  readPages,
  stampOf,
  type WeightFile,
} from "../../tensors/direct-file.ts";
import { FAULTS } from "../../tensors/faults.ts";
import type { ReadAt } from "../../tensors/tensor-reader.ts";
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
  readonly useCounts: UseCounts;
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
    setup: WeightOptions,
    notify: Notify,
  ) {
    const { stored, network, weights } = resolved;
    const records = resolved.banks.map(({ records }) => records as Bank & { layout: RecordLayout });
    const record = records[0]?.layout ?? recordLayout({ encoding: { format: "F32" }, entries: 256 }, 1, 1);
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
      const trunk = open(weights[0].entry.file);
      const read: ReadAt = (into, position) => readPages(trunk, into, position);
      // Where the tower has no checksums, the first page of each of its tensors tells a trunk that was only touched from another.
      const unchecked = stored.tensors.filter(({ name, crc }) => crc === undefined && isVisionTensor(name));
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
      const banks = records.map(({ layer, codebookBase, crcs }, bank) => ({
        ...open(resolved.banks[bank].slices[0].file),
        layer,
        codebookBase,
        crcs,
      }));
      const request = { own: banks, experts: count, recordBytes: record.bytes, directIo };
      const mirrors = plan.mirrors.flatMap((folder) => openMirror({ ...request, folder }, notify) ?? []);
      this.files.push(...mirrors.flatMap((mirror) => mirror.banks.flatMap((bank) => bank ?? [])));
      const drives = [{ folder: stored.folder, banks }, ...mirrors];
      const buffered = drives.filter((drive) => drive.banks.some((bank) => bank && !bank.direct));
      for (const { folder } of directIo ? buffered : [])
        notify(`the filesystem of ${folder} refuses direct I/O, so reads go through the page cache`);
      this.directIo = trunk.direct && buffered.length === 0;

      const books = stored.readCodebooks().map((bank) => bank.map((stages) => new Codebooks(this.arena, stages)));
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
      this.useCounts = new UseCounts(this.cache.policy.totals, resolved.banks, stored.folder, setup.usage);
      if (plan.streaming.layers.length > 0) this.enter = (layer) => this.trunk.enter(cpu, this.readers, layer);
    } catch (error) {
      this.release();
      throw error;
    }
  }

  /** Reads the trunk, then starts on the experts that earlier runs used most. */
  async load(pause: (progress: number) => Promise<void>): Promise<void> {
    await this.trunk.load(this.cpu, this.readers, pause);
    const { banks, network } = this.resolved;
    this.useCounts.load();
    this.cache.policy.inherit(banks.length * network.experts.perToken);
    this.cache.warm(false);
  }

  /** For each layer with experts, how often each has been used, or -1 for one that is not in the cache. */
  cachedExperts(): { layer: number; uses: Float64Array }[] {
    const { cache } = this;
    const isCached = (key: number): boolean => cache.slots.has(key) && cache.slots.outcome(key) === "ready";
    return this.resolved.banks.map(({ layer }, bank) => ({
      layer,
      uses: this.useCounts.ofBank(bank).map((count, expert) => (isCached(cache.key(bank, expert)) ? count : -1)),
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
    const slot = slotBytes(this.resolved.banks);
    const most = Math.floor(MAX_BLOCK / slot) * slot;
    return range(Math.ceil(bytes / most)).map((i) => this.arena.allocate(Math.min(most, bytes - i * most), PAGE));
  }
}
