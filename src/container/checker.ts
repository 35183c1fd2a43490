// Reads a container's tensors and records from the disk itself, and checks them.

import fs from "node:fs";
import path from "node:path";
import { Arena, type Block } from "../native/memory.ts";
import { closeWeights, openWeights, readPages, type WeightFile } from "../tensors/direct-file.ts";
import { FAULTS } from "../tensors/faults.ts";
import { extentsOf } from "../tensors/stored-model.ts";
import { PIECE_BYTES, readTensor, type TensorRead } from "../tensors/tensor-reader.ts";
import { errno, reasonOf } from "../util/errors.ts";
import { PAGE } from "../util/units.ts";
import { type Bank, TRUNK_FILE, type TrunkEntry } from "./manifest.ts";
import { checkRecord, type RecordLayout, statedChecksum } from "./record.ts";

/** Each check gives undefined, or what is wrong, in words that can follow a name. */
export class Checker implements Disposable {
  /** The record that was checked last. */
  readonly record: Block;
  private readonly arena: Arena;
  private readonly spare: Uint8Array;
  private file: WeightFile | undefined;

  constructor(
    private readonly folder: string,
    private readonly layout: RecordLayout,
  ) {
    this.arena = new Arena(PIECE_BYTES + layout.bytes + 2 * PAGE);
    this.spare = this.arena.allocate(PIECE_BYTES, PAGE).bytes;
    this.record = this.arena.allocate(layout.bytes, PAGE);
  }

  tensor(entry: TrunkEntry, zeros: TensorRead["zeros"]): string | undefined {
    const extents = extentsOf(entry).map((extent) => ({ ...extent, room: undefined }));
    return this.reading(TRUNK_FILE, (read) => {
      const fault = readTensor(read, { format: entry.format, extents, crc: entry.crc, zeros }, this.spare);
      return fault && FAULTS[fault];
    });
  }

  expert(bank: Bank, expert: number): string | undefined {
    const { bytes } = this.record;
    return this.reading(bank.file, (read) => {
      if (read(bytes, expert * bytes.length) < bytes.length) return FAULTS.short;
      const fault = checkRecord(bytes, this.layout, { ...bank, expert });
      if (fault) return FAULTS[fault];
      return bank.crcs && bank.crcs[expert] !== statedChecksum(bytes, bank.layer, expert) ? FAULTS.foreign : undefined;
    });
  }

  [Symbol.dispose](): void {
    this.close();
    this.arena.release();
  }

  private close(): void {
    if (this.file) closeWeights(this.file);
    this.file = undefined;
  }

  private reading(
    name: string,
    check: (read: (into: Uint8Array, position: number) => number) => string | undefined,
  ): string | undefined {
    const file = path.join(this.folder, name);
    if (this.file?.path !== file) {
      this.close();
      if (!fs.existsSync(file)) return "is missing, with its file";
      this.file = openWeights(file, this.spare);
    }
    const opened = this.file;
    try {
      return check((into, position) => readPages(opened, into, position));
    } catch (error) {
      if (!errno(error)) throw error;
      return `cannot be read: ${reasonOf(error)}`;
    }
  }
}
