// A published model: its config, its small files, and its tensors as matrices whose rows can be read.

import { z } from "zod";
import { type Config, matrixShape } from "../container/manifest.ts";
import { WasteError } from "../errors.ts";
import { MAX_SMALL_FILE, parseJson, validate } from "../files.ts";
import { MX_GROUP, matrixBytes } from "../native/matrix.ts";
import { readAhead } from "./read-ahead.ts";
import { checkNotPointer, readHeader, type StoredTensor } from "./safetensors.ts";
import { RECLAIMED_FILE, type Source } from "./source.ts";

const INDEX_FILE = "model.safetensors.index.json";
const SINGLE_FILE = "model.safetensors";

export type SourceFormat = "F32" | "F16" | "BF16" | "MXFP4";

/** One weight. In MXFP4 it is two stored tensors. */
export interface SourceTensor {
  name: string;
  format: SourceFormat;
  shape: number[];
  data: StoredTensor;
  scales?: StoredTensor;
}

/** Rows of a weight, as they are published. */
export interface RawRows {
  name: string;
  format: SourceFormat;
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

function whyNoWeights({ name, sizes }: Source): WasteError {
  const has = (pattern: RegExp): boolean => [...sizes.keys()].some((file) => pattern.test(file));
  const wanted = "waste converts the original safetensors release";
  if (sizes.has(RECLAIMED_FILE)) return new WasteError("malformed", `${name} has had its shards deleted by --reclaim`);
  if (sizes.has("manifest.json"))
    return new WasteError("argument", `${name} is a container already: use it with waste run`);
  if (has(/\.gguf$/)) return new WasteError("unsupported", `${name} is a GGUF checkpoint, and ${wanted}`);
  if (has(/\.(bin|pt|pth|ckpt)$/) && !has(/\.safetensors$/))
    return new WasteError("unsupported", `${name} is a pickle checkpoint, and ${wanted}`);
  return new WasteError(
    "malformed",
    `${name} has no ${sizes.has("config.json") ? `${SINGLE_FILE} or ${INDEX_FILE}` : "config.json"}`,
  );
}

export async function readConfig(source: Source): Promise<Config> {
  const config = await readJsonFile(source, "config.json");
  if (!config) throw whyNoWeights(source);
  return config;
}

async function shardNames(source: Source): Promise<string[]> {
  const index = await readJsonFile(source, INDEX_FILE);
  if (!index && !source.sizes.has(SINGLE_FILE)) throw whyNoWeights(source);
  const names = index ? [...new Set(Object.values(Object(index.weight_map)))] : [SINGLE_FILE];
  const bad = names.find((name) => typeof name !== "string" || /[/\\:]|^\.\.?$/.test(name));
  if (bad !== undefined)
    throw new WasteError(
      "malformed",
      `${source.name}/${INDEX_FILE} names ${JSON.stringify(bad)}, which is outside its folder`,
    );
  return (names as string[]).sort();
}

export class Checkpoint {
  private constructor(
    readonly source: Source,
    readonly shards: string[],
    private readonly stored: Map<string, StoredTensor>,
  ) {}

  /** Reads every shard's header. */
  static async open(source: Source): Promise<Checkpoint> {
    const stored = new Map<string, StoredTensor>();
    const shards = await shardNames(source);
    const headers = shards.map((file) => ({ cost: 1, read: () => readHeader(source, file) }));
    for await (const header of readAhead(headers, 8)) {
      for (const [name, tensor] of header) {
        if (stored.has(name)) throw new WasteError("malformed", `${source.name} has ${name} in two shards`);
        stored.set(name, tensor);
      }
    }
    return new Checkpoint(source, shards, stored);
  }

  /** The weights' names. An MXFP4 pair has one. */
  *names(): Generator<string> {
    for (const name of this.stored.keys()) {
      if (name.endsWith("_packed")) yield name.slice(0, -"_packed".length);
      else if (!(name.endsWith("_scale") && this.stored.has(name.replace(/_scale$/, "_packed")))) yield name;
    }
  }

  tensor(name: string): SourceTensor {
    const where = `${this.source.name}: ${name}`;
    const data = this.stored.get(name) ?? this.stored.get(`${name}_packed`);
    if (!data) throw new WasteError("malformed", `${where} is missing, and the config needs it`);
    if (this.stored.has(name) && (data.dtype === "F32" || data.dtype === "F16" || data.dtype === "BF16")) {
      return { name, format: data.dtype, shape: data.shape, data };
    }
    const scales = this.stored.get(`${name}_scale`);
    if (this.stored.has(name) || data.dtype !== "U8" || (scales && scales.dtype !== "U8")) {
      throw new WasteError(
        "unsupported",
        `${where} is stored as ${data.dtype}, and waste reads BF16, F16, F32 and MXFP4`,
      );
    }
    const { cols } = matrixShape(data.shape);
    const leading = data.shape.slice(0, -1);
    if (String(scales?.shape) !== String([...leading, (2 * cols) / MX_GROUP])) {
      throw new WasteError("malformed", `${where} is MXFP4, and its scales are missing or of the wrong shape`);
    }
    return { name, format: "MXFP4", shape: [...leading, 2 * cols], data, scales };
  }

  /** `cols` is the width of a row, which need not be the tensor's last dimension. */
  async readRows(tensor: SourceTensor, cols: number, from: number, rows: number): Promise<RawRows> {
    const { name, format } = tensor;
    const one = matrixBytes({ format }, 1, cols);
    const read = (stored: StoredTensor | undefined, rowBytes: number): Promise<Uint8Array> | Uint8Array =>
      stored ? this.source.read(stored.file, stored.position + from * rowBytes, rows * rowBytes) : new Uint8Array(0);
    const [data, scales] = await Promise.all([read(tensor.data, one.data), read(tensor.scales, one.scales)]);
    return { name, format, rows, cols, data, scales };
  }
}

export function sourceBytes(tensor: SourceTensor, rows: number, cols: number): number {
  const { data, scales } = matrixBytes(tensor, rows, cols);
  return data + scales;
}

export function sliceColumns(raw: RawRows, from: number, cols: number): RawRows {
  if (cols === raw.cols) return raw;
  const [skip, keep, whole] = [from, cols, raw.cols].map((width) => matrixBytes(raw, 1, width));
  const slice = (part: "data" | "scales"): Uint8Array => {
    const out = new Uint8Array(raw.rows * keep[part]);
    for (let row = 0, at = skip[part]; row < raw.rows; row++, at += whole[part]) {
      out.set(raw[part].subarray(at, at + keep[part]), row * keep[part]);
    }
    return out;
  };
  return { ...raw, cols, data: slice("data"), scales: slice("scales") };
}
