// Opens a container's folder: the manifest, and the checks that need no model and read no weights.

import fs from "node:fs";
import path from "node:path";
import { entryBytes } from "../tensors/stored-model.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { listFolderIfAny, parseJson, readSmallFile } from "../util/files.ts";
import { CODEBOOK_FILE, MANIFEST_FILE, type Manifest, parseManifest, TRUNK_FILE } from "./manifest.ts";

/** Present in a container's folder until its manifest is. */
export const UNFINISHED_FILE = "unfinished.json";

/** Plain data, so that it can be sent to another thread. */
export interface Container extends Manifest {
  folder: string;
}

export function openContainer(location: string): Container {
  const stats = attempt(`open the model ${location}`, () => fs.statSync(location));
  if (!stats.isDirectory())
    throw new WasteError(
      "malformed",
      `${location} is a file, and a model is a folder: name the one that has its ${MANIFEST_FILE}`,
    );
  const file = path.join(location, MANIFEST_FILE);
  if (!fs.existsSync(file)) throw new WasteError("malformed", `${location} ${whyNoManifest(location)}`);
  return { ...parseManifest(parseJson(readSmallFile(file), file), file), folder: location };
}

/** Whether a folder holds a container that was once finished, whatever has become of its manifest. */
export const holdsWeights = (folder: string): boolean =>
  fs.existsSync(path.join(folder, TRUNK_FILE)) && !fs.existsSync(path.join(folder, UNFINISHED_FILE));

function whyNoManifest(folder: string): string {
  const has = (name: string): boolean => fs.existsSync(path.join(folder, name));
  if (has(UNFINISHED_FILE)) return "is an unfinished conversion: run the same command again";
  if (holdsWeights(folder))
    return `is not a container: it has no ${MANIFEST_FILE}. If it was pulled, waste verify --repair restores that`;
  const names = listFolderIfAny(folder);
  if (names.some((name) => /\.gguf$/i.test(name)) && !names.some((name) => name.endsWith(".safetensors")))
    return "is a folder of GGUF files: name one of the files";
  if (has("config.json")) return "is a checkpoint, not a container: make one from it with waste convert";
  return `is not a container: it has no ${MANIFEST_FILE}`;
}

export const fileIn = (container: Container, name: string): string => path.join(container.folder, name);

/** The files of weights, and how long the manifest needs each to be. */
export function neededSizes({ trunk, banks }: Manifest): Map<string, number> {
  const trunkEnd = trunk.reduce((end, entry) => {
    const { data, scales } = entryBytes(entry);
    return Math.max(end, entry.offset + data, entry.scaleOffset + scales);
  }, 0);
  const sizes = new Map([
    [TRUNK_FILE, trunkEnd],
    [CODEBOOK_FILE, 0],
  ]);
  for (const { file, bytes } of banks) sizes.set(file, Math.max(bytes, sizes.get(file) ?? 0));
  return sizes;
}

/** Refuses a container whose manifest points past the end of a file. */
export function checkFileSizes(container: Container): void {
  for (const [name, needed] of neededSizes(container)) {
    const file = fileIn(container, name);
    const stats = attempt(`open ${file}`, () => fs.statSync(file));
    if (!stats.isFile()) throw new WasteError("malformed", `${file} is not a file`);
    if (stats.size < needed) {
      throw new WasteError("malformed", `${file} is truncated: it has ${stats.size} bytes and needs ${needed}`);
    }
  }
}

/** A small file that must be there, checked against the manifest's checksum if it has one. */
export function readSideFile(container: Container, name: string): Uint8Array {
  const file = fileIn(container, name);
  const bytes = readSmallFile(file);
  const expected = container.checksums[name];
  if (expected !== undefined && Bun.hash.crc32(bytes) !== expected) {
    throw new WasteError("malformed", `${file} is damaged: its checksum does not match the manifest's`);
  }
  return bytes;
}

/** Reads a small file that a container may lack, unless its manifest lists it. */
export function readOptionalFile(container: Container, name: string): Uint8Array | undefined {
  const expected = Object.hasOwn(container.checksums, name) || fs.existsSync(fileIn(container, name));
  return expected ? readSideFile(container, name) : undefined;
}
