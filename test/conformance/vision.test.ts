// Moonshot's own preprocessing, tower and logits on the tiny K3.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { readVision } from "../../src/engine/weights/vision.ts";
import { fillPatch } from "../../src/image/prepare.ts";
import { ModelFiles, placeImages, readImage } from "../../src/index.ts";
import {
  computeTo,
  converted,
  flat,
  LOSSLESS,
  largestDifference,
  SHARED,
  TIERS,
  withEngine,
} from "../support/helpers.ts";
import { readJson } from "../support/plain-formats.ts";

describe.skipIf(!SHARED).each(["container", "checkpoint"])("%s", (form) => {
  const at = (...parts) => path.join(SHARED, "fixtures", "kimi-k3-tiny", ...parts);
  const stored = ({ file }) => new Float32Array(new Uint8Array(fs.readFileSync(at(file))).buffer);

  test.each(TIERS)("$tier gives the stored pixels, embeddings and logits", async (kernels) => {
    const folder = form === "container" ? at(form) : await converted(at(form), LOSSLESS);
    const expected = readJson(at(form === "container" ? "container-expected.json" : "expected.json"));
    const files = new ModelFiles(folder);
    const { config } = readVision(files.stored, files.info.hidden);
    await withEngine(folder, { kernels }, async (engine) => {
      for (const [name, { grid_thw, pixels, embeddings }] of Object.entries(expected.images)) {
        const image = await readImage(files, at(name));
        const patches = new Float32Array(grid_thw[1] * grid_thw[2] * 588);
        for (let i = 0; i < patches.length / 588; i++)
          fillPatch(patches.subarray(588 * i), image, i % grid_thw[2], Math.floor(i / grid_thw[2]), config);
        computeTo(engine, engine.newSequence(), image.keys, { images: [image] });
        const errors = [
          largestDifference(patches, stored(pixels)),
          largestDifference(flat(image.keys.map((key) => engine.imageCache.row(key))), stored(embeddings)),
        ];
        console.log(
          `${form} ${name} on ${kernels.tier}: pixels and embeddings differ by ${errors.map((error) => error.toExponential(1))}`,
        );
        expect(errors[0]).toBeLessThan(1e-6);
        expect(errors[1]).toBeLessThan(2e-4);
      }
      const { ids, image, logits } = expected.prompts.image;
      const images = [await readImage(files, at(image))];
      const last = computeTo(engine, engine.newSequence(), placeImages(files, ids, images), { images });
      const error = largestDifference(last, stored(logits).slice(-last.length));
      console.log(`${form} image prompt on ${kernels.tier}: logits differ by ${error.toExponential(1)}`);
      expect(error).toBeLessThan(2e-4);
    });
  });
});
