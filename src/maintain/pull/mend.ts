// Repairs a shared container from its repository. Of the weights, only the damaged tensors and records are downloaded.

import fs from "node:fs";
import { type Container, fileIn } from "../../container/container.ts";
import { CODEBOOK_FILE } from "../../container/manifest.ts";
import { reportProgress, type WriteOptions } from "../../convert/job/job.ts";
import type { ResolvedContainer } from "../../convert/resolved-container.ts";
import { hubSource } from "../../convert/source/hub/source.ts";
import { openShared, readChecked, type SharedContainer } from "../../convert/source/shared-container.ts";
import { EDITABLE_FILES } from "../../convert/source/side-files.ts";
import { readInPieces } from "../../convert/source/source.ts";
import { USAGE_FILE } from "../../experts/use-counts.ts";
import type { Receipt } from "../../store/receipt.ts";
import { extentsOf } from "../../tensors/stored-model.ts";
import { attempt, WasteError } from "../../util/errors.ts";
import { openFile, readSmallFile, writeAt, writeAtomically } from "../../util/files.ts";
import type { Damage } from "../verify.ts";

/** The caller holds the folder's lock. Progress is counted in tensors and records. */
export async function mend(
  { container, record }: ResolvedContainer,
  { hub, revision }: Receipt,
  damage: Damage[],
  options: WriteOptions,
): Promise<void> {
  const shared = await openShared(await hubSource(hub, { ...options, revision }));
  const indexOf = ({ trunk, banks, checksums }: Container): unknown => [trunk, banks, checksums];
  if (!Bun.deepEquals(indexOf(container), indexOf(shared.resolved.container)))
    throw new WasteError(
      "argument",
      `${container.folder} has changed since it was pulled from ${hub}: name its checkpoint with --source, or remove it and pull it again`,
    );
  using _spool = shared.source.spoolIn?.(container.folder);
  const parts = damage.filter(({ tensor, expert }) => tensor !== undefined || expert !== undefined);
  await restoreSmallFiles(container, shared, [...new Set(damage).difference(new Set(parts))]);
  let done = 0;
  for (const [name, hurt] of Map.groupBy(parts, ({ file }) => file)) {
    const place = fileIn(container, name);
    using file = openFile(place, fs.existsSync(place) ? "r+" : "w");
    for (const { tensor, expert = 0 } of hurt) {
      const entry = container.trunk.find(({ name }) => name === tensor);
      const extents = entry ? extentsOf(entry) : [{ position: expert * record.bytes, length: record.bytes }];
      for (const { position, length } of extents)
        await readInPieces(shared.source, name, position, position + length, (piece, at) =>
          attempt(`write ${place}`, () => writeAt(file.fd, piece, at)),
        );
      await reportProgress(options, ++done, parts.length);
    }
    attempt(`write ${place}`, () => fs.fsyncSync(file.fd));
  }
}

/** A file without a checksum may hold the user's edits, so it is kept under another name. */
async function restoreSmallFiles(
  container: Container,
  { source, files }: SharedContainer,
  damage: Damage[],
): Promise<void> {
  for (const name of files.keys()) {
    if (name === USAGE_FILE || (name.endsWith(".bin") && name !== CODEBOOK_FILE)) continue;
    const isEditable = EDITABLE_FILES.includes(name);
    const isOfKind = (file: string): boolean =>
      isEditable ? file === "chat format" : file === "tokenizer" && /token|special/.test(name);
    if (!damage.some(({ file, message }) => file === name || message.includes(name) || isOfKind(file))) continue;
    const [place, bytes] = [fileIn(container, name), await readChecked(source, name)];
    const isThere = fs.existsSync(place);
    if (isThere && Buffer.compare(readSmallFile(place), bytes) === 0) continue;
    if (isThere && !Object.hasOwn(container.checksums, name))
      attempt(`write ${place}.damaged`, () => fs.copyFileSync(place, `${place}.damaged`));
    writeAtomically(place, bytes);
  }
}
