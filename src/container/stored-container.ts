// Presents a container as a ModelOnDisk, which is the form in which the rest of the program runs it.

import { formatOf } from "../native/formats/formats.ts";
import type { ModelOnDisk, StoredBank } from "../tensors/stored-model.ts";
import { WasteError } from "../util/errors.ts";
import { PAGE } from "../util/units.ts";
import { readCodebooks } from "./codebook-file.ts";
import { type Container, fileIn, readOptionalFile } from "./container.ts";
import { fingerprint } from "./identity.ts";
import { type Bank, MANIFEST_FILE, TRUNK_FILE } from "./manifest.ts";
import { type RecordLayout, recordLayout, recordMatrices } from "./record.ts";

type ExpertShape = Parameters<ModelOnDisk["banks"]>[1];

/** It reads no file. */
export function storedContainer(container: Container, expertsPerToken?: number): ModelOnDisk {
  const { folder, config, prefix, synthetic, isAltered } = container;
  const trunk = fileIn(container, TRUNK_FILE);
  return {
    path: folder,
    index: fileIn(container, MANIFEST_FILE),
    indexDamage: isAltered ? 'it is damaged; or if you changed it yourself, delete its last key, "crc32"' : undefined,
    formatVersion: container.version,
    synthetic,
    config,
    expertsPerToken,
    prefix,
    tensors: container.trunk.map((entry) => ({ ...entry, file: trunk })),
    firstPositions: container.origin?.first_positions,
    banks: (layers, shape) => matchBanks(container, layers, shape),
    readCodebooks: () => readCodebooks(container),
    readFile: (name) => readOptionalFile(container, name),
    fingerprint: (salt) => fingerprint(container, salt),
  };
}

/** The layout of a container's records, for experts of this shape. */
export function recordLayoutOf({ experts, banks }: Container, { count, inner, outer }: ExpertShape): RecordLayout {
  const record = recordLayout(experts, inner, outer);
  // Writers may pad records further, and every header then says so.
  const stored = (banks[0]?.bytes ?? 0) / count;
  if (stored > record.bytes && stored <= 2 * record.bytes + 16 * PAGE && stored % PAGE === 0) record.bytes = stored;
  return record;
}

/** `file` is the bank's path. */
export function storedBank(file: string, bank: Bank, layout: RecordLayout): StoredBank {
  const { layer, experts } = bank;
  const slices = [{ file, offset: 0, length: layout.bytes }];
  return { layer, experts, slices, matrices: recordMatrices(layout), records: { ...bank, layout } };
}

function matchBanks(container: Container, layers: number[], shape: ExpertShape): StoredBank[] {
  const inconsistent = (what: string): WasteError =>
    new WasteError("malformed", `${fileIn(container, MANIFEST_FILE)}: ${what}`);
  const { count, inner, outer } = shape;
  const multiple = formatOf(container.experts.encoding).columnMultiple;
  if (inner % multiple || outer % multiple) throw inconsistent(`the experts' widths are not multiples of ${multiple}`);
  const record = recordLayoutOf(container, shape);
  const banks = layers.map((layer) => {
    const bank = container.banks.find((bank) => bank.layer === layer);
    if (!bank) throw inconsistent(`layer ${layer} has experts, but no bank is listed for it`);
    if (bank.experts !== count || bank.bytes !== count * record.bytes) {
      const needed = `the config needs ${count} of ${record.bytes} bytes each`;
      throw inconsistent(`${bank.file} is listed with ${bank.experts} experts in ${bank.bytes} bytes, and ${needed}`);
    }
    return storedBank(fileIn(container, bank.file), bank, record);
  });
  const extra = container.banks.find(({ layer }) => !layers.includes(layer));
  if (extra) throw inconsistent(`${extra.file} is listed for layer ${extra.layer}, which has no experts`);
  return banks;
}
