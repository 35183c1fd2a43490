// The store keeps a second copy of the manifest of each model that a pull converted. No hub has it, and it holds checksums
// and measurements that cannot be made again.

import fs from "node:fs";
import path from "node:path";
import { isAlteredManifest, MANIFEST_FILE } from "../container/manifest.ts";
import { attempt } from "../util/errors.ts";
import { parseJson, readSmallFile, writeAtomically } from "../util/files.ts";
import { dataFolder } from "../util/folders.ts";

const spareFile = (hub: string): string => path.join(dataFolder(), "manifests", `${hub.replace("/", "@")}.json`);

export function keepSpareManifest(hub: string, folder: string): void {
  const file = spareFile(hub);
  attempt(`write ${file}`, () => fs.mkdirSync(path.dirname(file), { recursive: true }));
  writeAtomically(file, readSmallFile(path.join(folder, MANIFEST_FILE)));
}

/** Undefined if there is none, or if it is damaged too. */
export function readSpareManifest(hub: string): Uint8Array | undefined {
  try {
    const bytes = readSmallFile(spareFile(hub));
    return isAlteredManifest(parseJson(bytes, hub)) ? undefined : bytes;
  } catch {
    return undefined;
  }
}

export const removeSpareManifest = (hub: string): void => fs.rmSync(spareFile(hub), { force: true });
