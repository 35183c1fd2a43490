// Writes a container. The manifest is known before any weight is, and is put in place last, so a folder that has one is
// whole.

import fs from "node:fs";
import path from "node:path";
import { attempt, WasteError } from "../errors.ts";
import { writeAt, writeAtomically } from "../files.ts";
import { bookBytes, formatBook } from "./codebook-file.ts";
import { UNFINISHED_FILE } from "./container.ts";
import {
  type Bank,
  CODEBOOK_FILE,
  formatManifest,
  MANIFEST_FILE,
  type Manifest,
  TRUNK_FILE,
  type TrunkEntry,
} from "./manifest.ts";
import { type RecordLayout, sealRecord } from "./record.ts";

/** What an operating system leaves in a folder that its owner would call empty. */
const SYSTEM_FILES = ["lost+found", ".DS_Store", "Thumbs.db", "desktop.ini"];
/** What an earlier attempt may have written. */
const OWN_FILES =
  /^((trunk|codebooks|experts-L\d+)\.bin|tokenizer\.model|(tokenizer|tokenizer_config|specials|chat|vision)\.json|chat_template\.jinja)$/;

export interface TensorWriter {
  /** Takes the rows in order. */
  append(data: Uint8Array, scales: Uint8Array): void;
  finish(): void;
}

export class ContainerWriter implements Disposable {
  private readonly files = new Map<string, number>();

  /** Takes a folder that is new, empty, or an unfinished container. */
  constructor(
    readonly folder: string,
    private readonly manifest: Manifest,
    private readonly record: RecordLayout,
  ) {
    attempt(`create ${folder}`, () => {
      fs.mkdirSync(folder, { recursive: true });
      const names = fs.readdirSync(folder).filter((name) => !SYSTEM_FILES.includes(name));
      if (names.length > 0 && (!names.includes(UNFINISHED_FILE) || names.includes(MANIFEST_FILE))) {
        throw new WasteError("argument", `${folder} is not empty: name a new folder, or remove that one first`);
      }
      for (const name of names.filter((name) => OWN_FILES.test(name))) fs.rmSync(path.join(folder, name));
      fs.writeFileSync(path.join(folder, UNFINISHED_FILE), "{}\n");
    });
    for (const name of [TRUNK_FILE, CODEBOOK_FILE]) this.write(name, new Uint8Array(0), 0);
  }

  tensor(entry: TrunkEntry): TensorWriter {
    const scales: Uint8Array[] = [];
    let position = entry.offset;
    let crc = 0;
    return {
      append: (data, rowScales) => {
        this.write(TRUNK_FILE, data, position);
        position += data.length;
        crc = Bun.hash.crc32(data, crc);
        scales.push(rowScales.slice());
      },
      finish: () => {
        const all = Buffer.concat(scales);
        this.write(TRUNK_FILE, all, entry.scaleOffset);
        entry.crc = Bun.hash.crc32(all, crc);
      },
    };
  }

  /** Adds the header to a record whose matrices are in place, and writes it. */
  expert(bank: Bank, expert: number, record: Uint8Array): void {
    sealRecord(record, this.record, { ...bank, expert });
    this.write(bank.file, record, expert * this.record.bytes);
  }

  /** A bank's books: each stage of gate, then of up, then of down. */
  codebooks(bank: Bank, books: Float32Array[]): void {
    const bytes = Buffer.concat(books.map((book, index) => formatBook(bank.codebookBase + index, book)));
    this.write(CODEBOOK_FILE, bytes, bank.codebookBase * bookBytes(this.record.entries));
  }

  /** A small file. Users may edit a file that has no checksum. */
  file(name: string, bytes: Uint8Array, checksum: boolean = true): void {
    this.write(name, bytes, 0);
    if (checksum) this.manifest.checksums[name] = Bun.hash.crc32(bytes);
  }

  finish(): void {
    attempt(`write ${this.folder}`, () => {
      for (const fd of this.files.values()) fs.fsyncSync(fd);
      this.manifest.checksums[CODEBOOK_FILE] = Bun.hash.crc32(fs.readFileSync(path.join(this.folder, CODEBOOK_FILE)));
      writeAtomically(path.join(this.folder, MANIFEST_FILE), formatManifest(this.manifest));
      fs.rmSync(path.join(this.folder, UNFINISHED_FILE));
    });
  }

  [Symbol.dispose](): void {
    for (const fd of this.files.values()) fs.closeSync(fd);
    this.files.clear();
  }

  write(name: string, bytes: Uint8Array, position: number): void {
    const file = path.join(this.folder, name);
    attempt(`write ${file}`, () => {
      const fd = this.files.get(name) ?? fs.openSync(file, "w");
      this.files.set(name, fd);
      writeAt(fd, bytes, position);
    });
  }
}
