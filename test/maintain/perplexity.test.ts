import { expect, test } from "bun:test";
import fs from "node:fs";
import { perplexity } from "../../src/index.ts";
import { KIMI, LLAMA, writeCheckpoint } from "../support/checkpoints.ts";
import {
  allLogits,
  argmax,
  converted,
  freshPath,
  klDivergence,
  LOSSLESS,
  randomContainer,
  randomTokens,
  waste,
  withEngine,
} from "../support/helpers.ts";

const checkpoint = writeCheckpoint(freshPath(), KIMI);
const [source, small] = [await converted(checkpoint, LOSSLESS), await converted(checkpoint, { experts: "vq2" })];
const tokens = randomTokens(46, 512);
const options = { exact: true, context: 20 };
const mean = (values) => values.reduce((a, b) => a + b) / values.length;

test("its figures are those of the logits, window by window", async () => {
  const logitsOf = (folder) =>
    withEngine(folder, {}, (engine) =>
      [0, 20, 40].flatMap((at) => allLogits(engine, tokens.slice(at, Math.min(at + 20, 45)))),
    );
  const [p, q] = [await logitsOf(source), await logitsOf(small)];
  const surprise = (row, i) => Math.log(row.reduce((sum, logit) => sum + Math.exp(logit), 0)) - row[tokens[i + 1]];
  const result = await perplexity(small, tokens, { ...options, against: source });
  expect(result.tokens).toBe(45);
  expect(result.perplexity).toBeCloseTo(Math.exp(mean(q.map(surprise))), 6);
  expect(result.against.perplexity).toBeCloseTo(Math.exp(mean(p.map(surprise))), 6);
  expect(result.against.klDivergence).toBeCloseTo(mean(p.map((row, i) => klDivergence(row, q[i]))), 9);
  expect(result.against.top1Agreement).toBe(mean(p.map((row, i) => Number(argmax(row) === argmax(q[i])))));
  expect(result.against.klDivergence).toBeGreaterThan(1e-3);
});

test("saved logits stand in for their model, for the same text alone", async () => {
  const save = freshPath("logits");
  await perplexity(source, tokens, { ...options, save });
  expect(await perplexity(small, tokens, { exact: true, against: save })).toEqual(
    await perplexity(small, tokens, { ...options, against: source }),
  );
  await expect(perplexity(small, tokens.toReversed(), { against: save })).rejects.toThrow("another text");
  await expect(perplexity(small, tokens, { context: 30, against: save })).rejects.toThrow("--ctx 20");
  const bytes = fs.readFileSync(save);
  fs.writeFileSync(save, bytes.fill(0, 9000, 9010));
  await expect(perplexity(small, tokens, { against: save })).rejects.toThrow("is damaged");
  fs.writeFileSync(save, bytes.subarray(0, -1));
  await expect(perplexity(small, tokens, { against: save })).rejects.toThrow("cut short");
});

test("the command reads a file, overwrites nothing, and refuses another vocabulary", async () => {
  const file = freshPath("text");
  fs.writeFileSync(file, "\ufeffsome text\r\nto predict");
  const run = (...flags) => waste(["perplexity", source, "--file", file, ...flags]);
  expect((await run("--against", source, "--json")).json).toMatchObject({
    tokens: 19,
    kl_divergence: 0,
    top1_agreement: 1,
  });
  expect((await run("--save", file)).err).toContain("does not hold saved logits");
  expect((await run("--against", await randomContainer(LLAMA))).err).toContain("different vocabularies");
});

test.skipIf(process.platform === "win32")("saved logits do not replace a pipe", async () => {
  const save = freshPath("pipe");
  Bun.spawnSync(["mkfifo", save]);
  await expect(perplexity(source, tokens, { ...options, save })).rejects.toThrow("not a file");
  expect(fs.statSync(save).isFIFO()).toBe(true);
});
