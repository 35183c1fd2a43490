// Outputs of Moonshot's own code on two tiny models.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import * as fc from "fast-check";
import { ModelFiles } from "../../src/index.ts";
import { everyMiss, expectPlainState } from "../support/drafts.ts";
import {
  allLogits,
  argmax,
  computeTo,
  converted,
  copyOf,
  flat,
  LOSSLESS,
  largestDifference,
  precisionCost,
  randomTokens,
  relativeError,
  SHARED,
  TIERS,
  withEngine,
} from "../support/helpers.ts";
import { readCheckpoint, readContainer, readJson } from "../support/plain-formats.ts";
import { Reference } from "../support/reference.ts";

const CASES = [
  ["kimi-linear-tiny", "container"],
  ["kimi-linear-tiny", "container-vq4p"],
  ["kimi-linear-tiny", "checkpoint"],
  ["kimi-k3-tiny", "container"],
  ["kimi-k3-tiny", "checkpoint"],
];

describe.skipIf(!SHARED).each(CASES)("%s/%s", (model, form) => {
  const at = (...parts) => path.join(SHARED, "fixtures", model, ...parts);
  const prompts = () => readJson(at(form === "checkpoint" ? "expected.json" : `${form}-expected.json`)).prompts;
  const stored = ({ file }) => new Float32Array(new Uint8Array(fs.readFileSync(at(file))).buffer);
  const container = async () => {
    if (form === "checkpoint") return converted(at(form), LOSSLESS);
    const folder = copyOf(at(form));
    fs.copyFileSync(at("container", "trunk.bin"), path.join(folder, "trunk.bin"));
    return folder;
  };

  test("drafts that go wrong at every position give the state and logits of plain decoding", async () => {
    const blocks = fc.array(fc.tuple(fc.integer({ min: 1, max: 12 }), fc.nat(12)), { minLength: 1, maxLength: 3 });
    await withEngine(await container(), {}, (engine) => {
      const textOf = (seed) => randomTokens(100, engine.network.vocab, seed);
      expectPlainState(engine, textOf(1), 1, everyMiss(6));
      const property = fc.property(fc.nat(), fc.integer({ min: 1, max: 20 }), blocks, (seed, start, blocks) =>
        expectPlainState(engine, textOf(seed), start, blocks),
      );
      fc.assert(property, { seed: 1, numRuns: 5 });
    });
  });

  test("the float64 reference gives the stored logits and routes", async () => {
    const { config, weights } = form === "checkpoint" ? readCheckpoint(at(form)) : readContainer(await container());
    const { ids, logits, routed_experts } = prompts().short;
    const reference = new Reference(config, weights);
    expect(largestDifference(flat(ids.map((id) => reference.step(id))), stored(logits))).toBeLessThan(5e-5);
    expect(reference.routes).toEqual(routed_experts);
  });

  for (const kernels of TIERS) {
    test(`${kernels.tier} gives the stored logits and greedy ids`, async () => {
      await withEngine(await container(), { kernels }, (engine) => {
        for (const name of ["short", "long"]) {
          const { ids, logits, argmax: best, greedy_ids } = prompts()[name];
          const rows = allLogits(engine, ids);
          const chosen = flat(logits.positions.map((position) => rows[position]));
          const [difference, error] = [
            largestDifference(chosen, stored(logits)),
            relativeError(chosen, stored(logits)),
          ];
          console.log(
            `${model}/${form} ${name} on ${kernels.tier}: largest difference ${difference.toExponential(1)}, relative L2 ${error.toExponential(1)}`,
          );
          expect(difference).toBeLessThan(2e-4);
          expect(rows.map(argmax)).toEqual(best);

          const sequence = engine.newSequence();
          const tokens = [...ids];
          for (const _ of greedy_ids) tokens.push(argmax(computeTo(engine, sequence, [...tokens])));
          expect(tokens.slice(ids.length)).toEqual(greedy_ids);
        }
      });
    });

    test.if(form !== "checkpoint")(`${kernels.tier} stays close to exact in the default precision`, async () => {
      const { ids } = prompts().long;
      const costs = await precisionCost(await container(), kernels, ids, [1, ids.length]);
      console.log(
        `${model}/${form} on ${kernels.tier}: KL ${costs.map((cost) => cost.toExponential(1)).join(" by token, ")} batched`,
      );
      expect(Math.max(...costs)).toBeLessThan(0.005);
    });
  }

  test.skipIf(form !== "checkpoint")("converts by default to the layout of the C engine's converter", async () => {
    const folder = await converted(at(form));
    const [ours, theirs] = [readJson(folder, "manifest.json"), readJson(at("container", "manifest.json"))];
    const shapes = ({ trunk }) => Object.fromEntries(trunk.map(({ name, shape }) => [name, shape]));
    for (const key of ["format_version", "arch", "tensor_prefix", "expert_quant", "layers"])
      expect(ours[key]).toEqual(theirs[key]);
    expect(shapes(ours)).toEqual(shapes(theirs));
    for (const name of ["specials.json", "chat.json", "vision.json"].filter((name) =>
      fs.existsSync(at("container", name)),
    )) {
      expect(readJson(folder, name)).toMatchObject(readJson(at("container", name)));
    }
    expect(new ModelFiles(folder).tokenizer.encodeMarkup(prompts().long.text)).toEqual(prompts().long.ids);
  });
});
