// Hashes that tell whether a stored state fits a model: they cover the weights, the arithmetic and the state's layout.

import fs from "node:fs";
import { type Container, fileIn } from "../../container/container.ts";
import { PartReader } from "../../container/direct-file.ts";
import { CODEBOOK_FILE, formatManifest, TRUNK_FILE } from "../../container/manifest.ts";
import { attempt } from "../../util/errors.ts";
import { readSmallFile } from "../../util/files.ts";

/** Raise it when a kernel lays its state out differently, or a result is corrected. Saved sessions then lose their state. */
const STATE_LAYOUT = 1;
const HEADER_BYTES = 48;

/** `arithmetic` is everything else that changes a result. */
export function stateIdentity(container: Container, arithmetic: unknown): string {
  // Without checksums, only its time tells one trunk from another.
  const trunk = (): string => String(fs.statSync(fileIn(container, TRUNK_FILE)).mtimeMs);
  return hashWeights(container, JSON.stringify([STATE_LAYOUT, arithmetic]) + formatManifest(container), trunk);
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
