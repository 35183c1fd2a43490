// Plans the download of a GGUF model into a folder, before any byte is written.

import { namesIn } from "../../container/folder.ts";
import { fileSafe, splitTag } from "../../store/names.ts";
import {
  type GgufReceipt,
  ggufBytesHeld,
  hasGgufReceipt,
  type PulledShard,
  readGgufReceipt,
  taggedName,
} from "../../store/pulled-gguf.ts";
import { WasteError } from "../../util/errors.ts";
import { sum } from "../../util/units.ts";
import type { RemoteGguf } from "../source/remote-gguf.ts";

export interface GgufPlan {
  receipt: GgufReceipt;
  /** What an earlier attempt left of another revision. */
  stale: PulledShard[];
  bytes: number;
  bytesLeft: number;
}

/** The commit at which the pull of `name` into a folder began, so that it goes on with the same files. */
export function pinnedRevision(name: string, folder: string): string | undefined {
  const earlier = readGgufReceipt(folder);
  return earlier?.hub.toLowerCase() === splitTag(name).hub.toLowerCase() ? earlier.revision : undefined;
}

/** Refuses a folder unless it is new, empty, or holds a pull of the same model. */
export function planGguf({ source, tag, files }: RemoteGguf, folder: string): GgufPlan {
  const shards = files.map((remote) => ({
    file: fileSafe(remote.slice(remote.lastIndexOf("/") + 1)),
    remote,
    bytes: source.sizes.get(remote) as number,
    digest: source.digest?.(remote),
    isPulled: false,
  }));
  const receipt = { hub: source.name, tag, revision: source.revision as string, shards, isFinished: false };
  const earlier = readGgufReceipt(folder);
  if (earlier && taggedName(earlier).toLowerCase() !== taggedName(receipt).toLowerCase())
    throw new WasteError("argument", `${folder} holds ${taggedName(earlier)}: name a new folder`);
  if (!hasGgufReceipt(folder) && namesIn(folder).length > 0)
    throw new WasteError("argument", `${folder} is not empty: name a new folder, or remove that one first`);
  const isCurrent = ({ file, digest }: PulledShard): boolean =>
    earlier?.revision === receipt.revision ||
    (digest !== undefined && shards.some((shard) => shard.file === file && shard.digest === digest));
  const stale = earlier?.shards.filter((shard) => !isCurrent(shard)) ?? [];
  const kept = shards.filter(({ file }) => !stale.some((shard) => shard.file === file));
  for (const shard of kept) shard.isPulled = earlier?.shards.find(({ file }) => file === shard.file)?.isPulled ?? false;
  const bytes = sum(shards.map((shard) => shard.bytes));
  return { receipt, stale, bytes, bytesLeft: Math.max(0, bytes - ggufBytesHeld(folder, kept)) };
}
