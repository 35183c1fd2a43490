// A published model: its config, its small files, and its tensors as matrices whose rows can be read.

import { z } from "zod";
import type { Config } from "../../container/manifest.ts";
import type { Rename, Weight } from "../../models/network.ts";
import { matrixBytes } from "../../native/formats/formats.ts";
import { WasteError } from "../../util/errors.ts";
import { MAX_SMALL_FILE, parseJson, validate } from "../../util/files.ts";
import { product } from "../../util/units.ts";
import { asLanguageModel, HEADLESS_NAMES, isEmbeddingModel, poolingOf } from "./embedding-model.ts";
import { fp8Block, publishedFormat } from "./published-format.ts";
import { readAhead } from "./read-ahead.ts";
import { checkNotPointer, DTYPE_BYTES, readHeader, type ShardTensor } from "./safetensors.ts";
import { RECLAIMED_FILE, type Source } from "./source.ts";
import {
  COMPANIONS,
  findTensor,
  type ScaleHints,
  type SourceEncoding,
  type SourceTensor,
  scaleRow,
  toFloats,
  WHOLE_NUMBERS,
} from "./source-tensor.ts";

const INDEX_FILE = "model.safetensors.index.json";
const SINGLE_FILE = "model.safetensors";

/** Rows of a weight, as they are published, except that FP8 and INT4 have f32 scales for every row. */
export interface RawRows extends SourceEncoding {
  name: string;
  rows: number;
  cols: number;
  data: Uint8Array;
  scales: Uint8Array;
}

export async function readSourceFile(source: Source, name: string): Promise<Uint8Array | undefined> {
  const size = source.sizes.get(name);
  if (size === undefined) return undefined;
  if (size > MAX_SMALL_FILE)
    throw new WasteError("malformed", `${source.name}/${name} is too large to be what its name says`);
  const bytes = await source.read(name, 0, size);
  checkNotPointer(bytes, `${source.name}/${name}`);
  return bytes;
}

export async function readJsonFile(source: Source, name: string): Promise<Config | undefined> {
  const bytes = await readSourceFile(source, name);
  const where = `${source.name}/${name}`;
  return bytes && validate(z.looseObject({}), parseJson(bytes, where), where);
}

export function whyNoWeights({ name, sizes }: Source): WasteError {
  const has = (pattern: RegExp): boolean => [...sizes.keys()].some((file) => pattern.test(file));
  const wanted = "waste converts the original safetensors release";
  if (sizes.has(RECLAIMED_FILE)) return new WasteError("malformed", `${name} has had its shards deleted by --reclaim`);
  if (sizes.has("manifest.json"))
    return new WasteError("argument", `${name} is a container already: use it with waste run`);
  if (has(/\.gguf$/i))
    return new WasteError(
      "unsupported",
      `${name} holds GGUF files, which need no converting: name one of the files, as in waste run FILE.gguf`,
    );
  if (has(/\.(bin|pt|pth|ckpt)$/) && !has(/\.safetensors$/))
    return new WasteError("unsupported", `${name} is a pickle checkpoint, and ${wanted}`);
  return new WasteError(
    "malformed",
    `${name} has no ${sizes.has("config.json") ? `${SINGLE_FILE} or ${INDEX_FILE}` : "config.json"}`,
  );
}

/** The names of the shards' index and of the one whole file. */
type WeightFiles = Record<"index" | "single", string>;

/** A config may give its own names, as Mistral's does. */
async function weightFiles(source: Source): Promise<WeightFiles> {
  const named = String((await readJsonFile(source, "config.json"))?.transformers_weights);
  const single = named.replace(/\.index\.json$/, "");
  return source.sizes.has(named) && single.endsWith(".safetensors")
    ? { index: `${single}.index.json`, single }
    : { index: INDEX_FILE, single: SINGLE_FILE };
}

async function hasHead(source: Source): Promise<boolean> {
  const { index, single } = await weightFiles(source);
  const listed = Object.keys(Object((await readJsonFile(source, index))?.weight_map));
  const names = source.sizes.has(single) ? [...(await readHeader(source, single)).keys()] : listed;
  return names.some((name) => name.includes("lm_head."));
}

/** Reads config.json, and refuses a kind of quantisation that cannot be converted. */
export async function readConfig(source: Source): Promise<Config> {
  const config = await readJsonFile(source, "config.json");
  if (!config) throw whyNoWeights(source);
  publishedFormat(config, source);
  if (!isEmbeddingModel(source)) return config;
  // This refuses an embedding model that waste cannot compute, before anything is downloaded.
  await poolingOf(source, config, (name) => readSourceFile(source, name));
  return asLanguageModel(config, await hasHead(source));
}

async function shardNames(source: Source, { index: indexFile, single }: WeightFiles): Promise<string[]> {
  const index = await readJsonFile(source, indexFile);
  if (!index && !source.sizes.has(single)) throw whyNoWeights(source);
  const names = [...new Set(Object.values(Object(index?.weight_map)))];
  // As in transformers, one whole file comes before an index, which an earlier save may have left.
  const isListed = names.includes(single) && names.every((name) => source.sizes.has(String(name)));
  if (source.sizes.has(single) && !isListed) return [single];
  const bad = names.find((name) => typeof name !== "string" || /[/\\:]|^\.\.?$/.test(name));
  if (bad !== undefined)
    throw new WasteError(
      "malformed",
      `${source.name}/${indexFile} names ${JSON.stringify(bad)}, which is outside its folder`,
    );
  return (names as string[]).sort();
}

/** The shards' names. Undefined if any is missing, as with a config alone or a download that is under way. */
export async function completeShards(source: Source): Promise<string[] | undefined> {
  const files = await weightFiles(source);
  const hasIndex = Object.values(files).some((file) => source.sizes.has(file));
  if (!hasIndex || ![...source.sizes.keys()].some((file) => file.endsWith(".safetensors"))) return undefined;
  const shards = await shardNames(source, files);
  return shards.every((file) => source.sizes.has(file)) ? shards : undefined;
}

function* renamed(header: Map<string, ShardTensor>, renames: readonly Rename[]): Generator<[string, ShardTensor]> {
  for (const [original, tensor] of header) {
    let names = [original];
    for (const [pattern, replacement] of renames)
      names = names.flatMap((name) =>
        pattern.test(name) ? [replacement].flat().map((to) => name.replace(pattern, to)) : name,
      );
    const shape = tensor.shape.map((size, axis) => (axis === 0 ? size / names.length : size));
    const bytes = (DTYPE_BYTES[tensor.dtype] ?? 0) * product(shape);
    for (const [part, name] of names.entries())
      yield [name, names.length === 1 ? tensor : { ...tensor, shape, position: tensor.position + part * bytes }];
  }
}

export class Checkpoint {
  private constructor(
    readonly source: Source,
    readonly shards: string[],
    private readonly stored: Map<string, ShardTensor>,
    private readonly block: number[],
  ) {}

  /** Reads every shard's header. The tensors then go by the names that `renames` gives them. */
  static async open(source: Source, renames: readonly Rename[] = [], listed?: string[]): Promise<Checkpoint> {
    const stored = new Map<string, ShardTensor>();
    const shards = listed ?? (await shardNames(source, await weightFiles(source)));
    const all = isEmbeddingModel(source) ? [...renames, HEADLESS_NAMES] : renames;
    const headers = shards.map((file) => ({ cost: 1, read: () => readHeader(source, file) }));
    for await (const header of readAhead(headers, 8)) {
      for (const [name, tensor] of renamed(header, all)) {
        if (stored.has(name)) throw new WasteError("malformed", `${source.name} has ${name} twice`);
        stored.set(name, tensor);
      }
    }
    return new Checkpoint(source, shards, stored, fp8Block((await readJsonFile(source, "config.json")) ?? {}));
  }

  /** The weights' names. A weight that is stored as several tensors is listed once. */
  *names(): Generator<string> {
    for (const name of this.stored.keys()) {
      if (name.endsWith("_packed")) yield name.slice(0, -"_packed".length);
      else if (!COMPANIONS.test(name) || !this.has(name.replace(COMPANIONS, ""))) yield name;
    }
  }

  has(name: string): boolean {
    return this.stored.has(name) || this.stored.has(`${name}_packed`);
  }

  tensor(name: string, hints?: ScaleHints): SourceTensor {
    return findTensor(this.stored, name, this.block, `${this.source.name}: ${name}`, hints);
  }

  /** The tensor of a declared weight. Its alias is tried if there is none of its name. */
  weight(prefix: string, { name, alias, within, headRows, shape }: Weight): SourceTensor {
    if (alias === undefined || this.has(prefix + name) || !this.has(prefix + alias))
      return this.tensor(prefix + name, { headRows, partOf: within && prefix + alias });
    const whole = this.tensor(prefix + alias);
    const isCuttable = !whole.scales || product(whole.scales.shape) === 1;
    if (!within || !isCuttable || String(whole.shape) !== String([within.rows, shape[1]])) return whole;
    const position = whole.data.position + matrixBytes(whole, within.first, shape[1]).data;
    return { ...whole, shape, data: { ...whole.data, shape, position } };
  }

  /** All the values of a small tensor of 64-bit integers. Undefined if it is of another kind. */
  async integers(name: string, count: number): Promise<bigint[] | undefined> {
    const { dtype, shape, file, position } = this.stored.get(name) as ShardTensor;
    if (dtype !== "I64" || product(shape) !== count) return undefined;
    return [...new BigInt64Array(new Uint8Array(await this.source.read(file, position, 8 * count)).buffer)];
  }

  /** `cols` is the width of a row, which need not be the tensor's last dimension. */
  async readRows(tensor: SourceTensor, cols: number, from: number, rows: number): Promise<RawRows> {
    const { name, format, group } = tensor;
    const one = matrixBytes(tensor, 1, cols);
    const read = (
      stored: ShardTensor | undefined,
      rowBytes: number,
      first: number,
      count: number,
    ): Promise<Uint8Array> | Uint8Array =>
      stored ? this.source.read(stored.file, stored.position + first * rowBytes, count * rowBytes) : new Uint8Array(0);
    if (format === "F32" && WHOLE_NUMBERS.includes(tensor.data.dtype)) {
      const { dtype } = tensor.data;
      const floats = toFloats(await read(tensor.data, cols * (DTYPE_BYTES[dtype] ?? 0), from, rows), dtype);
      return { name, format, rows, cols, data: new Uint8Array(floats.buffer), scales: new Uint8Array(0) };
    }
    const [dtype, width] = [tensor.scales?.dtype ?? "", one.scales / 4];
    // Fewer than `width` where one scale serves a whole row.
    const storedWidth = tensor.scales?.shape.at(-1) ?? 1;
    const [first, last] = [scaleRow(tensor, from), scaleRow(tensor, from + rows - 1)];
    const [data, scales] = await Promise.all([
      read(tensor.data, one.data, from, rows),
      read(tensor.scales, group ? storedWidth * (DTYPE_BYTES[dtype] ?? 0) : one.scales, first, last - first + 1),
    ]);
    if (!group) return { name, format, rows, cols, data, scales };
    const [shared, own] = [toFloats(scales, dtype), new Float32Array(rows * width)];
    for (let row = 0; row < rows; row++) {
      const at = (scaleRow(tensor, from + row) - first) * storedWidth;
      if (storedWidth === 1) own.fill(shared[at], row * width, (row + 1) * width);
      else own.set(shared.subarray(at, at + width), row * width);
    }
    return { name, format, group, rows, cols, data, scales: new Uint8Array(own.buffer) };
  }
}

/** The bytes that so many of a tensor's weights take in the checkpoint's files, with their share of its scales. */
export function sourceBytes({ shape, data, scales }: SourceTensor, rows: number, cols: number): number {
  const bytesOf = ({ dtype, shape }: ShardTensor): number => (DTYPE_BYTES[dtype] ?? 0) * product(shape);
  return Math.round((bytesOf(data) + (scales ? bytesOf(scales) : 0)) * ((rows * cols) / product(shape)));
}
