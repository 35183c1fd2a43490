// Ties each record that is read to its container. Another conversion of the same model has records that pass every check of
// their own, so the manifest lists the records' checksums. Where it does not, as with the C engine's converter, they are taken
// from the headers in the container's own banks, in the background or when first needed, while those files are unchanged.

import fs from "node:fs";
import path from "node:path";
import { Arena } from "../native/memory.ts";
import { PartReader, readPages, stampOf, type WeightFile } from "../tensors/direct-file.ts";
import { PAGE, range } from "../util/units.ts";
import type { Bank } from "./manifest.ts";
import { crcOf, type RecordLayout, statedChecksum } from "./record.ts";

export interface BankFile extends WeightFile {
  layer: number;
  codebookBase: number;
  /** The manifest's, if it lists them. */
  crcs?: Uint32Array;
}

/** Plain data, which threads share. A key is bank * expertsPerBank + expert. */
export interface ChecksumTable {
  banks: BankFile[];
  expertsPerBank: number;
  layout: Pick<RecordLayout, "bytes" | "end">;
  /** For each key: UNREAD, DAMAGED or KNOWN, and the checksum if it is known. */
  states: Int8Array;
  checksums: Uint32Array;
  /** For each bank, 1 once its file has been seen to change. */
  changed: Int8Array;
}

const UNREAD = 0;
const DAMAGED = 1;
const KNOWN = 2;

/** What the headers in a bank's file say. A header that is damaged or missing counts as 0. */
export function storedChecksums(folder: string, { file, layer, experts, bytes }: Bank): Uint32Array {
  if (!fs.existsSync(path.join(folder, file))) return new Uint32Array(experts);
  using reader = new PartReader(path.join(folder, file));
  return Uint32Array.from(range(experts), (expert) => {
    const page = reader.read((expert * bytes) / experts, PAGE);
    return page.length === PAGE ? (statedChecksum(page, layer, expert) ?? 0) : 0;
  });
}

export function newChecksumTable(
  banks: BankFile[],
  expertsPerBank: number,
  layout: ChecksumTable["layout"],
): ChecksumTable {
  const keys = banks.length * expertsPerBank;
  const table = {
    banks,
    expertsPerBank,
    layout,
    states: new Int8Array(new SharedArrayBuffer(keys)),
    checksums: new Uint32Array(new SharedArrayBuffer(4 * keys)),
    changed: new Int8Array(new SharedArrayBuffer(banks.length)),
  };
  for (const [bank, { crcs }] of banks.entries()) {
    if (!crcs) continue;
    table.checksums.set(crcs, bank * expertsPerBank);
    table.states.fill(KNOWN, bank * expertsPerBank, (bank + 1) * expertsPerBank);
  }
  return table;
}

/** Whether one of the container's banks has been written to. Asked after a read, a no vouches for what was read. */
export function hasChanged({ banks, changed }: ChecksumTable, bank: number): boolean {
  if (!changed[bank] && stampOf(banks[bank]) !== banks[bank].stamp) changed[bank] = 1;
  return changed[bank] === 1;
}

/** The checksum in a record's header, unless that is damaged or cannot be read. `page` is aligned memory. */
export function readChecksum(
  file: BankFile,
  expert: number,
  recordBytes: number,
  page: Uint8Array,
): number | undefined {
  try {
    return readPages(file, page, expert * recordBytes) === PAGE ? statedChecksum(page, file.layer, expert) : undefined;
  } catch {
    return undefined;
  }
}

/** One thread's use of the table. */
export class RecordChecksums {
  private swept: number;

  constructor(
    private readonly table: ChecksumTable,
    private readonly page: Uint8Array,
  ) {
    this.swept = table.states.includes(UNREAD) ? 0 : table.states.length;
  }

  /** Reads one more header, across the banks first. False once there are none left. */
  sweep(): boolean {
    const { banks, states } = this.table;
    if (this.swept === states.length) return false;
    this.checksumOf(this.swept % banks.length, Math.floor(this.swept / banks.length));
    this.swept++;
    return true;
  }

  /** Whether a record is another conversion's, given its first page. A damaged header is left to the record's own checks. */
  isForeign(file: BankFile, bank: number, expert: number, start: Uint8Array): boolean {
    const found = statedChecksum(start, file.layer, expert);
    if (found === undefined) return false;
    const isMirror = file.path !== this.table.banks[bank].path;
    const expected = this.checksumOf(bank, expert, isMirror ? undefined : found);
    // The container's header is damaged, or its file was touched before that was read. A copy over it changes the neighbours too.
    if (expected === undefined) return !this.neighboursAgree(file, bank, expert);
    if (found === expected) return false;
    // The checksum in the container's header may be all that is damaged.
    return isMirror
      ? found !== this.trueChecksum(bank, expert, expected)
      : expected !== this.trueChecksum(bank, expert, found);
  }

  /** `justRead` is what the container's header says, if the caller has read it. */
  private checksumOf(bank: number, expert: number, justRead?: number): number | undefined {
    const { table } = this;
    const key = bank * table.expertsPerBank + expert;
    if (Atomics.load(table.states, key) === KNOWN) return table.checksums[key];
    if (table.changed[bank]) return undefined;
    const checksum = justRead ?? readChecksum(table.banks[bank], expert, table.layout.bytes, this.page);
    if (hasChanged(table, bank)) return undefined;
    if (checksum === undefined) Atomics.compareExchange(table.states, key, UNREAD, DAMAGED);
    else {
      table.checksums[key] = checksum;
      Atomics.store(table.states, key, KNOWN);
    }
    return checksum;
  }

  /** The checksum of the container's own data, which differs from the `stated` one if only that is damaged. */
  private trueChecksum(bank: number, expert: number, stated: number): number | undefined {
    const { banks, layout } = this.table;
    const arena = new Arena(layout.bytes);
    try {
      const record = arena.allocate(layout.bytes, PAGE).bytes;
      readPages(banks[bank], record, expert * layout.bytes);
      return statedChecksum(record, banks[bank].layer, expert) === stated ? crcOf(record, layout) : undefined;
    } catch {
      return undefined;
    } finally {
      arena.release();
    }
  }

  /** Whether a file has the container's records in the nearest places, before and after an expert, that are known. */
  private neighboursAgree(file: BankFile, bank: number, expert: number): boolean {
    const experts = range(this.table.expertsPerBank);
    const neighbours = [experts.slice(0, expert).reverse(), experts.slice(expert + 1)].flatMap(
      (side) => side.find((other) => this.checksumOf(bank, other) !== undefined) ?? [],
    );
    const agrees = (other: number): boolean =>
      readChecksum(file, other, this.table.layout.bytes, this.page) === this.checksumOf(bank, other);
    return neighbours.length > 0 && neighbours.every(agrees);
  }
}
