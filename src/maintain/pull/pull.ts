// Brings a model from the hub into the store: a checkpoint is converted, and a shared container is downloaded.

import fs from "node:fs";
import path from "node:path";
import { openContainer } from "../../container/container.ts";
import { namesIn } from "../../container/folder.ts";
import { textKind } from "../../convert/calibrate/corpus.ts";
import { RVQ_FORMATS, TRUNK_FORMATS } from "../../convert/container-layout.ts";
import { convert } from "../../convert/convert.ts";
import { refuseConversionOptions } from "../../convert/job/download-plan.ts";
import { readJournal } from "../../convert/job/journal.ts";
import { ConvertedAlready } from "../../convert/source/shared-container.ts";
import { cameFrom, findModel, isFolder, linkModel, storePath } from "../../store/models.ts";
import { adviceOn, hubNameOf } from "../../store/names.ts";
import { readReceipt } from "../../store/receipt.ts";
import { keepSpareManifest } from "../../store/spare-manifest.ts";
import { WasteError } from "../../util/errors.ts";
import { type DownloadOptions, download } from "./download.ts";

export interface PullOptions extends Omit<DownloadOptions, "reclaim" | "hub"> {
  /** The container's folder, if it is not to be in the store. The store still knows it by name. */
  out?: string;
}

/** Where a pull goes, and whether it has been done. */
export function pullTarget(text: string, options: PullOptions = {}): { name: string; folder: string; isDone: boolean } {
  const stored = findModel(text);
  const name = stored?.name ?? hubNameOf(text);
  if (!name)
    throw new WasteError(
      "argument",
      `${text} is no hub name, such as moonshotai/Kimi-K3 (for a folder, use waste convert): ${adviceOn(text)}`,
    );
  const folder = path.resolve(options.out ?? stored?.folder ?? storePath(name));
  const again = `remove it with waste rm ${name}, or use waste convert for a second copy`;
  if (stored && stored.state !== "missing" && folder !== stored.folder && namesIn(stored.folder).length > 0)
    throw new WasteError("argument", `${name} is in ${stored.folder} already: ${again}`);
  // For a folder elsewhere, the store's entry becomes a file.
  const entry = storePath(name);
  if (folder.startsWith(entry + path.sep))
    throw new WasteError("argument", `${folder} is inside the store's own place for ${name}: name another folder`);
  if (folder !== entry && isFolder(entry) && namesIn(entry).length > 0)
    throw new WasteError("argument", `${entry} holds files that are not a model's: move them away first`);
  if (stored?.state === "missing" && !options.out)
    throw new WasteError("io", `${name} was pulled to ${folder}, and is not there now: connect its drive, or ${again}`);
  const isDone = stored?.state === "ready" && folder === stored.folder && !readJournal(folder);
  if (isDone) checkSettings(name, folder, options, again);
  return { name, folder, isDone };
}

/** Refuses a finished pull that is not what the options ask for. */
function checkSettings(name: string, folder: string, options: PullOptions, advice: string): void {
  const { experts, trunk, effort, calibrate, revision, onNotice } = options;
  const container = openContainer(folder);
  const receipt = readReceipt(folder);
  if (receipt) refuseConversionOptions(name, options);
  const widths = Object.values(TRUNK_FORMATS);
  const narrowest = widths.find((format) => container.trunk.some((entry) => entry.format === format));
  const isRvq = container.experts.encoding.format === "RVQ";
  const commit = (receipt ?? container.origin)?.revision ?? "unknown";
  const isCommit = revision !== undefined && /^[0-9a-f]{7,40}$/.test(revision);
  const matches =
    (!experts || (experts === "source" ? !isRvq : Bun.deepEquals(container.experts, RVQ_FORMATS[experts]))) &&
    // A tiny model has no tensor that is worth quantising.
    (!trunk || narrowest === TRUNK_FORMATS[trunk] || narrowest === "F32") &&
    (!effort || effort === container.origin?.effort) &&
    (calibrate === undefined || textKind(calibrate) === (container.origin?.calibration?.text ?? "none")) &&
    (!isCommit || commit.startsWith(revision));
  if (!matches) throw new WasteError("argument", `${name} was pulled with other settings: ${advice}`);
  if (typeof calibrate === "string")
    onNotice?.(`${name} was calibrated on a file, which was not compared with ${calibrate}: to change it, ${advice}`);
  if (revision && !isCommit)
    onNotice?.(`${name} is at commit ${commit}, which was not compared with ${revision}: to change it, ${advice}`);
}

/** Returns the container's folder. If the model is there already, the network is not touched. */
export async function pull(text: string, options: PullOptions = {}): Promise<string> {
  const { name, folder, isDone } = pullTarget(text, options);
  if (isDone) return folder;
  const remember = (): void => {
    if (isFolder(storePath(name))) fs.rmSync(storePath(name), { recursive: true });
    linkModel(name, folder);
  };
  let isKnown = folder === storePath(name);
  if (!isKnown && !readJournal(folder) && cameFrom(folder, name)) {
    checkSettings(name, folder, options, "leave them out, or name another folder");
    remember();
    if (!readReceipt(folder)) keepSpareManifest(name, folder);
    options.onNotice?.(`${folder} holds ${name} already, so nothing is downloaded`);
    return folder;
  }
  const onProgress: PullOptions["onProgress"] = (progress) => {
    // The first progress report comes once the folder is locked and accepted, so a refused pull leaves no entry in the store.
    if (!isKnown) remember();
    isKnown = true;
    options.onProgress?.(progress);
  };
  const job = { ...options, hub: true, onProgress };
  if (readJournal(folder)?.downloaded) await download(name, folder, job);
  else
    await convert(name, folder, job).then(
      () => keepSpareManifest(name, folder),
      (error) => (error instanceof ConvertedAlready ? download(name, folder, job) : Promise.reject(error)),
    );
  return folder;
}
