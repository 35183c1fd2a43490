// Screening the output head changes how fast a reply comes, and nothing else.

import { beforeAll, expect, spyOn, test } from "bun:test";
import { Model } from "../../src/index.ts";
import { loadKernels } from "../../src/native/kernels.ts";
import { WIDE_KIMI } from "../support/checkpoints.ts";
import { eagerModel } from "../support/drafts.ts";
import { freshPath, randomContainer, randomTokens, relativeError } from "../support/helpers.ts";

const PROMPT = [...randomTokens(9, 256), ...Array(20).fill(97)];
// A few favoured tokens make random weights repeat themselves, with departures, so that there are drafts.
const LOOPING = { maxTokens: 40, ignoreEnd: true, logitBias: { 97: 8, 98: 6 }, seed: 3 };
const read = async (session, options, prompt = PROMPT) =>
  (await Array.fromAsync(session.generate(prompt, { ...LOOPING, ...options }))).map(({ id }) => id);
const screening = test.skipIf(loadKernels().lanes === 1);

let folder = "";
beforeAll(async () => {
  folder = await randomContainer({ ...WIDE_KIMI, tie_word_embeddings: true });
});

screening("a tied head that is split still embeds, and gives the logits of --exact within rounding", async () => {
  await using model = await eagerModel(folder, { exact: false });
  await using exact = await Model.open(folder, { exact: true, threads: 1 });
  expect(model.engine.weights.splitHead).toBeDefined();
  expect(relativeError(await model.session().eval([5]), await exact.session().eval([5]))).toBeLessThan(0.05);
});

screening("replies are those of the full product, with drafts or without", async () => {
  await using model = await eagerModel(folder, { exact: false });
  const refinements = spyOn(model.engine.weights.splitHead, "multiplyRows");
  for (const options of [{}, { temperature: 3 }, { temperature: 4, topK: 20, topP: 0.9, frequencyPenalty: 0.2 }]) {
    refinements.mockClear();
    const expected = await read(model.session(), { ...options, logprobs: 0, speculate: false });
    expect(refinements).not.toHaveBeenCalled();
    for (const speculate of [false, true])
      expect(await read(model.session(), { ...options, speculate })).toEqual(expected);
    expect(refinements).toHaveBeenCalled();
  }
  expect(model.engine.speculation.accepted).toBeGreaterThan(0);
});

screening("screening stops while it seldom decides a token", async () => {
  await using model = await eagerModel(folder, { exact: false, speculate: false });
  const products = spyOn(model.engine.weights.splitHead, "multiply");
  await read(model.session(), { temperature: 1000, topK: 2, maxTokens: 60 });
  expect(products.mock.calls.filter(([, , screens]) => screens).length).toBeWithin(1, 15);
});

screening.each(["eval", "logprobs", "saved file", "snapshot"])(
  "what a screened reply leaves gives full logits: %s",
  async (way) => {
    const after = async (options) => {
      await using model = await eagerModel(folder, { exact: false, stateCache: { folder: freshPath() } });
      let session = model.session();
      const held = [...PROMPT, ...(await read(session, { maxTokens: 8, ...options })).slice(0, -1)];
      const computed = model.engine.statistics().tokens;
      const file = freshPath();
      if (way === "saved file") await session.save(file);
      if (way === "snapshot") await session.keep();
      if (way === "saved file" || way === "snapshot") session = model.session();
      if (way === "saved file") await session.load(file);
      const result = await (way === "logprobs"
        ? Array.fromAsync(session.generate(held, { maxTokens: 1, logprobs: 20 }), ({ logprobs }) => logprobs)
        : session.eval(held));
      expect(model.engine.statistics().tokens).toBe(computed);
      return result;
    };
    expect(await after({})).toEqual(await after({ logprobs: 0, speculate: false }));
  },
);
