// Restores the manifest of a pulled model. A shared container's is downloaded again. A converted model's comes from the
// store's spare copy, or else is rebuilt from the checkpoint, the sizes of the files, and what is legible of the old one.

import path from "node:path";
import { Checker } from "../../container/checker.ts";
import { storedBookKind } from "../../container/codebook-file.ts";
import { neededSizes } from "../../container/container.ts";
import { namesIn } from "../../container/folder.ts";
import { CODEBOOK_FILE, formatManifest, MANIFEST_FILE, TRUNK_FILE, type TrunkEntry } from "../../container/manifest.ts";
import { storedChecksums } from "../../container/record-checks.ts";
import { layOutContainer, RVQ_FORMATS, TRUNK_FORMATS, type TrunkChoice } from "../../convert/container-layout.ts";
import { checkCancelled, startCompute } from "../../convert/job/job.ts";
import { weightPartsOf } from "../../convert/job/parts.ts";
import { prepare } from "../../convert/job/prepare.ts";
import { resolveContainer } from "../../convert/resolved-container.ts";
import { Checkpoint } from "../../convert/source/checkpoint.ts";
import { hubSource } from "../../convert/source/hub/source.ts";
import { ConvertedAlready, openShared } from "../../convert/source/shared-container.ts";
import { EDITABLE_FILES } from "../../convert/source/side-files.ts";
import { validateCheckpoint } from "../../convert/source/validate-checkpoint.ts";
import { readReceipt, writeReceipt } from "../../store/receipt.ts";
import { readSpareManifest } from "../../store/spare-manifest.ts";
import { PartReader } from "../../tensors/direct-file.ts";
import { extentsOf } from "../../tensors/stored-model.ts";
import { PIECE_BYTES } from "../../tensors/tensor-reader.ts";
import { WasteError } from "../../util/errors.ts";
import { readSmallFile, sizeOf } from "../../util/files.ts";
import { range } from "../../util/units.ts";
import { Comparer, checkSameModel, type SourceChoice } from "../comparison.ts";
import { replaceWithBackup } from "../small-files.ts";
import { remnantsOf, storedIn } from "./remnants.ts";

/** The caller holds the folder's lock. */
export async function restoreManifest(folder: string, hub: string, options: SourceChoice): Promise<void> {
  const receipt = readReceipt(folder);
  const download = async (revision?: string): Promise<Uint8Array> => {
    const { manifest, source, files } = await openShared(await hubSource(hub, { ...options, revision }));
    // Without a receipt, the repository may have moved on to other weights.
    if (!receipt && [TRUNK_FILE, CODEBOOK_FILE].some((name) => sizeOf(path.join(folder, name)) !== files.get(name)))
      throw unrecognised(folder, hub);
    writeReceipt(folder, { hub, revision: source.revision as string });
    return manifest;
  };
  // The spare belongs to the store's own container. Another conversion of the same checkpoint may differ.
  const spare = storedIn(folder) === hub ? readSpareManifest(hub) : undefined;
  const recover = async (): Promise<Uint8Array | string> => {
    if (receipt) return await download(receipt.revision);
    try {
      return spare ?? (await rebuild(folder, hub, options));
    } catch (error) {
      if (error instanceof ConvertedAlready) return await download();
      throw error;
    }
  };
  replaceWithBackup(path.join(folder, MANIFEST_FILE), await recover());
}

const unrecognised = (folder: string, hub: string): WasteError =>
  new WasteError(
    "malformed",
    `the files in ${folder} fit no conversion of ${hub}, so its ${MANIFEST_FILE} cannot be restored: remove it and pull it again`,
  );

async function rebuild(folder: string, hub: string, options: SourceChoice): Promise<string> {
  const { origin, crcs } = remnantsOf(folder);
  const open = (revision: string | undefined) =>
    prepare(options.source ?? hub, folder, undefined, {
      signal: options.signal,
      hub: options.source === undefined,
      revision,
      calibrate: false,
    });
  // The damage may lie in the commit's own digits.
  const pinned = options.source === undefined ? origin?.revision : undefined;
  const { source, network, containerLayout, files } = await open(pinned).catch((error) =>
    pinned ? open(undefined) : Promise.reject(error),
  );
  const checkpoint = await Checkpoint.open(source, network.renames);
  const { prefix, vision, sourceExperts } = validateCheckpoint(checkpoint, network, () => {});
  const shapes = new Map(containerLayout.manifest.trunk.map(({ name, shape }) => [name, shape]));
  const shapeOf = ({ name }: { name: string }): number[] => shapes.get(prefix + name) as number[];

  // The records' headers show the experts' format, and the trunk's size shows its own.
  const common = { prefix, vision, shapeOf };
  const experts = [sourceExperts, ...Object.values(RVQ_FORMATS)].find((experts) => {
    const { manifest, record } = layOutContainer(network, { ...common, experts, trunk: "f32" });
    using checker = new Checker(folder, record);
    return manifest.banks.some((bank) => range(Math.min(2, bank.experts)).some((i) => !checker.expert(bank, i)));
  });
  const manifest = (Object.keys(TRUNK_FORMATS) as TrunkChoice[])
    .flatMap((trunk) => [true, false].map((favoursSensitive) => ({ ...common, trunk, favoursSensitive })))
    .flatMap((choices) => (experts ? layOutContainer(network, { ...choices, experts }).manifest : []))
    .find((candidate) => neededSizes(candidate).get(TRUNK_FILE) === sizeOf(path.join(folder, TRUNK_FILE)));
  if (!manifest) throw unrecognised(folder, source.name);
  manifest.config = containerLayout.manifest.config;
  const container = { ...manifest, folder };

  const resolved = resolveContainer(container);
  await using cpu = await startCompute(options);
  using comparer = new Comparer(cpu, resolved);
  using checker = new Checker(folder, resolved.record);
  const intact = new Set<TrunkEntry>();
  for (const entry of manifest.trunk) {
    entry.crc = crcs.get(entry.name);
    if (!checker.tensor(entry, "rows")) intact.add(entry);
    // A tensor that is plainly damaged gets a checksum that it fails, and so is converted again.
    entry.crc ??= intact.has(entry) || !checker.tensor(entry, "all") ? tensorChecksum(folder, entry) : 0;
    await checkCancelled(options.signal);
  }
  const parts = weightPartsOf(checkpoint, network, manifest).filter((part) => "bank" in part || intact.has(part.entry));
  await checkSameModel(comparer, source, parts);
  if (manifest.trunk.some(({ name }) => !crcs.has(name)))
    options.onNotice?.(
      "the trunk's checksums were lost with the manifest, so they are taken from its file as it is now",
    );

  for (const bank of manifest.banks) bank.crcs = storedChecksums(folder, bank);
  const present = namesIn(folder);
  for (const [name, bytes] of files)
    if (!EDITABLE_FILES.includes(name) && present.includes(name)) manifest.checksums[name] = Bun.hash.crc32(bytes);
  manifest.checksums[CODEBOOK_FILE] = Bun.hash.crc32(readSmallFile(path.join(folder, CODEBOOK_FILE)));
  manifest.origin = {
    ...(origin ?? { effort: "balanced", ...(storedBookKind(container) === "paired" && { books: "paired" }) }),
    hub,
    revision: source.revision ?? origin?.revision,
  };
  return formatManifest(manifest);
}

function tensorChecksum(folder: string, entry: TrunkEntry): number {
  using trunk = new PartReader(path.join(folder, TRUNK_FILE));
  let crc = 0;
  for (const { position, length } of extentsOf(entry))
    for (let at = 0; at < length; at += PIECE_BYTES)
      crc = Bun.hash.crc32(trunk.read(position + at, Math.min(PIECE_BYTES, length - at)), crc);
  return crc;
}
