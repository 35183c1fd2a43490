// Whatever callers do between and during passes with drafts, they get what plain decoding gives.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { ModelFiles, readImage } from "../../src/index.ts";
import { Random } from "../../src/util/random.ts";
import { KIMI, LLAMA } from "../support/checkpoints.ts";
import { eagerModel } from "../support/drafts.ts";
import { FAMILIES, familyCheckpoint } from "../support/families.ts";
import { converted, freshPath, LOSSLESS, randomContainer, randomTokens } from "../support/helpers.ts";
import { noisePng, visionContainer } from "../support/vision.ts";

const CONTEXT = 600;
const MAKERS = {
  Kimi: () =>
    randomContainer({
      ...KIMI,
      num_hidden_layers: 6,
      linear_attn_config: { ...KIMI.linear_attn_config, kda_layers: [1, 3, 4, 5, 6] },
    }),
  Llama: () => randomContainer(LLAMA),
  ...Object.fromEntries(
    ["Qwen3.5", "gpt-oss", "GLM-5.3", "DeepSeek-V4"].map((name) => [
      name,
      () => converted(familyCheckpoint(FAMILIES[name]), LOSSLESS),
    ]),
  ),
};
const WAYS = ["finish", "leave", "cancel", "cancel in mid-pass", "save", "keep", "insert", "replay", "rival"];

/** Cancels a few steps into the next pass that has drafts. */
function cancelInPass({ scheduler }, control, steps) {
  scheduler.step = () => {
    const hasWork = Object.getPrototypeOf(scheduler).step.call(scheduler);
    const [member] = scheduler.main.pass?.entries.values() ?? [];
    if (member?.block && steps-- === 0) control.abort();
    return hasWork;
  };
  return { [Symbol.dispose]: () => delete scheduler.step };
}

async function converse(model, plain, seed) {
  const random = new Random(seed);
  const below = (count) => Math.floor(random.next() * count);
  const [session, reference] = [model.session(), plain.session()];
  const read = async (session, prompt, options) =>
    (await Array.fromAsync(session.generate(prompt, options))).map(({ id, logprobs }) => ({ id, logprobs }));
  // After the longer prompt, the replies pass the length at which the caches grow.
  let text = [...randomTokens(seed % 2 ? 200 : 5, 200, seed), ...Array(9).fill(97)];
  for (const way of WAYS.map((way) => [random.next(), way])
    .sort()
    .map(([, way]) => way)) {
    const [at, control, tokens] = [2 + below(12), new AbortController(), []];
    const options = () => {
      let asked = 0;
      const steer = () => (way === "insert" && ++asked === at ? { insert: [97, 97, 98, 97] } : undefined);
      const replay = way === "replay" ? Array(at).fill(97) : undefined;
      const logitBias = { 97: 30, 98: 28.5 };
      return { maxTokens: 24, ignoreEnd: true, temperature: 1, seed: at, logprobs: 3, logitBias, steer, replay };
    };
    const expected = await read(reference, text, options());
    const [others, file] = [[], freshPath()];
    try {
      using _ = way === "cancel in mid-pass" ? cancelInPass(model.engine, control, below(4)) : undefined;
      for await (const { id, logprobs } of session.generate(text, { ...options(), signal: control.signal })) {
        if (tokens.push({ id, logprobs }) !== at) continue;
        if (way === "leave") break;
        if (way === "cancel") control.abort();
        if (way === "keep") await session.keep();
        if (way === "rival") others.push(read(model.session(), text, options()));
        if (way === "save") await session.save(file);
      }
    } catch (error) {
      if (!control.signal.aborted) throw error;
    }
    expect([way, tokens]).toEqual([way, way.match(/leave|cancel/) ? expected.slice(0, tokens.length) : expected]);
    for (const other of others) expect(await other).toEqual(expected);
    if (way === "save") {
      const saved = [...(await session.load(file)), 5];
      expect(await session.eval(saved)).toEqual(await reference.eval(saved));
    }
    text = [...text, ...tokens.map(({ id }) => id), ...Array(below(3)).fill(97)];
    if (below(2)) await session.keep();
    if (below(2)) expect([way, await session.eval(text)]).toEqual([way, await reference.eval(text)]);
    expect(model.engine.memory.room).toBeGreaterThanOrEqual(0);
  }
  await Promise.all([session.close(), reference.close()]);
}

describe.each(Object.keys(MAKERS))("%s", (name) => {
  let made = null;
  test.each(["snapshots", "floor", "minimum", "a batch of 2"])("%s", async (setting) => {
    made ??= MAKERS[name]();
    const [folder, usual] = [await made, { context: CONTEXT, exact: true, threads: 1 }];
    const { floor, minimum } = new ModelFiles(folder, usual).plan;
    const own = {
      snapshots: { snapshots: true },
      floor: { budget: floor, stateCache: { folder: freshPath() } },
      minimum: { budget: minimum },
      "a batch of 2": { batch: 2 },
    }[setting];
    await using model = await eagerModel(folder, { ...usual, ...own });
    await using plain = await eagerModel(folder, { ...usual, speculate: false, snapshots: true });
    await converse(model, plain, name.length + setting.length);
    const { drafted, accepted } = model.engine.statistics();
    expect(accepted).toBeWithin(1, drafted);
  });
});

test("a read that fails in a pass with drafts ends the reply, and the next call finishes that pass", async () => {
  const [folder, usual] = [await MAKERS.Kimi(), { context: CONTEXT, exact: true, threads: 1 }];
  const { plan, container } = new ModelFiles(folder, usual);
  await using model = await eagerModel(folder, { ...usual, budget: plan.floor });
  const [session, text] = [model.session(), [1, 2, ...Array(9).fill(97)]];
  const bank = path.join(folder, container.banks[1].file);
  const [whole, options] = [fs.readFileSync(bank), { maxTokens: 60, logitBias: { 97: 100 } }];
  const write = async (breaksAt) => {
    for await (const { id } of session.generate([...text], options))
      if (text.push(id) === breaksAt) fs.truncateSync(bank, 0);
  };
  await expect(write(14)).rejects.toThrow(container.banks[1].file);
  expect([...model.engine.scheduler.main.pass.entries.values()][0].block).toBeDefined();
  while (model.engine.weights.readers.queue.unfinished > 0) await Bun.sleep(1);
  fs.writeFileSync(bank, whole);
  await write();
  expect(model.engine.statistics().tokens).toBe(text.length - 1);
  expect(await session.eval(text)).toEqual(await model.session().eval(text));
});

test("a copy stops before an image, and a draft model reads past it", async () => {
  const { folder } = await visionContainer();
  await using model = await eagerModel(folder, { draft: await randomContainer(LLAMA) });
  const picture = await readImage(model.files, noisePng(60, 40, 1));
  const prompt = [1, 97, 97, 97, ...picture.keys, 2, 97];
  const read = async (speculate) => {
    const options = { images: [picture], maxTokens: 30, logitBias: { 97: 100 }, logprobs: 2, speculate };
    return (await Array.fromAsync(model.session().generate(prompt, options))).map(({ logprobs }) => logprobs);
  };
  expect(await read(true)).toEqual(await read(false));
  expect([model.engine.statistics().accepted > 0, model.notices]).toEqual([true, []]);
});
