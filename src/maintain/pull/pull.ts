// Brings a model from the hub into the store: a checkpoint is converted, and a shared container or a GGUF model is
// downloaded.

import fs from "node:fs";
import path from "node:path";
import { type Container, openContainer } from "../../container/container.ts";
import { namesIn } from "../../container/folder.ts";
import { textKind } from "../../convert/calibrate/corpus.ts";
import { RVQ_FORMATS, TRUNK_FORMATS } from "../../convert/container-layout.ts";
import { convert } from "../../convert/convert.ts";
import { refuseConversionOptions } from "../../convert/job/download-plan.ts";
import { pinnedRevision } from "../../convert/job/gguf-plan.ts";
import { readJournal } from "../../convert/job/journal.ts";
import { HoldsGguf, openRemoteGguf } from "../../convert/source/remote-gguf.ts";
import { ConvertedAlready } from "../../convert/source/shared-container.ts";
import { cameFrom, findPulled, isFolder, linkModel, storePath } from "../../store/models.ts";
import { adviceOn, hubNameOf, splitTag } from "../../store/names.ts";
import { hasGgufReceipt, isWholeGguf, readGgufReceipt, taggedName } from "../../store/pulled-gguf.ts";
import { readReceipt } from "../../store/receipt.ts";
import { keepSpareManifest } from "../../store/spare-manifest.ts";
import { WasteError } from "../../util/errors.ts";
import { type DownloadOptions, download } from "./download.ts";
import { downloadGguf } from "./download-gguf.ts";
import { stopperFor } from "./fetch-file.ts";

export interface PullOptions extends Omit<DownloadOptions, "reclaim" | "hub"> {
  /** The model's folder, if it is not to be in the store. The store still knows it by name. */
  out?: string;
}

interface PullTarget {
  name: string;
  folder: string;
  /** The model's folder or first GGUF file, if the pull has been done. */
  done: string | undefined;
}

/** Where a pull goes. For a repository of GGUF files, that is final only once `text` has the tag that the hub has. */
export function pullTarget(text: string, options: PullOptions = {}): PullTarget {
  const stored = findPulled(text);
  const name = stored?.name ?? hubNameOf(text);
  if (!name)
    throw new WasteError(
      "argument",
      `${text} is no hub name, such as moonshotai/Kimi-K3 (for a checkpoint here use waste convert, and for a GGUF file or a container waste add): ${adviceOn(text)}`,
    );
  const folder = path.resolve(options.out ?? stored?.folder ?? storePath(name));
  const again = `remove it with waste rm ${name}${splitTag(name).tag ? "" : ", or use waste convert for a second copy"}`;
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
  const isWhole = splitTag(name).tag ? isWholeGguf(folder) : !readJournal(folder);
  const isDone = stored?.state === "ready" && folder === stored.folder && isWhole;
  if (isDone) checkSettings(name, folder, options, again);
  return { name, folder, done: isDone ? stored.path : undefined };
}

function hasFormats(container: Container, { experts, trunk, effort, calibrate }: PullOptions): boolean {
  const widths = Object.values(TRUNK_FORMATS);
  const narrowest = widths.find((format) => container.trunk.some((entry) => entry.format === format));
  const isRvq = container.experts.encoding.format === "RVQ";
  return (
    (!experts || (experts === "source" ? !isRvq : Bun.deepEquals(container.experts, RVQ_FORMATS[experts]))) &&
    // A tiny model has no tensor that is worth quantising.
    (!trunk || narrowest === TRUNK_FORMATS[trunk] || narrowest === "F32") &&
    (!effort || effort === container.origin?.effort) &&
    (calibrate === undefined || textKind(calibrate) === (container.origin?.calibration?.text ?? "none"))
  );
}

/** Refuses a finished pull that is not what the options ask for. */
function checkSettings(name: string, folder: string, options: PullOptions, advice: string): void {
  const { revision, onNotice } = options;
  const receipt = readGgufReceipt(folder) ?? readReceipt(folder);
  if (receipt) refuseConversionOptions(name, options);
  const container = hasGgufReceipt(folder) ? undefined : openContainer(folder);
  const commit = (receipt ?? container?.origin)?.revision ?? "unknown";
  const isCommit = revision !== undefined && /^[0-9a-f]{7,40}$/.test(revision);
  const matches = (!container || hasFormats(container, options)) && (!isCommit || commit.startsWith(revision));
  if (!matches) throw new WasteError("argument", `${name} was pulled with other settings: ${advice}`);
  if (typeof options.calibrate === "string")
    onNotice?.(
      `${name} was calibrated on a file, which was not compared with ${options.calibrate}: to change it, ${advice}`,
    );
  if (revision && !isCommit)
    onNotice?.(`${name} is at commit ${commit}, which was not compared with ${revision}: to change it, ${advice}`);
}

/** Enters a folder outside the store under a name. */
function remember(name: string, folder: string): void {
  if (isFolder(storePath(name))) fs.rmSync(storePath(name), { recursive: true });
  linkModel(name, folder);
}

/** The first progress report comes once the folder is locked and accepted, so a refused pull leaves no entry in the store. */
function remembering(name: string, folder: string, options: PullOptions): PullOptions {
  let isKnown = folder === storePath(name);
  const onProgress: PullOptions["onProgress"] = (progress) => {
    if (!isKnown) remember(name, folder);
    isKnown = true;
    options.onProgress?.(progress);
  };
  return { ...options, onProgress };
}

/** Takes a folder that holds the finished model already, as after it was moved. */
function adopt(name: string, folder: string, options: PullOptions): void {
  checkSettings(name, folder, options, "leave them out, or name another folder");
  remember(name, folder);
  options.onNotice?.(`${folder} holds ${name} already, so nothing is downloaded`);
}

async function pullGguf(given: PullTarget, options: PullOptions): Promise<string> {
  refuseConversionOptions(given.name, options);
  const moved = readGgufReceipt(given.folder);
  if (moved && isWholeGguf(given.folder) && taggedName(moved).toLowerCase() === given.name.toLowerCase()) {
    adopt(given.name, given.folder, options);
    return path.join(given.folder, moved.shards[0].file);
  }
  const stopper = stopperFor(options);
  const revision = options.revision ?? pinnedRevision(given.name, given.folder);
  const remote = await openRemoteGguf(given.name, { ...options, signal: stopper.signal, revision });
  const { name, folder, done } = pullTarget(`${remote.source.name}:${remote.tag}`, options);
  if (done) return done;
  if (!splitTag(given.name).tag) options.onNotice?.(`no tag was given, so this is ${name}`);
  const pinned = options.revision ? undefined : pinnedRevision(name, folder);
  if (pinned && pinned !== remote.source.revision) return pullGguf({ name, folder, done }, options);
  return downloadGguf(remote, folder, remembering(name, folder, options), stopper);
}

/**
 * Returns the container's folder, or the GGUF model's first file. If the model is there already, the network is not touched,
 * except to choose a tag that was left out.
 */
export async function pull(text: string, options: PullOptions = {}): Promise<string> {
  const target = pullTarget(text, options);
  const { name, folder, done } = target;
  if (done) return done;
  if (splitTag(name).tag || hasGgufReceipt(folder)) return pullGguf(target, options);
  if (folder !== storePath(name) && !readJournal(folder) && cameFrom(folder, name)) {
    adopt(name, folder, options);
    if (!readReceipt(folder)) keepSpareManifest(name, folder);
    return folder;
  }
  const job = { ...remembering(name, folder, options), hub: true };
  try {
    if (readJournal(folder)?.downloaded) await download(name, folder, job);
    else await convert(name, folder, job).then(() => keepSpareManifest(name, folder));
  } catch (error) {
    if (error instanceof HoldsGguf) return pullGguf(target, options);
    if (!(error instanceof ConvertedAlready)) throw error;
    await download(name, folder, job);
  }
  return folder;
}
