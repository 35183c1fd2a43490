// Finds files in the cache of the Hugging Face tools. waste never writes to that cache.

import fs from "node:fs";
import path from "node:path";
import { sizeOf } from "../../../util/files.ts";
import { hubHome } from "./connection.ts";

export const hubCache = (): string =>
  process.env.HF_HUB_CACHE || process.env.HUGGINGFACE_HUB_CACHE || path.join(hubHome(), "hub");

const repositoryFolder = (name: string): string => path.join(hubCache(), `models--${name.replace("/", "--")}`);

/** The folder of a branch, tag or commit, and the commit. */
export function cachedSnapshot(name: string, revision: string): { folder: string; commit: string } | undefined {
  const reference = path.join(repositoryFolder(name), "refs", revision);
  const commit = sizeOf(reference) > 0 ? fs.readFileSync(reference, "utf8").trim() : revision;
  const folder = path.join(repositoryFolder(name), "snapshots", commit);
  return /^\w+$/.test(commit) && fs.existsSync(folder) ? { folder, commit } : undefined;
}

/** A whole copy of a file: in the commit's folder, or under its digest from any other commit. */
export function cachedFile(
  name: string,
  commit: string,
  file: string,
  size: number,
  digest: string,
): string | undefined {
  const blobs = /^[0-9a-f]{40,64}$/.test(digest) ? [["blobs", digest]] : [];
  return [["snapshots", commit, file], ...blobs]
    .map((place) => path.join(repositoryFolder(name), ...place))
    .find((copy) => size > 0 && sizeOf(copy) === size);
}
