// The thread that opens a mirror's banks, and leaves out those that are plainly no copies of the container's.

import fs from "node:fs";
import path from "node:path";
import { type BankFile, readChecksum } from "../../container/record-checks.ts";
import { Arena } from "../../native/memory.ts";
import { system } from "../../native/os/os.ts";
import { closeWeights, openBuffered, openWeights } from "../../tensors/direct-file.ts";
import { attempt, reasonOf } from "../../util/errors.ts";
import { PAGE, range } from "../../util/units.ts";
import { FINISHED, type MirrorMessage, type MirrorRequest, type OpenedMirror } from "./mirror.ts";

/** The records that are compared here. Each record is compared again when it is read. */
const SAMPLES = 3;

/** `beat` is called between any two calls to a drive. */
function openBanks({ folder, own, experts, recordBytes, directIo }: MirrorRequest, beat: () => void): OpenedMirror {
  const page = new Arena(PAGE).allocate(PAGE, PAGE).bytes;
  const notices: string[] = [];

  /** Damage to either file is no evidence, and nor is one checksum that differs, which may be the damage. */
  const isCopy = (copy: BankFile, bank: BankFile): boolean => {
    const agreements: boolean[] = [];
    for (const expert of new Set([0, experts >> 1, experts - 1, ...range(experts)])) {
      const [theirs, ours] = [copy, bank].map((file) => {
        beat();
        return readChecksum(file, expert, recordBytes, page);
      });
      if (theirs !== undefined && ours !== undefined && agreements.push(theirs === ours) === SAMPLES) break;
    }
    return 2 * agreements.filter(Boolean).length > agreements.length;
  };

  const openCopy = (bank: BankFile, file: string): BankFile | undefined => {
    const stats = attempt(`open ${file}`, () => fs.statSync(file));
    // Opening a pipe would wait for ever.
    if (stats.isFile() && stats.size >= experts * recordBytes) {
      beat();
      const copy = { ...bank, ...(directIo ? openWeights(file, page) : openBuffered(file)) };
      if (isCopy(copy, bank)) return copy;
      closeWeights(copy);
    }
    notices.push(`ignoring ${file}: it is not a whole copy of this model's bank`);
    return undefined;
  };

  let names: Set<string>;
  try {
    names = new Set(attempt("open it", () => fs.readdirSync(folder)));
  } catch (error) {
    return { banks: [], notices: [`dropping the mirror ${folder}: ${reasonOf(error)}`] };
  }
  const banks = own.map((bank) => {
    const name = path.basename(bank.path);
    beat();
    try {
      return names.has(name) ? openCopy(bank, path.join(folder, name)) : undefined;
    } catch (error) {
      notices.push(`ignoring a bank of the mirror ${folder}: ${reasonOf(error)}`);
      return undefined;
    }
  });
  if (!banks.some(Boolean)) notices.push(`dropping the mirror ${folder}: it holds none of this model's banks`);
  return { banks, notices };
}

(globalThis as unknown as Worker).onmessage = ({ data }: MessageEvent<MirrorMessage>) => {
  const { progress, port } = data;
  const beat = (): void => void Atomics.add(progress, 0, 1);
  beat();
  port.postMessage(openBanks(data, beat));
  system().unbuffered?.close();
  Atomics.store(progress, 0, FINISHED);
  Atomics.notify(progress, 0);
};
