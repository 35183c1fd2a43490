// Writes the parts of a container, in any order and over any number of runs. The manifest is known before any weight is,
// and is put in place last, so a folder that has one is whole.

import fs from "node:fs";
import path from "node:path";
import { system } from "../native/os/os.ts";
import { type BankBooks, entryBytes, matrixShape } from "../tensors/stored-model.ts";
import { attempt } from "../util/errors.ts";
import { readAt, writeAt, writeAtomically } from "../util/files.ts";
import { bookBytes, formatBankBooks } from "./codebook-file.ts";
import {
  type Bank,
  CODEBOOK_FILE,
  formatManifest,
  MANIFEST_FILE,
  type Manifest,
  TRUNK_FILE,
  type TrunkEntry,
} from "./manifest.ts";
import { type RecordLayout, sealRecord, statedChecksum } from "./record.ts";
import { storedChecksums } from "./record-checks.ts";

export class ContainerWriter implements Disposable {
  private readonly files = new Map<string, number>();
  private readonly unsynced = new Set<string>();

  /** The caller holds the folder's lock. */
  constructor(
    readonly folder: string,
    private readonly manifest: Manifest,
    private readonly record: RecordLayout,
  ) {
    for (const name of [TRUNK_FILE, CODEBOOK_FILE]) this.write(name, new Uint8Array(0), 0);
  }

  /** Takes a tensor's rows in order. Until the last of them, `entry.crc` covers the data so far. */
  rows(entry: TrunkEntry, from: number, data: Uint8Array, scales: Uint8Array): void {
    const whole = entryBytes(entry);
    this.write(TRUNK_FILE, data, entry.offset + from * whole.row);
    this.write(TRUNK_FILE, scales, entry.scaleOffset + from * (whole.scales / matrixShape(entry.shape).rows));
    const crc = Bun.hash.crc32(data, from === 0 ? 0 : entry.crc);
    const isLast = from * whole.row + data.length === whole.data;
    entry.crc = isLast ? Bun.hash.crc32(this.read(TRUNK_FILE, entry.scaleOffset, whole.scales), crc) : crc;
  }

  /** Adds the header to a record whose matrices are in place, and writes it. */
  expert(bank: Bank, expert: number, record: Uint8Array): void {
    sealRecord(record, this.record, { ...bank, expert });
    this.sealed(bank, expert, record);
  }

  /** Writes a record that has its header, or the start of one. */
  sealed(bank: Bank, expert: number, record: Uint8Array): void {
    this.write(bank.file, record, expert * this.record.bytes);
    if (bank.crcs) bank.crcs[expert] = statedChecksum(record, bank.layer, expert) as number;
  }

  codebooks(bank: Bank, books: BankBooks): void {
    this.write(CODEBOOK_FILE, formatBankBooks(bank, books), bank.codebookBase * bookBytes(this.record.entries));
  }

  /** Writes a small file. Users may edit a file that has no checksum. */
  file(name: string, bytes: Uint8Array, checksum: boolean = true): void {
    this.write(name, bytes, 0);
    this.use("write", name, (fd) => fs.ftruncateSync(fd, bytes.length));
    if (checksum) this.manifest.checksums[name] = Bun.hash.crc32(bytes);
  }

  /** Reads back what was written. */
  readInto(name: string, bytes: Uint8Array, position: number): void {
    this.use("read", name, (fd) => readAt(fd, bytes, position));
  }

  readCodebooks(): Uint8Array {
    return this.read(CODEBOOK_FILE, 0, this.use("read", CODEBOOK_FILE, fs.fstatSync).size as number);
  }

  /** Waits until everything written so far would outlast a power cut. */
  sync(): void {
    for (const name of this.unsynced)
      this.use("write", name, (fd) => {
        fs.fsyncSync(fd);
        system().flushDrive?.(fd);
      });
    this[Symbol.dispose]();
  }

  finish(): void {
    this.manifest.checksums[CODEBOOK_FILE] = Bun.hash.crc32(this.readCodebooks());
    this.sync();
    for (const bank of this.manifest.banks) bank.crcs ??= storedChecksums(this.folder, bank);
    writeAtomically(path.join(this.folder, MANIFEST_FILE), formatManifest(this.manifest));
  }

  [Symbol.dispose](): void {
    for (const fd of this.files.values()) fs.closeSync(fd);
    this.files.clear();
    this.unsynced.clear();
  }

  write(name: string, bytes: Uint8Array, position: number): void {
    this.use("write", name, (fd) => {
      this.unsynced.add(name);
      writeAt(fd, bytes, position);
    });
  }

  private read(name: string, position: number, length: number): Uint8Array {
    const bytes = new Uint8Array(length);
    this.readInto(name, bytes, position);
    return bytes;
  }

  private use<T>(doing: string, name: string, operation: (fd: number) => T): T {
    const file = path.join(this.folder, name);
    return attempt(`${doing} ${file}`, () => {
      const fd = this.files.get(name) ?? fs.openSync(file, fs.constants.O_RDWR | fs.constants.O_CREAT);
      this.files.set(name, fd);
      return operation(fd);
    });
  }
}
