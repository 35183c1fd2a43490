// Hashes that tell one conversion from another, and read only a few bytes of the weights.

import fs from "node:fs";
import { PartReader } from "../tensors/direct-file.ts";
import { attempt } from "../util/errors.ts";
import { readSmallFile } from "../util/files.ts";
import { type Container, fileIn } from "./container.ts";
import { CODEBOOK_FILE, formatManifest, TRUNK_FILE } from "./manifest.ts";
import { HEADER_BYTES } from "./record.ts";

/** Saved conversations depend on its exact value. */
export function fingerprint(container: Container, salt: string): string {
  // Without checksums, only its time tells one trunk from another.
  const trunk = (): string => String(fs.statSync(fileIn(container, TRUNK_FILE)).mtimeMs);
  return hashWeights(container, salt + formatManifest(container), trunk);
}

/** A digest of the weights, the config and the tokenizer, which stays the same when the container is copied. */
export function weightsDigest(container: Container, routed: number): string {
  const tensors = container.trunk.map(({ name, format, crc }) => [name, format, crc]);
  const offsets = container.trunk.map(({ offset }) => offset);
  const trunk = (): Uint8Array => readHeaders(fileIn(container, TRUNK_FILE), offsets);
  return hashWeights(container, JSON.stringify([routed, tensors, container.config, container.checksums]), trunk).slice(
    0,
    16,
  );
}

/** `trunk` stands in for its checksums where there are none. */
function hashWeights(container: Container, lead: string, trunk: () => string | Uint8Array): string {
  const hash = new Bun.CryptoHasher("sha256").update(lead).update(readSmallFile(fileIn(container, CODEBOOK_FILE)));
  attempt(`read ${container.folder}`, () => {
    if (container.trunk.some(({ crc }) => crc === undefined)) hash.update(trunk());
    // A record's header has its checksum.
    for (const { file, bytes, experts } of container.banks)
      hash.update(readHeaders(fileIn(container, file), [0, bytes - bytes / experts]));
  });
  return hash.digest("hex");
}

function readHeaders(path: string, positions: number[]): Uint8Array {
  using file = new PartReader(path);
  return Buffer.concat(positions.map((position) => file.read(position, HEADER_BYTES).slice()));
}
