// Images as callers give them: from a file to a picture, and from a picture to its place among tokens.

import fs from "node:fs";
import { readVision } from "../engine/weights/vision.ts";
import { BYTES_PER_PIXEL, imageSize } from "../image/decode.ts";
import type { ImageApi } from "../image/image-worker.ts";
import { MAX_IMAGE_TOKENS, type Picture } from "../image/picture.ts";
import { targetSize } from "../image/settings.ts";
import type { VisionConfig } from "../models/vision/config.ts";
import { checkInteger } from "../util/checks.ts";
import { Reservation, Semaphore } from "../util/concurrency/semaphore.ts";
import { attempt, WasteError } from "../util/errors.ts";
import { formatBytes, KIB, MIB, sum } from "../util/units.ts";
import { Thread } from "../util/workers.ts";
import { Model, type ModelFiles } from "./model.ts";

export interface ImageOptions {
  /** The image is scaled down until it takes no more positions than this. The default is 256. */
  maxTokens?: number;
  /** For errors, when the image is given as bytes. */
  name?: string;
  signal?: AbortSignal;
  /** The input memory that the caller already holds, if it holds any. */
  reservation?: Reservation;
}

const MAX_FILE = 128 * MIB;
const THREAD_BYTES = 16 * MIB;
/** The runtime's fixed overhead covers a cache of 32 pictures at the default size. */
const CACHE_BYTES = 26 * MIB;

/** Throws if the model takes no images. */
export function imageSettings({ stored, info }: ModelFiles): VisionConfig {
  const vision = readVision(stored, info.hidden);
  if (!vision)
    throw new WasteError("unsupported", `${stored.path} (${info.arch}) has no image tower, so it cannot take images`);
  return vision.config;
}

function asArgument<T>(path: string, read: () => T): T {
  try {
    return attempt(`read ${path}`, read);
  } catch (error) {
    throw new WasteError("argument", (error as Error).message, { isTransient: true });
  }
}

function fileSize(path: string): number {
  return asArgument(path, () => {
    const stats = fs.statSync(path);
    if (!stats.isFile() || stats.size > MAX_FILE)
      throw new Error(`it is not a file of at most ${formatBytes(MAX_FILE)}`);
    return stats.size;
  });
}

/** The pictures that were last decoded for a model. A chat sends its images again with every turn. */
class PictureCache {
  /** The least recently used first. */
  private readonly pictures = new Map<string, Picture>();

  find(key: string): Picture | undefined {
    const picture = this.pictures.get(key);
    return picture && this.keep(key, picture);
  }

  keep(key: string, picture: Picture): Picture {
    const { pictures } = this;
    pictures.delete(key);
    pictures.set(key, picture);
    let bytes = sum([...pictures.values()].map(({ pixels }) => pixels.length + KIB));
    for (const [old, { pixels }] of pictures) {
      if (bytes <= CACHE_BYTES) break;
      bytes -= pixels.length + KIB;
      pictures.delete(old);
    }
    return picture;
  }
}

const caches = new WeakMap<ModelFiles, PictureCache>();
const semaphores = new WeakMap<ModelFiles, Semaphore>();

/** Until a model is loaded, its images may also use the memory that is planned for the trunk and the expert cache. */
function inputMemoryOf(model: Model | ModelFiles): Semaphore {
  if (model instanceof Model) return model.inputMemory;
  const { inputs, pool, minimumCache, trunk, streaming } = model.plan;
  const unused = Math.max(0, pool - minimumCache + trunk - streaming.saving);
  return semaphores.getOrInsertComputed(model, () => new Semaphore(inputs + unused));
}

/**
 * `source` is a path or a file's bytes. Decoding waits for room in the model's input reserve. The last few pictures are
 * cached, so do not change one.
 */
export async function readImage(
  model: Model | ModelFiles,
  source: string | Uint8Array,
  options: ImageOptions = {},
): Promise<Picture> {
  const files = model instanceof Model ? model.files : model;
  const settings = imageSettings(files);
  const maxTokens = checkInteger("the limit on an image's tokens", options.maxTokens ?? 256, 1, MAX_IMAGE_TOKENS);
  const { signal } = options;
  const name = typeof source === "string" ? source : (options.name ?? "the image");
  using own = new Reservation(inputMemoryOf(model));
  const reservation = options.reservation ?? own;
  const fileBytes = typeof source === "string" ? fileSize(source) : 0;
  using _file = await reservation.acquire(fileBytes, `reading ${name}`, signal);
  const bytes = typeof source === "string" ? asArgument(source, () => fs.readFileSync(source)) : source;
  const cache = caches.getOrInsertComputed(files, () => new PictureCache());
  const key = `${maxTokens} ${Bun.SHA256.hash(bytes, "hex")}`;
  const cached = cache.find(key);
  if (cached) return cached;

  const size = await imageSize(bytes, name);
  const needed = THREAD_BYTES + 2 * bytes.length - fileBytes + BYTES_PER_PIXEL * size.width * size.height;
  const purpose = `${name} has ${size.width}x${size.height} pixels, and decoding them`;
  using _decoding = await reservation.acquire(needed, purpose, signal);
  // Another request may have decoded the same image while this one waited.
  const decoded = cache.find(key);
  if (decoded) return decoded;
  using thread = new Thread<ImageApi>("image");
  const preparation = { bytes, name, settings, source: size, target: targetSize(size, settings, maxTokens) };
  return cache.keep(key, await thread.call("prepare", [preparation]));
}

/** Puts each image's keys in the place of the next <|media_pad|>. */
export function placeImages(files: ModelFiles, tokens: readonly number[], images: readonly Picture[]): number[] {
  if (images.length === 0) return [...tokens];
  const place = imageSettings(files).media_placeholder_token_id;
  const places = tokens.filter((token) => token === place).length;
  if (places !== images.length)
    throw new WasteError(
      "argument",
      `the prompt has ${places} <|media_pad|> for ${images.length} images, and each needs one`,
    );
  let next = 0;
  return tokens.flatMap((token) => (token === place ? images[next++].keys : token));
}
