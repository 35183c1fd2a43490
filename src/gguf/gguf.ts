// A model in GGUF, whole or in shards. Opening it reads the headers, and checks that every tensor lies inside its file.

import fs from "node:fs";
import path from "node:path";
import { formatOf } from "../native/formats/formats.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { readPart, realPath } from "../util/files.ts";
import { formatBytes, product, range } from "../util/units.ts";
import { type Header, headerLengths, MAGIC, parseHeader, quoted, type TensorInfo, type Value } from "./header.ts";
import { Metadata } from "./metadata.ts";
import { type TensorType, typeOf } from "./tensor-types.ts";

export interface GgufFile {
  path: string;
  bytes: number;
}

export interface Shard extends GgufFile {
  header: Header;
}

export interface GgufTensor extends Omit<TensorInfo, "type"> {
  type: TensorType;
  /** The path of its shard. */
  file: string;
}

/** Plain data, which can be sent to another thread. */
export interface Gguf {
  /** The first shard's path, which names the model. */
  path: string;
  files: GgufFile[];
  version: number;
  metadata: Map<string, Value>;
  tensors: Map<string, GgufTensor>;
  /** The hash of each shard's header. */
  hashes: string[];
}

const SHARD_NAME = /-(\d{5})-of-(\d{5})(\.gguf)$/i;
const MAX_SHARDS = 4096;

export const metadataOf = ({ metadata, path }: Pick<Gguf, "metadata" | "path">): Metadata =>
  new Metadata(metadata, path);

/** The bytes of so many consecutive values of a tensor. */
export const bytesOf = (type: TensorType, values: number): number =>
  formatOf({ format: type === "I32" ? "F32" : type }).bytes(1, values).data;

/** The paths of all shards, by the name of any one of them. A file of another name stands alone. */
export function shardPaths(anyShard: string): string[] {
  const count = Number(SHARD_NAME.exec(anyShard)?.[2]);
  if (!(count >= 1 && count <= MAX_SHARDS)) return [anyShard];
  return range(count).map((i) => anyShard.replace(SHARD_NAME, `-${String(i + 1).padStart(5, "0")}-of-$2$3`));
}

/** The same for a file on this machine. A link of another name leads to the shards beside its target. */
export function localShardPaths(anyShard: string): string[] {
  const isLinkToShard = !SHARD_NAME.test(anyShard) && SHARD_NAME.test(realPath(anyShard));
  return shardPaths(isLinkToShard ? realPath(anyShard) : anyShard);
}

/** Refuses a GGUF file that holds something other than a language model, and says what. */
export function checkIsModel({ path, header }: Shard): void {
  const general = new Metadata(header.metadata, path).under("general");
  const kind = general.string("architecture") === "clip" ? "mmproj" : (general.string("type") ?? "model");
  const descriptions = new Map([
    ["adapter", "a LoRA adapter, not a model: merge it into its base model with llama-export-lora, and run the result"],
    ["mmproj", "an mmproj file, which holds only a model's image or audio encoder: give the language model's own file"],
    ["imatrix", "an importance matrix, not a model"],
  ]);
  if (descriptions.has(kind)) throw new WasteError("unsupported", `${path} is ${descriptions.get(kind)}`);
}

function checkShardNumbers(shards: Shard[]): void {
  for (const [index, { path, header }] of shards.entries()) {
    const split = new Metadata(header.metadata, path).under("split");
    const [number, count] = [split.number("no") ?? 0, split.number("count") || 1];
    if (number === index && count === shards.length) continue;
    const name = `NAME-${[number + 1, count].map((n) => String(n).padStart(5, "0")).join("-of-")}.gguf`;
    throw new WasteError("malformed", `${path} is shard ${number + 1} of ${count}, so its name must be ${name}`);
  }
}

function placeTensor(info: TensorInfo, { path, bytes }: Shard): GgufTensor {
  const type = typeOf(info, path);
  const { name, shape, offset } = info;
  if ((shape.at(-1) ?? 1) % formatOf({ format: type === "I32" ? "F32" : type }).columnMultiple !== 0)
    throw new WasteError("malformed", `${path} is damaged: the rows of ${quoted(name)} are no whole ${type} blocks`);
  if (offset + bytesOf(type, product(shape)) > bytes) {
    const what = `the tensor ${quoted(name)} lies past its end, at ${formatBytes(bytes)}`;
    throw new WasteError("malformed", `${path} is cut short or damaged: ${what}. If it is a download, finish that`);
  }
  return { name, shape, type, offset, file: path };
}

/** Makes one model of its shards' headers, in order. It reads nothing, so the paths may name remote files. */
export function joinShards(shards: Shard[]): Gguf {
  const [{ path, header }] = shards;
  checkIsModel(shards[0]);
  checkShardNumbers(shards);
  const tensors = new Map<string, GgufTensor>();
  for (const shard of shards)
    for (const info of shard.header.tensors) {
      if (tensors.has(info.name))
        throw new WasteError("malformed", `${shard.path} has a second tensor named ${quoted(info.name)}`);
      tensors.set(info.name, placeTensor(info, shard));
    }
  const expected = new Metadata(header.metadata, path).number("split.tensors.count") ?? tensors.size;
  if (expected !== tensors.size)
    throw new WasteError(
      "malformed",
      `the shards of ${path} have ${tensors.size} tensors in place of ${expected}, so they are not of one model`,
    );
  return {
    path,
    files: shards.map(({ path, bytes }) => ({ path, bytes })),
    version: header.version,
    metadata: header.metadata,
    tensors,
    hashes: shards.map(({ header }) => header.hash),
  };
}

/** Tells a GGUF file from other kinds by its first bytes. */
export const isGgufFile = (file: string): boolean =>
  fs.statSync(file, { throwIfNoEntry: false })?.isFile() === true &&
  readPart(file, 0, MAGIC.length).toString() === MAGIC;

export function readShard(file: string): Shard {
  const stats = attempt(`open ${file}`, () => fs.statSync(file));
  if (!stats.isFile()) throw new WasteError("malformed", `${file} is not a file`);
  for (const length of headerLengths(stats.size)) {
    const header = parseHeader(readPart(file, 0, length), stats.size, file);
    if (header) return { path: file, bytes: stats.size, header };
  }
  throw new WasteError("io", `${file} changed while it was read`);
}

/** `file` may be any one of the shards. */
export function openGguf(file: string): Gguf {
  const paths = localShardPaths(path.resolve(file));
  const missing = paths.filter((shard) => !fs.existsSync(shard));
  if (paths.length > 1 && missing.length > 0) {
    const others = missing.length > 1 ? `, and so are ${missing.length - 1} more` : "";
    throw new WasteError(
      "io",
      `the shard ${missing[0]} is missing${others}: all ${paths.length} must be in one folder`,
    );
  }
  return joinShards(paths.map(readShard));
}
