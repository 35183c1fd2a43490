// Compares a model's logits with the float64 reference, on every tier.

import { expect } from "bun:test";
import * as fc from "fast-check";
import { writeCheckpoint } from "./checkpoints.ts";
import {
  allLogits,
  converted,
  flat,
  freshPath,
  LOSSLESS,
  largestDifference,
  randomTokens,
  TIERS,
  withEngine,
} from "./helpers.ts";
import { readCheckpoint } from "./plain-formats.ts";
import { Reference } from "./reference.ts";

export async function expectAgreement(folder, { config, weights }, count, batch) {
  const tokens = randomTokens(count, config.vocab_size);
  const reference = new Reference(config, weights);
  const expected = flat(tokens.map((token) => reference.step(token)));
  fc.pre(reference.margin > 2e-5); // a closer choice of expert may go either way in f32
  for (const kernels of TIERS) {
    const logits = await withEngine(folder, { kernels, batch }, (engine) => allLogits(engine, tokens));
    expect(largestDifference(flat(logits), expected)).toBeLessThan(2e-4);
  }
}

export async function expectLosslessAgreement(config, options, count, batch) {
  const checkpoint = writeCheckpoint(freshPath("checkpoint"), config, options);
  await expectAgreement(await converted(checkpoint, LOSSLESS), readCheckpoint(checkpoint), count, batch);
}
