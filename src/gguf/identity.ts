// Hashes that tell one GGUF model from another. Two fine-tunes can have the same header, and the file has no checksums.

import fs from "node:fs";
import { attempt } from "../util/errors.ts";
import { readPart } from "../util/files.ts";
import type { Gguf } from "./gguf.ts";

const SAMPLE_BYTES = 256;

/** A hash of `salt`, the headers and the files' times, so that no state outlives a change to any weight. */
export function ggufFingerprint({ files, hashes }: Gguf, salt: string): string {
  const times = files.map(({ path }) => attempt(`read ${path}`, () => fs.statSync(path).mtimeMs));
  return Bun.SHA256.hash(JSON.stringify([salt, hashes, times]), "hex");
}

/** A digest of the headers and of each tensor's first bytes, which stays the same when the files are copied. */
export function ggufDigest({ tensors, hashes }: Gguf, routed: number): string {
  const hash = new Bun.CryptoHasher("sha256").update(JSON.stringify([routed, hashes]));
  for (const { file, offset } of tensors.values()) hash.update(readPart(file, offset, SAMPLE_BYTES));
  return hash.digest("hex").slice(0, 16);
}
