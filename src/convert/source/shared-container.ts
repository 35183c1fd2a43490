// A repository that holds a finished container in place of a checkpoint: its manifest, and which files belong to it.

import { type Container, neededSizes } from "../../container/container.ts";
import { isSharedFile } from "../../container/folder.ts";
import { MANIFEST_FILE, parseManifest, TRUNK_FILE } from "../../container/manifest.ts";
import { WasteError } from "../../util/errors.ts";
import { MAX_SMALL_FILE, parseJson } from "../../util/files.ts";
import { type ResolvedContainer, resolveContainer } from "../resolved-container.ts";
import { readSourceFile } from "./checkpoint.ts";
import { digestCheck } from "./hub/digest.ts";
import type { Source } from "./source.ts";

export interface SharedContainer {
  source: Source;
  /** Its folder is the repository's name. */
  resolved: ResolvedContainer;
  /** The manifest, as it was published. */
  manifest: Uint8Array;
  /** The size of each other file. */
  files: Map<string, number>;
}

/** Thrown by a conversion whose source on the hub is a container. `pull` catches it, and downloads instead. */
export class ConvertedAlready extends WasteError {
  constructor(name: string) {
    super("argument", `${name} holds a container, which needs no converting: get it with waste pull ${name}`);
  }
}

/** A repository that has a checkpoint too counts as a checkpoint, whose formats are still the user's to choose. */
export function holdsContainer({ sizes, revision }: Source): boolean {
  const hasCheckpoint = sizes.has("config.json") && [...sizes.keys()].some((file) => file.endsWith(".safetensors"));
  const hasContainer = sizes.has(MANIFEST_FILE) && (sizes.has(TRUNK_FILE) || !sizes.has("config.json"));
  return revision !== undefined && hasContainer && !hasCheckpoint;
}

/** A small file, checked against the hub's digest. */
export async function readWithDigest(source: Source, file: string): Promise<Uint8Array> {
  const bytes = await readSourceFile(source, file);
  if (!bytes) throw new WasteError("malformed", `${source.name} has no ${file} at commit ${source.revision}`);
  const check = digestCheck(source.digest?.(file), bytes.length);
  check.update(bytes);
  if (!check.matches())
    throw new WasteError("io", `${source.name}/${file} does not match the hub's checksum: run the same command again`);
  return bytes;
}

/** Reads the manifest and the listing, and refuses a container that is incomplete or cannot be run. */
export async function openShared(source: Source): Promise<SharedContainer> {
  const where = `${source.name}/${MANIFEST_FILE}`;
  const manifest = await readWithDigest(source, MANIFEST_FILE);
  const container = { ...parseManifest(parseJson(manifest, where), where), folder: source.name };
  const resolved = resolveContainer(container);
  return { source, resolved, manifest, files: filesOf(source, container) };
}

function filesOf({ name, sizes }: Source, container: Container): Map<string, number> {
  const weights = neededSizes(container);
  const incomplete = (what: string): WasteError =>
    new WasteError("malformed", `${name} is not a whole container, as ${what}: ask its owner to upload it again`);
  for (const file of [...weights.keys(), ...Object.keys(container.checksums)]) {
    // The manifest is untrusted, so only file names that the format defines are ever written.
    if (!isSharedFile(file))
      throw new WasteError("malformed", `${name}/${MANIFEST_FILE} names ${file}, which is no file of a container`);
    const [size, needed] = [sizes.get(file), weights.get(file) ?? 0];
    if (size === undefined) throw incomplete(`it has no ${file}`);
    if (size < needed) throw incomplete(`${file} has ${size} bytes and needs ${needed}`);
  }
  const files = [...sizes].filter(([file]) => weights.has(file) || (isSharedFile(file) && !file.endsWith(".bin")));
  const huge = files.find(([file, size]) => size > MAX_SMALL_FILE && !weights.get(file));
  if (huge) throw new WasteError("malformed", `${name}/${huge[0]} is too large to be what its name says`);
  return new Map(files);
}
