// Parses the start of a GGUF file: its metadata and its list of tensors. Any bytes may be given, and time and memory stay
// in proportion to their count. Long lists, such as a vocabulary, are checked here and decoded only when they are used.

import { WasteError } from "../util/errors.ts";
import { formatBytes, MIB, roundUp } from "../util/units.ts";

export const MAGIC = "GGUF";
/** The largest headers that are known, of vocabularies of 260,000 tokens, take about 15 MiB. */
export const MAX_HEADER_BYTES = 64 * MIB;
const MAX_ENTRIES = 65536;
const MAX_DIMENSIONS = 4;
const DEFAULT_ALIGNMENT = 32;

export const STRING = 8;
const ARRAY = 9;

/** The shortest decimal that is this f32, so that 0.6 does not read as 0.6000000238. */
function shortest(value: number): number {
  for (let digits = 1; digits < 9; digits++) {
    const rounded = Number(value.toPrecision(digits));
    if (Math.fround(rounded) === value) return rounded;
  }
  return value;
}

/** By its number in the file, each type of value that has a fixed size. */
export const SCALARS: Record<number, { bytes: number; read(view: DataView, at: number): number | boolean }> = {
  0: { bytes: 1, read: (view, at) => view.getUint8(at) },
  1: { bytes: 1, read: (view, at) => view.getInt8(at) },
  2: { bytes: 2, read: (view, at) => view.getUint16(at, true) },
  3: { bytes: 2, read: (view, at) => view.getInt16(at, true) },
  4: { bytes: 4, read: (view, at) => view.getUint32(at, true) },
  5: { bytes: 4, read: (view, at) => view.getInt32(at, true) },
  6: { bytes: 4, read: (view, at) => shortest(view.getFloat32(at, true)) },
  7: { bytes: 1, read: (view, at) => view.getUint8(at) !== 0 },
  10: { bytes: 8, read: (view, at) => Number(view.getBigUint64(at, true)) },
  11: { bytes: 8, read: (view, at) => Number(view.getBigInt64(at, true)) },
  12: { bytes: 8, read: (view, at) => view.getFloat64(at, true) },
};

/** A list as the file has it. */
export interface List {
  type: number;
  count: number;
  bytes: Uint8Array;
}

export type Value = number | boolean | string | List;

export interface TensorInfo {
  name: string;
  /** With the outermost dimension first, which is the reverse of the file's order. */
  shape: number[];
  type: number;
  /** From the start of the file. */
  offset: number;
}

export interface Header {
  version: number;
  metadata: Map<string, Value>;
  tensors: TensorInfo[];
  /** The SHA-256 of its bytes. */
  hash: string;
}

/** A text from a file, made fit for a message. */
export const quoted = (text: string): string => JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}...` : text);

/** How much of a file to give to `parseHeader`, for one try after another. The last is always enough. */
export const headerLengths = (fileBytes: number): number[] => [
  ...new Set([MIB / 4, 4 * MIB, 16 * MIB, MAX_HEADER_BYTES].map((length) => Math.min(length, fileBytes))),
];

const NEEDS_MORE = Symbol();

class Cursor {
  at = 0;
  private readonly view: DataView;
  private readonly buffer: Buffer;

  constructor(
    bytes: Uint8Array,
    private readonly fileBytes: number,
    private readonly name: string,
  ) {
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  malformed(what: string): WasteError {
    return new WasteError("malformed", `${this.name} is damaged: ${what}`);
  }

  /** Throws unless the header can go on for this many bytes. */
  expect(count: number): void {
    if (this.at + count > this.fileBytes)
      throw new WasteError("malformed", `${this.name} is cut short or damaged: its header runs past the file's end`);
    if (this.at + count > MAX_HEADER_BYTES)
      throw this.malformed(`its header runs past the limit of ${formatBytes(MAX_HEADER_BYTES)}`);
  }

  /** Moves past some bytes, and gives the position of the first. */
  skip(count: number): number {
    this.expect(count);
    if (this.at + count > this.buffer.length) throw NEEDS_MORE;
    this.at += count;
    return this.at - count;
  }

  uint32(): number {
    return this.view.getUint32(this.skip(4), true);
  }

  uint64(): number {
    return this.uint32() + 2 ** 32 * this.uint32();
  }

  text(length: number = this.uint64()): string {
    return this.buffer.toString("utf8", this.skip(length), this.at);
  }

  value(key: string): Value {
    const type = this.uint32();
    if (type === STRING) return this.text();
    if (type === ARRAY) return this.list(key);
    const { read, bytes } = this.scalar(type, key);
    return read(this.view, this.skip(bytes));
  }

  private scalar(type: number, key: string): (typeof SCALARS)[number] {
    if (!SCALARS[type]) throw this.malformed(`the key ${quoted(key)} has a value of the unknown type ${type}`);
    return SCALARS[type];
  }

  private list(key: string): List {
    const [type, count, start] = [this.uint32(), this.uint64(), this.at];
    if (type === STRING) {
      this.expect(8 * count);
      for (let i = 0; i < count; i++) this.skip(this.uint64());
    } else this.skip(count * this.scalar(type, key).bytes);
    return { type, count, bytes: this.buffer.subarray(start, this.at) };
  }
}

function readVersion(cursor: Cursor, fileBytes: number, name: string): number {
  if (fileBytes < MAGIC.length || cursor.text(MAGIC.length) !== MAGIC)
    throw new WasteError("malformed", `${name} is not a GGUF file, since it does not start with "${MAGIC}"`);
  const version = cursor.uint32();
  if (version === 2 || version === 3) return version;
  const kind = version > 0xffff && version % 0x10000 === 0 ? "is big-endian" : `has the GGUF version ${version}`;
  throw new WasteError("unsupported", `${name} ${kind}, and waste reads versions 2 and 3 in little-endian order`);
}

function readTensorInfo(cursor: Cursor): TensorInfo {
  const [name, dimensions] = [cursor.text(), cursor.uint32()];
  if (dimensions > MAX_DIMENSIONS) throw cursor.malformed(`the tensor ${quoted(name)} has ${dimensions} dimensions`);
  const shape = Array.from({ length: dimensions }, () => cursor.uint64()).reverse();
  return { name, shape, type: cursor.uint32(), offset: cursor.uint64() };
}

/** `start` is the first bytes of a file of `fileBytes`. Undefined if the header goes on past them. */
export function parseHeader(start: Uint8Array, fileBytes: number, name: string): Header | undefined {
  const cursor = new Cursor(start, fileBytes, name);
  try {
    const version = readVersion(cursor, fileBytes, name);
    const [tensorCount, keyCount] = [cursor.uint64(), cursor.uint64()];
    if (Math.max(tensorCount, keyCount) > MAX_ENTRIES)
      throw cursor.malformed(`it claims ${tensorCount} tensors and ${keyCount} keys, of at most ${MAX_ENTRIES} each`);
    const metadata = new Map<string, Value>();
    for (let i = 0; i < keyCount; i++) {
      const key = cursor.text();
      if (metadata.has(key)) throw cursor.malformed(`it has the key ${quoted(key)} twice`);
      metadata.set(key, cursor.value(key));
    }
    const tensors = Array.from({ length: tensorCount }, () => readTensorInfo(cursor));
    const alignment = metadata.get("general.alignment") ?? DEFAULT_ALIGNMENT;
    if (typeof alignment !== "number" || alignment < 1 || !Number.isInteger(Math.log2(alignment)))
      throw cursor.malformed("general.alignment is not a power of two");
    for (const tensor of tensors) {
      if (tensor.offset % alignment !== 0) throw cursor.malformed(`the tensor ${quoted(tensor.name)} is not aligned`);
      tensor.offset += roundUp(cursor.at, alignment);
    }
    return { version, metadata, tensors, hash: Bun.SHA256.hash(start.subarray(0, cursor.at), "hex") };
  } catch (error) {
    if (error === NEEDS_MORE) return undefined;
    throw error;
  }
}
