// The checks on a container's records while its model runs.
//
// Another conversion of the same model has records that pass every check of their own, so the manifest lists the
// records' checksums. The C engine's converter writes no such list. It is then collected from the headers in the
// container's own banks, in the background or when first needed, for as long as those files are unchanged.

import fs from "node:fs";
import path from "node:path";
import { Arena, type Block } from "../native/memory.ts";
import { PartReader, readPage, readPages, stampOf, type WeightFile } from "../tensors/direct-file.ts";
import type { Fault } from "../tensors/faults.ts";
import type { StoredBank } from "../tensors/stored-model.ts";
import { PAGE, range } from "../util/units.ts";
import type { Bank } from "./manifest.ts";
import { checkRecord, coveredBy, crcOf, type RecordLayout, statedChecksum } from "./record.ts";

/** Plain data, which threads share. */
export interface RecordBank extends Bank {
  layout: RecordLayout;
  /** The container's own file. */
  home: WeightFile;
  /** Each record's checksum, or 0 while it is unknown. */
  checksums: Uint32Array;
}

/** Undefined unless the bank is a container's. `files` has the model's own files, by path. */
export function openRecords({ records, slices }: StoredBank, files: Map<string, WeightFile>): RecordBank | undefined {
  const bank = records as Omit<RecordBank, "home" | "checksums"> | undefined;
  if (!bank) return undefined;
  const checksums = new Uint32Array(new SharedArrayBuffer(4 * bank.experts));
  checksums.set(bank.crcs ?? []);
  return { ...bank, home: files.get(slices[0].file) as WeightFile, checksums };
}

/** What the headers in a bank's file say. A header that is damaged or missing counts as 0. */
export function storedChecksums(folder: string, { file, layer, experts, bytes }: Bank): Uint32Array {
  if (!fs.existsSync(path.join(folder, file))) return new Uint32Array(experts);
  using reader = new PartReader(path.join(folder, file));
  return Uint32Array.from(range(experts), (expert) => {
    const page = reader.read((expert * bytes) / experts, PAGE);
    return page.length === PAGE ? (statedChecksum(page, layer, expert) ?? 0) : 0;
  });
}

/** Each step reads one header of a bank that the manifest has no checksums for. It goes across the banks first. */
export function* collectChecksums(banks: (RecordBank | undefined)[]): Generator<unknown, void, void> {
  const unlisted = banks.flatMap((bank) => (bank && !bank.crcs ? bank : []));
  for (const expert of range(unlisted[0]?.experts ?? 0)) for (const bank of unlisted) yield checksumOf(bank, expert);
}

/**
 * The bytes of a record whose CRC `checkExpert` is to get, if any. A file that has changed may mix two conversions, which
 * only the checksum shows.
 */
export const checksummedBytes = (bank: RecordBank, record: Block, needsChecksum: boolean): Block | undefined =>
  needsChecksum || hasChanged(bank) ? coveredBy(record, bank.layout) : undefined;

/** Checks a record that has been read. `crc` is that of the bytes which the checksum covers, or false to leave it out. */
export function checkExpert(bank: RecordBank, expert: number, record: Block, crc: number | false): Fault | undefined {
  const { layer, codebookBase, layout } = bank;
  return checkRecord(record.bytes, layout, { layer, expert, codebookBase }, crc);
}

/** Whether a record that was read from `file` is another conversion's. A damaged header is left to `checkExpert`. */
export function isForeign(bank: RecordBank, expert: number, file: WeightFile, header: Uint8Array): boolean {
  const found = statedChecksum(header, bank.layer, expert);
  if (found === undefined) return false;
  const isMirror = file.path !== bank.home.path;
  const expected = checksumOf(bank, expert, isMirror ? undefined : found);
  // The container's header is damaged, or its file was touched before that was read. A copy over it changes the neighbours too.
  if (expected === undefined) return !neighboursAgree(bank, expert, file);
  if (found === expected) return false;
  // The checksum in the container's header may be all that is damaged.
  return isMirror ? found !== trueChecksum(bank, expert, expected) : expected !== trueChecksum(bank, expert, found);
}

/** Whether the container's file has been written to. Asked after a read, a no vouches for what was read. */
const hasChanged = ({ home }: RecordBank): boolean => stampOf(home) !== home.stamp;

/** The checksum in a record's header, unless that is damaged or cannot be read. */
export function readChecksum({ layer, layout }: RecordBank, expert: number, file: WeightFile): number | undefined {
  const page = readPage(file, expert * layout.bytes);
  return page && statedChecksum(page, layer, expert);
}

/** The checksum that a record must have. `justRead` is what the container's header says, if the caller has read it. */
function checksumOf(bank: RecordBank, expert: number, justRead?: number): number | undefined {
  if (bank.checksums[expert]) return bank.checksums[expert];
  const checksum = justRead ?? readChecksum(bank, expert, bank.home);
  if (checksum === undefined || hasChanged(bank)) return undefined;
  bank.checksums[expert] = checksum;
  return checksum;
}

/** The checksum of the container's own data, which differs from the `stated` one if only that is damaged. */
function trueChecksum({ home, layer, layout }: RecordBank, expert: number, stated: number): number | undefined {
  try {
    // It is freed at once, since every record of an overwritten container comes here before the next collection.
    using arena = new Arena(layout.bytes);
    const record = arena.allocate(layout.bytes, PAGE).bytes;
    readPages(home, record, expert * layout.bytes);
    return statedChecksum(record, layer, expert) === stated ? crcOf(record, layout) : undefined;
  } catch {
    return undefined;
  }
}

/** Whether a file has the container's records in the nearest places, before and after an expert, that are known. */
function neighboursAgree(bank: RecordBank, expert: number, file: WeightFile): boolean {
  const experts = range(bank.experts);
  const neighbours = [experts.slice(0, expert).reverse(), experts.slice(expert + 1)].flatMap(
    (side) => side.find((other) => checksumOf(bank, other) !== undefined) ?? [],
  );
  const agrees = (other: number): boolean => readChecksum(bank, other, file) === checksumOf(bank, other);
  return neighbours.length > 0 && neighbours.every(agrees);
}
