// pulled-gguf.json: where the GGUF files in a folder were pulled from, and their checksums. It is written before the first
// byte of them, and lists all that `waste rm` may delete.

import fs from "node:fs";
import path from "node:path";
import { z } from "zod";
import { WasteError } from "../util/errors.ts";
import { readJsonIfValid, sizeOf, writeAtomically } from "../util/files.ts";
import { sum } from "../util/units.ts";

export const GGUF_RECEIPT_FILE = "pulled-gguf.json";

const shardSchema = z.object({
  /** Its name in the folder. */
  file: z.string().regex(/^[\w.-]+\.gguf$/i),
  /** Its path in the repository. */
  remote: z.string(),
  bytes: z.int().min(0),
  /** Absent if the hub listed none. */
  digest: z.string().optional(),
  /** The pull has checked the file of that name. Until then, such a file is the user's. */
  isPulled: z.boolean().default(false),
});

const schema = z.object({
  hub: z.string(),
  tag: z.string(),
  revision: z.string(),
  shards: z.array(shardSchema).min(1),
  isFinished: z.boolean(),
});

export type PulledShard = z.output<typeof shardSchema>;
export type GgufReceipt = z.output<typeof schema>;

export const taggedName = ({ hub, tag }: GgufReceipt): string => `${hub}:${tag}`;

/** A shard has this name until it is whole and checked, so that no program opens half of one. */
export const partialFile = (file: string): string => `${file}.part`;

export const hasGgufReceipt = (folder: string): boolean => fs.existsSync(path.join(folder, GGUF_RECEIPT_FILE));

/** Undefined if there is none, or if it is damaged. */
export function readGgufReceipt(folder: string): GgufReceipt | undefined {
  return readJsonIfValid(schema, path.join(folder, GGUF_RECEIPT_FILE));
}

export function writeGgufReceipt(folder: string, receipt: GgufReceipt): void {
  writeAtomically(path.join(folder, GGUF_RECEIPT_FILE), `${JSON.stringify(receipt)}\n`);
}

/** Where a shard's bytes may be: under its own name, or under that of an unfinished download. */
export const placesOf = (folder: string, { file }: PulledShard): string[] =>
  [file, partialFile(file)].map((name) => path.join(folder, name));

export const ggufBytesHeld = (folder: string, shards: PulledShard[]): number =>
  sum(shards.flatMap((shard) => placesOf(folder, shard)).map(sizeOf));

/** Whether the pull has ended, and each shard is still there at its size. */
export function isWholeGguf(folder: string): boolean {
  const receipt = readGgufReceipt(folder);
  return (
    receipt?.isFinished === true && receipt.shards.every(({ file, bytes }) => sizeOf(path.join(folder, file)) === bytes)
  );
}

export function removeShards(folder: string, shards: PulledShard[]): void {
  for (const shard of shards) {
    const [whole, partial] = placesOf(folder, shard);
    if (shard.isPulled) fs.rmSync(whole, { force: true });
    fs.rmSync(partial, { force: true });
  }
}

/** The caller holds the folder's lock. */
export function removePulledGguf(folder: string, name: string): void {
  const receipt = readGgufReceipt(folder);
  if (receipt) {
    writeGgufReceipt(folder, { ...receipt, isFinished: false });
    removeShards(folder, receipt.shards);
    fs.rmSync(path.join(folder, GGUF_RECEIPT_FILE));
  } else if (hasGgufReceipt(folder))
    throw new WasteError(
      "malformed",
      `${path.join(folder, GGUF_RECEIPT_FILE)} is damaged, so waste cannot tell which files are its own: restore it with waste pull ${name}, or delete the folder yourself`,
    );
}
