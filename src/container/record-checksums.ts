// Ties each record that is read to the container as it was opened. Another conversion of the same model has records that
// pass every check of their own, and no manifest lists the records' checksums. So they are taken from the headers in the
// container's own banks, in the background or when first needed, and only while those files are unchanged.

import { Arena } from "../native/memory.ts";
import { PAGE, range } from "../util/units.ts";
import { readPages, stampOf, type WeightFile } from "./direct-file.ts";
import { crcOf, type RecordLayout, statedChecksum } from "./record.ts";

export interface BankFile extends WeightFile {
  layer: number;
  codebookBase: number;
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

export function newChecksumTable(
  banks: BankFile[],
  expertsPerBank: number,
  layout: ChecksumTable["layout"],
): ChecksumTable {
  const keys = banks.length * expertsPerBank;
  return {
    banks,
    expertsPerBank,
    layout,
    states: new Int8Array(new SharedArrayBuffer(keys)),
    checksums: new Uint32Array(new SharedArrayBuffer(4 * keys)),
    changed: new Int8Array(new SharedArrayBuffer(banks.length)),
  };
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
  private swept = 0;

  constructor(
    private readonly table: ChecksumTable,
    private readonly page: Uint8Array,
  ) {}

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
    const { banks, states, expertsPerBank } = this.table;
    const found = statedChecksum(start, file.layer, expert);
    if (found === undefined) return false;
    const isMirror = file.path !== banks[bank].path;
    const expected = this.checksumOf(bank, expert, isMirror ? undefined : found);
    if (expected !== undefined)
      return found !== expected && !(isMirror && found === this.trueChecksum(bank, expert, expected));
    // The container cannot say. Only a mirror that is as it was opened, or a repair of a damaged header, gets a hearing.
    const isPlausible = isMirror ? stampOf(file) === file.stamp : states[bank * expertsPerBank + expert] === DAMAGED;
    return !isPlausible || !this.neighboursAgree(file, bank, expert);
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
