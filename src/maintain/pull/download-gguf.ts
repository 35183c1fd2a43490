// Downloads the shards of a GGUF model, for a pull or for a repair.

import fs from "node:fs";
import path from "node:path";
import { lockFolder } from "../../container/folder.ts";
import { planGguf } from "../../convert/job/gguf-plan.ts";
import { checkCancelled, checkSpace, type WriteOptions } from "../../convert/job/job.ts";
import { hubSource } from "../../convert/source/hub/source.ts";
import type { RemoteGguf } from "../../convert/source/remote-gguf.ts";
import type { Source } from "../../convert/source/source.ts";
import {
  type GgufReceipt,
  type PulledShard,
  placesOf,
  removeShards,
  writeGgufReceipt,
} from "../../store/pulled-gguf.ts";
import { attempt, WasteError } from "../../util/errors.ts";
import { sizeOf } from "../../util/files.ts";
import { formatBytes, sum } from "../../util/units.ts";
import type { Damage } from "../verdict.ts";
import { faultIn, receiptFor } from "../verify-gguf.ts";
import { fetchEach, fetchFile, type Stopper, stopperFor } from "./fetch-file.ts";

/** Fetches `shards`, which are among the receipt's. The caller holds the folder's lock. Aborting `stop` ends the source's requests. */
async function fetchShards(
  source: Source,
  folder: string,
  receipt: GgufReceipt,
  shards: PulledShard[],
  { onProgress, onNotice: notify = () => {} }: WriteOptions,
  { stop, signal }: Stopper,
): Promise<void> {
  const total = sum(receipt.shards.map(({ bytes }) => bytes));
  const lengths = new Map(receipt.shards.map((shard) => [shard, shard.bytes]));
  for (const shard of shards) lengths.set(shard, sizeOf(placesOf(folder, shard)[1]));
  const report = (): void => onProgress?.({ done: sum([...lengths.values()]), total });
  report();
  await fetchEach(shards, stop, async (shard) => {
    const [whole, partial] = placesOf(folder, shard);
    if (sizeOf(partial) > shard.bytes) attempt(`write ${partial}`, () => fs.rmSync(partial));
    const onLength = (length: number): void => {
      lengths.set(shard, length);
      report();
    };
    await fetchFile(source, shard.remote, partial, { signal, notify, onLength });
    if (!shard.isPulled && fs.existsSync(whole)) throw inTheWay(whole, "is in the way");
    attempt(`write ${whole}`, () => fs.renameSync(partial, whole));
    shard.isPulled = true;
    writeGgufReceipt(folder, receipt);
  });
}

const inTheWay = (file: string, fault: string): WasteError =>
  new WasteError("argument", `${file} was not downloaded by waste, and ${fault}: move it away, and pull again`);

/** Hashes the shards that are there, in place, and marks the intact ones as pulled. A user's file is never replaced. */
async function checkHeld(folder: string, shards: PulledShard[], signal: AbortSignal): Promise<void> {
  for (const shard of shards) {
    const [whole, partial] = placesOf(folder, shard);
    const fault = await faultIn({ ...shard, path: whole }, () => checkCancelled(signal));
    if (fault && shard.isPulled) attempt(`write ${whole}`, () => fs.rmSync(whole, { force: true }));
    else if (fault && fs.existsSync(whole)) throw inTheWay(whole, fault);
    if (!fault) attempt(`write ${partial}`, () => fs.rmSync(partial, { force: true }));
    shard.isPulled = !fault;
  }
}

/** Returns the first shard's path. The first progress report comes once the folder is locked and accepted. */
export async function downloadGguf(
  remote: RemoteGguf,
  folder: string,
  options: WriteOptions,
  stopper: Stopper,
): Promise<string> {
  checkSpace(folder, planGguf(remote, folder).bytesLeft);
  using _lock = lockFolder(folder);
  // Another pull may have written the folder before it was locked.
  const { receipt, stale, bytes, bytesLeft } = planGguf(remote, folder);
  attempt(`write ${folder}`, () => removeShards(folder, stale));
  await checkHeld(folder, receipt.shards, stopper.signal);
  writeGgufReceipt(folder, receipt);
  if (bytesLeft < bytes) options.onNotice?.(`resuming from ${formatBytes(bytes - bytesLeft)} of ${formatBytes(bytes)}`);
  if (receipt.shards.some(({ digest }) => !digest))
    options.onNotice?.(`no checksums are listed for ${receipt.hub}, so damage to its files cannot be found`);
  const wanted = receipt.shards.filter(({ isPulled }) => !isPulled);
  await fetchShards(remote.source, folder, receipt, wanted, options, stopper);
  writeGgufReceipt(folder, { ...receipt, isFinished: true });
  return path.join(folder, receipt.shards[0].file);
}

/** Downloads each damaged shard again, from the commit that was pulled. The old one stays until the new one is checked. */
export async function repairGguf(file: string, damage: Damage[], options: WriteOptions): Promise<void> {
  const [folder, receipt] = [path.dirname(file), receiptFor(file)];
  if (!receipt)
    throw new WasteError("argument", `${file} was not pulled by waste, which cannot repair it: download it again`);
  using _lock = lockFolder(folder);
  const shards = receipt.shards.filter((shard) => damage.some((found) => found.file === shard.file));
  checkSpace(folder, sum(shards.map((shard) => shard.bytes - sizeOf(placesOf(folder, shard)[1]))));
  const stopper = stopperFor(options);
  const { hub, revision } = receipt;
  const source = await hubSource(hub, { ...options, signal: stopper.signal, revision, gguf: true });
  const gone = shards.find(({ remote, bytes }) => source.sizes.get(remote) !== bytes);
  if (gone) throw new WasteError("io", `${hub} no longer has ${gone.remote}: remove the model, and pull it again`);
  await fetchShards(source, folder, receipt, shards, options, stopper);
}
