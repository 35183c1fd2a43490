// Checks every file, tensor and record of a container, and lists what is damaged.

import { chatFormat } from "../chat/detect.ts";
import { Checker } from "../container/checker.ts";
import { parseBankBooks } from "../container/codebook-file.ts";
import { fileIn, openContainer, readSideFile } from "../container/container.ts";
import { CODEBOOK_FILE, entryBytes, TRUNK_FILE, type TrunkEntry } from "../container/manifest.ts";
import type { CallOptions } from "../engine/client.ts";
import { allowedZeros, type Contents, readContents } from "../engine/contents.ts";
import { describe } from "../engine/info.ts";
import { WasteError } from "../errors.ts";
import { locateModel } from "../store/models.ts";
import { containerTokenizer } from "../tokenizer/load.ts";
import { sum } from "../units.ts";
import { breathe } from "./job.ts";

/** A small file, or with `tensor` or `layer` and `expert`, a part of a large one. */
export interface Damage {
  file: string;
  tensor?: string;
  layer?: number;
  expert?: number;
  /** One line that names it and says what is wrong. */
  message: string;
}

export interface Verdict {
  tensors: number;
  records: number;
  bytes: number;
  /** Whether the trunk has checksums. Without them, only truncation, zeros and values that are not finite show. */
  hasChecksums: boolean;
  damage: Damage[];
}

export const openContents = (model: string): Contents => readContents(openContainer(locateModel(model)));

/** Progress is counted in bytes. A manifest that cannot be read is an error, as nothing can be checked without it. */
export async function verify(model: string, options: CallOptions = {}): Promise<Verdict> {
  const contents = openContents(model);
  const { container, weights, banks, record } = contents;
  const damage = smallFileDamage(contents);
  const sizeOf = (entry: TrunkEntry): number => entryBytes(entry).data + entryBytes(entry).scales;
  const bytes = sum(container.trunk.map(sizeOf)) + sum(banks.map((bank) => bank.bytes));
  const zeros = new Map(weights.map(({ weight, entry }) => [entry, allowedZeros(weight)]));
  using checker = new Checker(container.folder, record);
  let done = 0;
  for (const entry of container.trunk) {
    const fault = checker.tensor(entry, zeros.get(entry) ?? "rows");
    if (fault) damage.push({ file: TRUNK_FILE, tensor: entry.name, message: `${entry.name} (${TRUNK_FILE}) ${fault}` });
    done += sizeOf(entry);
    await breathe(options, done, bytes);
  }
  for (const bank of banks) {
    const { file, layer } = bank;
    for (let expert = 0; expert < bank.experts; expert++) {
      const fault = checker.expert(bank, expert);
      if (fault) damage.push({ file, layer, expert, message: `expert ${expert} of layer ${layer} (${file}) ${fault}` });
      done += record.bytes;
      await breathe(options, done, bytes);
    }
  }
  const hasChecksums = container.trunk.every(({ crc }) => crc !== undefined);
  return {
    tensors: container.trunk.length,
    records: sum(banks.map(({ experts }) => experts)),
    bytes,
    hasChecksums,
    damage,
  };
}

function smallFileDamage(contents: Contents): Damage[] {
  const { container, banks, record } = contents;
  const damage: Damage[] = [];
  const check = (file: string, read: () => unknown): void => {
    try {
      read();
    } catch (error) {
      if (!(error instanceof WasteError)) throw error;
      if (!damage.some(({ message }) => message === error.message)) damage.push({ file, message: error.message });
    }
  };
  for (const name of Object.keys(container.checksums)) check(name, () => readSideFile(container, name));
  check(CODEBOOK_FILE, () => {
    const file = readSideFile(container, CODEBOOK_FILE);
    for (const bank of banks) parseBankBooks(file, bank, record, fileIn(container, CODEBOOK_FILE));
  });
  check("tokenizer", () => {
    const tokenizer = containerTokenizer(container);
    check("chat format", () =>
      chatFormat({ info: describe(contents), container, tokenizer })?.prompt([{ role: "user", content: "" }]),
    );
  });
  return damage;
}
