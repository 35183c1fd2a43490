// Image files against what Pillow makes of them. test/crosscheck/image_samples.py wrote the samples.

import { beforeAll, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { decode, encode } from "fast-png";
import { preparePicture } from "../../src/image/prepare.ts";
import { imageSettings, targetSize, tokensFor } from "../../src/image/settings.ts";
import { imageSize, Model, ModelFiles, readImage } from "../../src/index.ts";
import { KIMI } from "../support/checkpoints.ts";
import { largestDifference, randomContainer } from "../support/helpers.ts";
import { visionContainer } from "../support/vision.ts";

const SAMPLES = path.join(import.meta.dir, "samples");
const sample = (name) => fs.readFileSync(path.join(SAMPLES, name));
const settings = imageSettings.parse({ media_placeholder_token_id: 0 });
const grey = (width, height) => encode({ width, height, channels: 1, data: new Uint8Array(width * height).fill(9) });

let folder = "";
beforeAll(async () => {
  folder = (await visionContainer()).folder;
});

test.each(fs.readdirSync(SAMPLES).filter((name) => !name.includes("expected")))("%s", async (name) => {
  const [bytes, { width, height, data }] = [sample(name), decode(sample(`${name}.expected.png`))];
  const source = await imageSize(bytes);
  if (!name.startsWith("large")) expect(source).toEqual({ width, height });
  const { pixels, columns } = await preparePicture({ bytes, name, source, target: { width, height }, settings });
  const padded = new Uint8Array(pixels.length);
  for (let y = 0; y < height; y++) padded.set(data.subarray(3 * y * width, 3 * (y + 1) * width), 3 * y * columns);
  expect(largestDifference(pixels, padded)).toBeLessThanOrEqual(name.endsWith("jpg") ? 1 : 0);
});

test.each([
  [1, 1, 65536, [1, 1, 1]],
  [611, 437, 65536, [611, 437, 352]],
  [4032, 3024, 65536, [4032, 3024, 15552]],
  [10000, 100, 65536, [7168, 71, 768]],
  [896, 896, 256, [448, 448, 256]],
  [20000, 1, 256, [7168, 1, 256]],
])("%ix%i within %i tokens", (width, height, most, expected) => {
  const size = targetSize({ width, height }, settings, most);
  expect([size.width, size.height, tokensFor(size, 14)]).toEqual(expected);
});

test("any shape fits any cap", async () => {
  const files = new ModelFiles(folder);
  expect((await readImage(files, grey(1, 1))).keys).toHaveLength(1);
  expect((await readImage(files, grey(20000, 1), { maxTokens: 3 })).keys).toHaveLength(3);
  expect((await readImage(files, grey(1920, 1080))).keys.length).toBeWithin(220, 257);
});

test.each(["large.png", "progressive.jpg", "frames.gif", "lossy-alpha.webp"])(
  "%s is refused when cut short",
  async (name) => {
    const bytes = sample(name);
    await expect(
      readImage(new ModelFiles(folder), bytes.subarray(0, bytes.length * (name.endsWith("gif") ? 0.15 : 0.9))),
    ).rejects.toThrow(/cut short/);
  },
);

test("what cannot be read is refused by name", async () => {
  const files = new ModelFiles(folder);
  const huge = Buffer.from(grey(1, 1));
  huge.writeUInt32BE(40000, 16);
  huge.writeUInt32BE(25000, 20);
  huge.writeUInt32BE(Bun.hash.crc32(huge.subarray(12, 29)), 29);
  await expect(readImage(files, huge)).rejects.toThrow(/over \d+ pixels/);
  await expect(readImage(files, Buffer.from("plain text"))).rejects.toThrow("is not an image");
  await expect(readImage(files, Buffer.from("\0\0\0\x18ftypheic\0\0\0\0mif1heic"))).rejects.toThrow("HEIC");
  await expect(readImage(new ModelFiles(await randomContainer(KIMI)), grey(1, 1))).rejects.toThrow(
    /\(kimi-linear\) has no image tower/,
  );
  await using model = await Model.open(folder, { budget: files.plan.floor });
  await expect(readImage(model, grey(3000, 3000))).rejects.toMatchObject({ code: "budget" });
});

test.each(["lossy-alpha.webp", "turned-2.webp"])("an animation of %s gives its first frame", async (name) => {
  const chunk = (kind, ...parts) => {
    const body = Buffer.concat(parts);
    return Buffer.concat([Buffer.from(kind), Buffer.from(Uint32Array.of(body.length).buffer), body]);
  };
  // Both have a VP8X chunk, which ends with the size.
  const still = sample(name);
  const [size, exifAt] = [still.subarray(24, 30), still.includes("EXIF") ? still.indexOf("EXIF") : still.length];
  const frame = chunk("ANMF", Buffer.alloc(6), size, Buffer.alloc(4), still.subarray(30, exifAt));
  const head = [Buffer.from("WEBP"), chunk("VP8X", Buffer.of(0x1a, 0, 0, 0), size), chunk("ANIM", Buffer.alloc(6))];
  const animation = chunk("RIFF", ...head, frame, frame, still.subarray(exifAt));
  const files = new ModelFiles(folder);
  expect(await readImage(files, animation)).toEqual(await readImage(files, still));
});
