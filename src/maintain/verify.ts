// Checks every file, tensor and record of a model, and lists what is damaged.

import { chatFormat } from "../chat/formats/detect.ts";
import { compileTemplate } from "../chat/jinja/interpreter.ts";
import { Checker } from "../container/checker.ts";
import { readCodebooks } from "../container/codebook-file.ts";
import {
  type Container,
  fileIn,
  holdsWeights,
  openContainer,
  readOptionalFile,
  readSideFile,
} from "../container/container.ts";
import { CODEBOOK_FILE, MANIFEST_FILE, TRUNK_FILE, type TrunkEntry } from "../container/manifest.ts";
import { reportProgress } from "../convert/job/job.ts";
import { type ResolvedContainer, resolveContainer } from "../convert/resolved-container.ts";
import { allowedZeros } from "../plan/resolved-model.ts";
import { locateModel } from "../store/models.ts";
import { entryBytes } from "../tensors/stored-model.ts";
import { modelTokenizer, TOOL_TEMPLATE_FILE } from "../tokenizer/load.ts";
import { reasonOf, WasteError } from "../util/errors.ts";
import { decodeText } from "../util/files.ts";
import type { CallOptions } from "../util/progress.ts";
import { sum } from "../util/units.ts";
import { pulledFrom } from "./pull/remnants.ts";
import type { Damage, Verdict } from "./verdict.ts";
import { isGguf, verifyGguf } from "./verify-gguf.ts";

export function resolveStored(model: string): ResolvedContainer {
  const folder = locateModel(model);
  if (isGguf(folder))
    throw new WasteError(
      "argument",
      `${model} is a GGUF model, and only a container can be compared with a checkpoint`,
    );
  return resolveContainer(openContainer(folder));
}

/**
 * Progress is counted in bytes. Nothing can be checked without the manifest. If that is damaged it is the only damage
 * listed for a pulled model, whose repair can restore it, and an error for any other.
 */
export async function verify(model: string, options: CallOptions = {}): Promise<Verdict> {
  const folder = locateModel(model, { mayBeDamaged: true });
  if (isGguf(folder)) return verifyGguf(folder, options);
  let container: Container | undefined;
  let resolved: ResolvedContainer;
  try {
    container = openContainer(folder);
    resolved = resolveContainer(container);
  } catch (error) {
    const isDamage = error instanceof WasteError && (error.code === "malformed" || container?.isAltered);
    if (!isDamage || !holdsWeights(folder) || !pulledFrom(folder)) throw error;
    const damage = [{ file: MANIFEST_FILE, message: error.message }];
    return { tensors: 0, records: 0, bytes: 0, hasChecksums: true, damage };
  }
  return verifyResolved(resolved, options);
}

/** Verifies against a manifest in memory, which need not be in the folder yet. */
export async function verifyResolved(resolved: ResolvedContainer, options: CallOptions): Promise<Verdict> {
  const { container, weights, record } = resolved;
  const { banks } = container;
  const damage = smallFileDamage(resolved);
  const sizeOf = (entry: TrunkEntry): number => entryBytes(entry).data + entryBytes(entry).scales;
  const bytes = sum(container.trunk.map(sizeOf)) + sum(banks.map((bank) => bank.bytes));
  const zeros = new Map(weights.map(({ weight, entry }) => [entry.name, allowedZeros(weight)]));
  using checker = new Checker(container.folder, record);
  let done = 0;
  for (const entry of container.trunk) {
    const fault = checker.tensor(entry, zeros.get(entry.name) ?? "rows");
    if (fault) damage.push({ file: TRUNK_FILE, tensor: entry.name, message: `${entry.name} (${TRUNK_FILE}) ${fault}` });
    done += sizeOf(entry);
    await reportProgress(options, done, bytes);
  }
  for (const bank of banks) {
    const { file, layer } = bank;
    for (let expert = 0; expert < bank.experts; expert++) {
      const fault = checker.expert(bank, expert);
      if (fault) damage.push({ file, layer, expert, message: `expert ${expert} of layer ${layer} (${file}) ${fault}` });
      done += record.bytes;
      await reportProgress(options, done, bytes);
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

function smallFileDamage(resolved: ResolvedContainer): Damage[] {
  const { container, stored } = resolved;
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
  check(CODEBOOK_FILE, () => readCodebooks(container));
  check("tokenizer", () => {
    const tokenizer = modelTokenizer(stored);
    check("chat format", () => {
      const format = chatFormat({ stored, tokenizer });
      format?.prompt([{ role: "user", content: "" }]);
      const forTools = readOptionalFile(container, TOOL_TEMPLATE_FILE);
      try {
        if (forTools) compileTemplate(decodeText(forTools, TOOL_TEMPLATE_FILE));
      } catch (error) {
        throw new WasteError("malformed", `${fileIn(container, TOOL_TEMPLATE_FILE)}: ${reasonOf(error)}`);
      }
    });
  });
  return damage;
}
