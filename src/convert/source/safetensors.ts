// The header of a safetensors file: a u64 length, then JSON that gives each tensor's type, shape and place.

import { WasteError } from "../../util/errors.ts";
import { parseJson } from "../../util/files.ts";
import { product } from "../../util/units.ts";
import { RECLAIMED_FILE, type Source } from "./source.ts";

export interface ShardTensor {
  file: string;
  dtype: string;
  shape: number[];
  /** The offset of its data in the file. */
  position: number;
}

/** The format's own limit. */
const MAX_HEADER = 100_000_000;
export const DTYPE_BYTES: Record<string, number | undefined> = {
  F32: 4,
  F16: 2,
  BF16: 2,
  U8: 1,
  I8: 1,
  F8_E4M3: 1,
  F8_E8M0: 1,
  I32: 4,
  I64: 8,
};

const isSizes = (value: unknown): value is number[] =>
  Array.isArray(value) && value.every((n) => Number.isSafeInteger(n) && n >= 0);

/** Refuses a Git LFS pointer, which a clone made without Git LFS has in place of each large file. */
export function checkNotPointer(start: Uint8Array, name: string): void {
  if (Buffer.from(start.subarray(0, 8)).toString("latin1") === "version ")
    throw new WasteError("malformed", `${name} is a Git LFS pointer, not the file itself: run git lfs pull`);
}

/** K3 has half a million entries, so they are checked here rather than by a schema. */
export async function readHeader(source: Source, file: string): Promise<Map<string, ShardTensor>> {
  const name = `${source.name}/${file}`;
  const bad = (what: string): WasteError => new WasteError("malformed", `${name} ${what}`);
  const size = source.sizes.get(file);
  if (size === undefined)
    throw bad(
      source.sizes.has(RECLAIMED_FILE) ? "is missing: --reclaim has deleted shards from this folder" : "is missing",
    );
  if (size < 8) throw bad("is truncated: download it again");
  const start = Buffer.from(await source.read(file, 0, 8));
  checkNotPointer(start, name);
  const length = Number(start.readBigUInt64LE());
  if (length > MAX_HEADER) throw bad("is not a safetensors file");
  if (8 + length > size) throw bad("is truncated: download it again");

  const tensors = new Map<string, ShardTensor>();
  const header = Object(parseJson(await source.read(file, 8, length), `the header of ${name}`));
  for (const key in header) {
    if (key === "__metadata__") continue;
    const { dtype, shape, data_offsets: offsets } = Object(header[key]);
    if (typeof dtype !== "string" || !isSizes(shape) || !isSizes(offsets) || offsets.length !== 2) {
      throw bad(`has a damaged entry for ${key}`);
    }
    if (8 + length + offsets[1] > size) throw bad(`is truncated, as ${key} lies past its end: download it again`);
    const width = Object.hasOwn(DTYPE_BYTES, dtype) ? DTYPE_BYTES[dtype] : undefined;
    if (width && offsets[1] - offsets[0] !== width * product(shape))
      throw bad(`gives ${key} a size that does not match its shape`);
    tensors.set(key, { file, dtype, shape, position: 8 + length + offsets[0] });
  }
  return tensors;
}
