// Repairs a shared container from its repository. Of the weights, only the damaged tensors and records are downloaded.

import type { Container } from "../../container/container.ts";
import { ContainerWriter } from "../../container/writer.ts";
import { reportProgress, type WriteOptions } from "../../convert/job/job.ts";
import type { ResolvedContainer } from "../../convert/resolved-container.ts";
import { hubSource } from "../../convert/source/hub/source.ts";
import { openShared, readWithDigest } from "../../convert/source/shared-container.ts";
import { readInPieces } from "../../convert/source/source.ts";
import type { Receipt } from "../../store/receipt.ts";
import { extentsOf } from "../../tensors/stored-model.ts";
import { WasteError } from "../../util/errors.ts";
import { mayLieIn, restoreSmallFile } from "../small-files.ts";
import type { Damage } from "../verdict.ts";

/** The caller holds the folder's lock. Progress is counted in tensors and records. */
export async function repairShared(
  { container, record }: ResolvedContainer,
  { hub, revision }: Receipt,
  damage: Damage[],
  options: WriteOptions,
): Promise<void> {
  const { source, resolved, files } = await openShared(await hubSource(hub, { ...options, revision }));
  const indexOf = ({ trunk, banks, checksums }: Container): unknown => [trunk, banks, checksums];
  if (!Bun.deepEquals(indexOf(container), indexOf(resolved.container)))
    throw new WasteError(
      "argument",
      `${container.folder} has changed since it was pulled from ${hub}: name its checkpoint with --source, or remove it and pull it again`,
    );
  using _spool = source.spoolIn?.(container.folder);
  const { parts = [], smallFiles = [] } = Object.groupBy(damage, ({ tensor, expert }) =>
    tensor === undefined && expert === undefined ? "smallFiles" : "parts",
  );
  for (const name of files.keys())
    if (smallFiles.some((found) => mayLieIn(found, name)))
      restoreSmallFile(container, name, await readWithDigest(source, name));

  using writer = new ContainerWriter(container.folder, container, record);
  for (const [index, { file, tensor, expert = 0 }] of parts.entries()) {
    const entry = container.trunk.find(({ name }) => name === tensor);
    const extents = entry ? extentsOf(entry) : [{ position: expert * record.bytes, length: record.bytes }];
    for (const { position, length } of extents)
      await readInPieces(source, file, position, position + length, (chunk, at) => writer.write(file, chunk, at));
    await reportProgress(options, index + 1, parts.length);
  }
  writer.sync();
}
