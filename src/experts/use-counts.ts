// How often each expert has been used, over all runs. The counts are saved as usage.waste, so that a later run can load
// the most used experts first. They are only a hint, so a file that cannot be read is skipped.

import fs from "node:fs";
import path from "node:path";
import type { ModelOnDisk, StoredBank } from "../tensors/stored-model.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { readSmallFile, sizeOf, writeAtomically } from "../util/files.ts";
import { cacheFolder } from "../util/folders.ts";

export const USAGE_FILE = "usage.waste";

const MAGIC = 0x47535557; // "WUSG"
const VERSION = 1;
const ENTRY_BYTES = 16; // the header has the same size

export interface UseCount {
  layer: number;
  expert: number;
  count: number;
}

export function parseUsage(bytes: Uint8Array): UseCount[] {
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  if (bytes.length < ENTRY_BYTES || view.getUint32(0, true) !== MAGIC || view.getUint32(4, true) !== VERSION) return [];
  const entries: UseCount[] = [];
  for (let at = ENTRY_BYTES; at + ENTRY_BYTES <= bytes.length; at += ENTRY_BYTES) {
    entries.push({
      layer: view.getUint16(at, true),
      expert: view.getUint16(at + 2, true),
      count: view.getUint32(at + 4, true),
    });
  }
  return entries;
}

export function formatUsage(entries: UseCount[]): Uint8Array {
  const view = new DataView(new ArrayBuffer(ENTRY_BYTES * (entries.length + 1)));
  view.setUint32(0, MAGIC, true);
  view.setUint32(4, VERSION, true);
  entries.forEach(({ layer, expert, count }, index) => {
    const at = ENTRY_BYTES * (index + 1);
    view.setUint16(at, layer, true);
    view.setUint16(at + 2, expert, true);
    view.setUint32(at + 4, Math.min(count, 0xffffffff), true);
  });
  return new Uint8Array(view.buffer);
}

function readUsage(file: string): { time: number; entries: UseCount[] } {
  try {
    return { time: fs.statSync(file).mtimeMs, entries: parseUsage(readSmallFile(file)) };
  } catch {
    return { time: Number.NEGATIVE_INFINITY, entries: [] };
  }
}

export class UseCounts {
  /** The file in a container's folder. A GGUF model has none, since its folder is not ours to write in. */
  private readonly own: string | undefined;
  /** The file in the user's cache folder, for a model whose own cannot be written. */
  private readonly spare: string;

  /** `totals` has a count for each expert of each bank. `named` is a file that the user has chosen instead of ours. */
  constructor(
    private readonly totals: Float64Array,
    private readonly banks: StoredBank[],
    model: Pick<ModelOnDisk, "path" | "gguf">,
    private readonly named?: string,
  ) {
    const name = Bun.SHA256.hash(fs.realpathSync(model.path), "hex").slice(0, 32);
    this.own = model.gguf ? undefined : path.join(model.path, USAGE_FILE);
    this.spare = path.join(cacheFolder(), "usage", `${name}.waste`);
  }

  /** Fills `totals` from the newest file. */
  load(): void {
    const { banks, named, totals, own, spare } = this;
    const [newest] = (named ? [named] : [own ?? spare, spare]).map(readUsage).sort((a, b) => b.time - a.time);
    const bankOf = new Map(banks.map(({ layer }, bank) => [layer, bank]));
    for (const { layer, expert, count } of newest.entries) {
      const bank = bankOf.get(layer);
      if (bank !== undefined && expert < banks[bank].experts)
        totals[bank * banks[bank].experts + expert] = Math.max(1, count);
    }
  }

  /** Returns the file that was written. */
  save(): string {
    const { named, own, spare } = this;
    const entries = this.banks.flatMap(({ layer }, bank) =>
      Array.from(this.ofBank(bank), (count, expert) => ({ layer, expert, count })),
    );
    const write = (file: string): string => {
      writeAtomically(file, formatUsage(entries.filter(({ count }) => count > 0)));
      return file;
    };
    if (named && sizeOf(named) > 0 && readUsage(named).entries.length === 0)
      throw new WasteError("argument", `${named} exists, and holds no use counts`);
    if (named) return write(named);
    const writeSpare = (): string =>
      attempt(`save the use counts ${own ? `in ${path.dirname(own)} or ` : ""}as ${spare}`, () => {
        fs.mkdirSync(path.dirname(spare), { recursive: true, mode: 0o700 });
        return write(spare);
      });
    if (!own) return writeSpare();
    try {
      return write(own);
    } catch {
      return writeSpare();
    }
  }

  ofBank(bank: number): Float64Array {
    const { experts } = this.banks[bank];
    return this.totals.subarray(bank * experts, (bank + 1) * experts);
  }
}
