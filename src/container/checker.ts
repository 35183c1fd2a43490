// Reads a container's tensors and records from the disk itself, and checks them.

import fs from "node:fs";
import path from "node:path";
import { Arena, type Block } from "../native/memory.ts";
import { closeWeights, openWeights, readPages, type WeightFile } from "../tensors/direct-file.ts";
import { FAULTS, type Fault } from "../tensors/faults.ts";
import { extentsOf } from "../tensors/stored-model.ts";
import { PIECE_BYTES, readTensor, type TensorRead } from "../tensors/tensor-reader.ts";
import { errno, reasonOf } from "../util/errors.ts";
import { PAGE } from "../util/units.ts";
import { type Bank, TRUNK_FILE, type TrunkEntry } from "./manifest.ts";
import { checkRecord, type RecordLayout, statedChecksum } from "./record.ts";

/** Each check returns undefined, or the fault as a phrase such as "is cut short". */
export class Checker implements Disposable {
  /** The record that was checked last. */
  readonly record: Block;
  private readonly arena: Arena;
  private readonly bounce: Uint8Array;
  private file: WeightFile | undefined;

  constructor(
    private readonly folder: string,
    private readonly layout: RecordLayout,
  ) {
    this.arena = new Arena(PIECE_BYTES + layout.bytes + 2 * PAGE);
    this.bounce = this.arena.allocate(PIECE_BYTES, PAGE).bytes;
    this.record = this.arena.allocate(layout.bytes, PAGE);
  }

  tensor(entry: TrunkEntry, zeros: TensorRead["zeros"]): string | undefined {
    const tensor = { ...entry, file: TRUNK_FILE, extents: extentsOf(entry), zeros };
    return this.check(TRUNK_FILE, (file) =>
      readTensor((_, into, at) => readPages(file, into, at), tensor, this.bounce),
    );
  }

  expert(bank: Bank, expert: number): string | undefined {
    const { bytes } = this.record;
    return this.check(bank.file, (file) => {
      if (readPages(file, bytes, expert * bytes.length) < bytes.length) return "short";
      const isForeign = bank.crcs && bank.crcs[expert] !== statedChecksum(bytes, bank.layer, expert);
      return checkRecord(bytes, this.layout, { ...bank, expert }) ?? (isForeign ? "foreign" : undefined);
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

  private check(name: string, findFault: (file: WeightFile) => Fault | undefined): string | undefined {
    const file = path.join(this.folder, name);
    if (this.file?.path !== file) {
      this.close();
      if (!fs.existsSync(file)) return "is missing, with its file";
      this.file = openWeights(file);
    }
    try {
      const fault = findFault(this.file);
      return fault && FAULTS[fault];
    } catch (error) {
      if (!errno(error)) throw error;
      return `cannot be read: ${reasonOf(error)}`;
    }
  }
}
