// Opens the files that hold a model's weights, on its own drive and on its mirrors.

import { type Drive, HOME } from "../../experts/io/drives.ts";
import { openMirror } from "../../experts/io/mirror.ts";
import { isVisionTensor } from "../../models/vision/tensors.ts";
import type { ResolvedModel } from "../../plan/resolved-model.ts";
import { closeWeights, openWeights, readPage, readPages, stampOf, type WeightFile } from "../../tensors/direct-file.ts";
import { FAULTS } from "../../tensors/faults.ts";
import type { StoredTensor } from "../../tensors/stored-model.ts";
import type { ReadAt } from "../../tensors/tensor-reader.ts";
import { type Notify, WasteError } from "../../util/errors.ts";

export class WeightFiles {
  /** The model's own drive, and then each mirror that opened. */
  readonly drives: Drive[];

  constructor(private readonly model: ResolvedModel) {
    this.drives = [{ folder: model.stored.path, files: new Map() }];
  }

  /** The folders in which reads go through the page cache. */
  get buffered(): string[] {
    return this.drives.filter(({ files }) => files.values().some(({ direct }) => !direct)).map(({ folder }) => folder);
  }

  async open(mirrors: readonly string[], directIo: boolean, notify: Notify): Promise<void> {
    const { stored, banks } = this.model;
    const home = this.drives[HOME];
    for (const { file } of [...stored.tensors, ...banks.flatMap(({ slices }) => slices)])
      home.files.getOrInsertComputed(file, () => openWeights(file, directIo));
    for (const folder of mirrors) {
      const mirror = await openMirror({ folder, home, banks, directIo }, notify);
      if (mirror) this.drives.push(mirror);
    }
    for (const folder of directIo ? this.buffered : [])
      notify(`the filesystem of ${folder} refuses direct I/O, so reads go through the page cache`);
  }

  /** Reads on this thread, from the model's own drive. */
  readonly read: ReadAt = (file, into, position) => readPages(this.own(file), into, position);

  /**
   * The image tower is read for each image, and may have no checksums. This `read` then fails once the file holds other
   * weights. The first page of each tensor tells that from a file that was only touched.
   */
  towerReader(): ReadAt {
    const unchecked = this.model.stored.tensors.filter(({ name, crc }) => crc === undefined && isVisionTensor(name));
    const sampleOf = ({ file, offset }: StoredTensor): number => Bun.hash.crc32(readPage(this.own(file), offset) ?? "");
    const samples = unchecked.map(sampleOf);
    return (file, into, position) => {
      const count = this.read(file, into, position);
      const own = this.own(file);
      const isOverwritten = (tensor: StoredTensor, i: number): boolean => sampleOf(tensor) !== samples[i];
      const stamp = stampOf(own);
      if (stamp !== own.stamp && unchecked.some(isOverwritten))
        throw new WasteError("io", `${file} ${FAULTS.foreign}: open the model again`);
      own.stamp = stamp;
      return count;
    };
  }

  close(): void {
    for (const { files } of this.drives.splice(0)) for (const file of files.values()) closeWeights(file);
  }

  private own(file: string): WeightFile {
    return this.drives[HOME].files.get(file) as WeightFile;
  }
}
