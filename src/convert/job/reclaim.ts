// --reclaim: deletes a local checkpoint's shards once they are converted, so that both fit on one disk.

import fs from "node:fs";
import path from "node:path";
import { Checker } from "../../container/checker.ts";
import { existingFolder } from "../../container/folder.ts";
import type { RecordLayout } from "../../container/record.ts";
import { attempt, type Notify, WasteError } from "../../util/errors.ts";
import { readSmallFile, writeAtomically } from "../../util/files.ts";
import { formatBytes, range, sum } from "../../util/units.ts";
import { RECLAIMED_FILE, type Source } from "../source/source.ts";
import type { Journal, OutputFolder } from "./journal.ts";
import { byLayer, type WeightPart } from "./parts.ts";

export const RECLAIM_CHOICES = ["off", "dry", "on"] as const;
export type ReclaimChoice = (typeof RECLAIM_CHOICES)[number];

const headerFile = (folder: string, shard: string): string =>
  path.join(folder, `reclaimed-${Bun.SHA256.hash(shard, "hex").slice(0, 16)}.header`);

/** Wraps a source so that it still lists its deleted shards. Only their saved headers can be read. */
export function withReclaimed(source: Source, folder: string, journal: Journal | undefined): Source {
  const gone = new Map(Object.entries(journal?.reclaimed ?? {}).filter(([shard]) => !source.sizes.has(shard)));
  if (!journal || gone.size === 0) return source;
  return {
    ...source,
    sizes: new Map([...source.sizes, ...gone]),
    stamp: (file) => (gone.has(file) ? journal.stamps[file] : source.stamp(file)),
    async read(file, position, length) {
      if (!gone.has(file)) return source.read(file, position, length);
      const header = readSmallFile(headerFile(folder, file));
      if (position + length <= header.length) return header.subarray(position, position + length);
      throw new WasteError("io", `${source.name}/${file} was deleted by --reclaim, and is needed again: download it`);
    },
  };
}

export class Reclaimer {
  /** The shards that can be deleted, and the parts that read each, by index. */
  private readonly readers = new Map<string, number[]>();
  private readonly checked = new Set<number>();

  constructor(
    private readonly source: Source,
    private readonly parts: WeightPart[],
    private readonly deletes: boolean,
    private readonly notify: Notify,
  ) {
    for (const [index, part] of parts.entries()) {
      for (const shard of new Set(range(part.steps).flatMap(part.shards)))
        this.readers.set(shard, [...(this.readers.get(shard) ?? []), index]);
    }
    const linked: string[] = [];
    for (const shard of this.readers.keys()) {
      const stats = fs.lstatSync(path.join(source.name, shard), { throwIfNoEntry: false });
      if (stats?.isFile() && stats.nlink === 1) continue;
      if (stats) linked.push(shard);
      this.readers.delete(shard);
    }
    if (linked.length > 0)
      notify(
        `${linked.length} shards, such as ${linked[0]}, are links: deleting them would free nothing, so they stay`,
      );
    if (deletes) attempt(`delete from ${source.name}`, () => fs.accessSync(source.name, fs.constants.W_OK));
  }

  /** The peak of extra space that the conversion takes on the disk of `folder`, if each part has `left` bytes to write. */
  peak(folder: string, left: number[]): number {
    const helps = this.deletes && fs.statSync(this.source.name).dev === fs.statSync(existingFolder(folder)).dev;
    const stages = byLayer(range(left.length), (index) => this.parts[index]);
    const freed = stages.map(() => 0);
    for (const [shard, readers] of helps ? this.readers : [])
      freed[this.lastLayer(readers) + 1] += this.source.sizes.get(shard) ?? 0;
    let [held, peak] = [0, 0];
    for (const [stage, indices] of stages.entries()) {
      held += sum(indices.map((index) => left[index]));
      peak = Math.max(peak, held);
      held -= freed[stage];
    }
    return peak;
  }

  /** Deletes the shards that only the layers up to `layer` read. Call it right after a commit. */
  async collect(output: OutputFolder, journal: Journal, record: RecordLayout, layer: number): Promise<void> {
    for (const [shard, readers] of this.readers) {
      if (this.lastLayer(readers) > layer) continue;
      // Converting one part again needs all of its layer's shards, so the whole layer is checked first.
      const layers = new Set(readers.map((index) => this.parts[index].layer));
      for (const [index, part] of this.parts.entries())
        if (layers.has(part.layer)) this.check(index, output, journal, record);
      const size = this.source.sizes.get(shard) ?? 0;
      if (this.deletes) await this.delete(shard, size, output, journal);
      this.notify(`${this.deletes ? "deleted" : "--reclaim on would now delete"} ${shard} (${formatBytes(size)})`);
      this.readers.delete(shard);
    }
  }

  private lastLayer(readers: number[]): number {
    return Math.max(...readers.map((index) => this.parts[index].layer ?? -1));
  }

  private check(index: number, output: OutputFolder, journal: Journal, record: RecordLayout): void {
    if (this.checked.has(index)) return;
    const part = this.parts[index];
    using checker = new Checker(output.folder, record);
    for (const step of "entry" in part ? [0] : range(part.steps)) {
      const fault = "entry" in part ? checker.tensor(part.entry, "all") : checker.expert(part.bank, step);
      if (!fault) continue;
      journal.done[index] = 0;
      output.save(journal);
      const what = "entry" in part ? part.entry.name : `expert ${step} of ${part.bank.file}`;
      throw new WasteError("io", `${what}, as written to ${output.folder}, ${fault}: run the same command again`);
    }
    this.checked.add(index);
  }

  private async delete(shard: string, size: number, output: OutputFolder, journal: Journal): Promise<void> {
    const { source } = this;
    const length = 8 + Number(Buffer.from(await source.read(shard, 0, 8)).readBigUInt64LE());
    writeAtomically(headerFile(output.folder, shard), await source.read(shard, 0, length));
    journal.reclaimed[shard] = size;
    output.save(journal);
    attempt(`delete ${shard}`, () => {
      fs.appendFileSync(path.join(source.name, RECLAIMED_FILE), `${shard}\n`);
      fs.rmSync(path.join(source.name, shard));
    });
  }
}
