// The embeddings of images, kept so that none is encoded twice. They are charged to the budget like a session's state.

import type { Picture } from "../../image/picture.ts";
import type { Compute } from "../../native/compute.ts";
import { Arena } from "../../native/memory.ts";
import { Tensor } from "../../native/tensor.ts";
import type { ModelOnDisk } from "../../tensors/stored-model.ts";
import type { ReadAt } from "../../tensors/tensor-reader.ts";
import { WasteError } from "../../util/errors.ts";
import { MIB, sum } from "../../util/units.ts";
import { readVision, type Vision } from "./vision.ts";

/** Embeddings that no sequence is waiting for are evicted above this size, which is 36 of K3's images at the usual size. */
const MAX_IDLE_BYTES = 256 * MIB;

interface Embedding {
  keys: number[];
  arena: Arena;
  bytes: number;
}

export class ImageEmbeddingCache {
  /** How many images have gone through the tower, and the time that they took. */
  encoded = 0;
  seconds = 0;
  /** The embeddings by their first key, oldest first. */
  private readonly embeddings = new Map<number, Embedding>();
  private readonly rows = new Map<number, Float32Array>();
  private vision: Vision | undefined;
  /** The memory of an encoding that is in progress. */
  private workingBytes = 0;

  constructor(private readonly parts: { cpu: Compute; stored: ModelOnDisk; hidden: number; readTrunk: ReadAt }) {}

  get bytes(): number {
    return this.workingBytes + sum([...this.embeddings.values()].map(({ bytes }) => bytes));
  }

  row(key: number): Float32Array {
    const row = this.rows.get(key);
    if (!row) throw new WasteError("argument", "the sequence has an image that was not given with it");
    return row;
  }

  /** The first image among these tokens that has yet to be encoded. */
  missing(tokens: readonly number[], images: readonly Picture[]): Picture | undefined {
    const key = images.length > 0 ? tokens.find((token) => token < 0 && !this.rows.has(token)) : undefined;
    return key === undefined ? undefined : images.find(({ keys }) => keys.includes(key));
  }

  /** Evicts the oldest embeddings that are not `needed`, until the rest are under the limit and `hasRoom` is true. */
  trim(needed: readonly Picture[], hasRoom: () => boolean): boolean {
    const spared = new Set(needed.map(({ keys }) => keys[0]));
    for (const [first, { keys, arena }] of this.embeddings) {
      if (spared.has(first) || (this.bytes <= MAX_IDLE_BYTES && hasRoom())) continue;
      for (const key of keys) this.rows.delete(key);
      this.embeddings.delete(first);
      arena.release();
    }
    return hasRoom();
  }

  /** What encoding an image takes from the budget. */
  bytesFor({ keys }: Picture): number {
    return 4 * keys.length * this.parts.hidden + this.tower().workBytes(keys.length);
  }

  /** The caller must have reserved `bytesFor(picture)`. It yields the share of the work that is done. */
  *encode(picture: Picture): Generator<number, void, void> {
    const { cpu, hidden, readTrunk } = this.parts;
    const { keys } = picture;
    const bytes = 4 * keys.length * hidden;
    const arena = new Arena(bytes);
    const out = Tensor.allocate(arena, keys.length, hidden);
    const started = performance.now();
    this.workingBytes = this.bytesFor(picture);
    try {
      yield* this.tower().encode(cpu, out, picture, readTrunk);
      for (const [row, key] of keys.entries()) this.rows.set(key, out.row(row));
      this.embeddings.set(keys[0], { keys, arena, bytes });
      this.encoded++;
    } finally {
      this.seconds += (performance.now() - started) / 1000;
      this.workingBytes = 0;
      if (!this.embeddings.has(keys[0])) arena.release();
    }
  }

  private tower(): Vision {
    const { stored, hidden } = this.parts;
    this.vision ??= readVision(stored, hidden);
    if (!this.vision) throw new WasteError("unsupported", `${stored.path} has no image tower`);
    return this.vision;
  }
}
