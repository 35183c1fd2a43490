// The engine computes a token's pass while its caller reads that token, and goes no further.

import { beforeAll, expect, spyOn, test } from "bun:test";
import fs from "node:fs";
import { chat, Model, ModelFiles } from "../../src/index.ts";
import { KIMI } from "../support/checkpoints.ts";
import { eagerModel } from "../support/drafts.ts";
import { computeTo, freshPath, randomContainer, randomTokens, withEngine } from "../support/helpers.ts";

const PROMPT = [1, 2, 3];
const ENDLESS = { ignoreEnd: true };
let folder = "";
beforeAll(async () => {
  folder = await randomContainer(KIMI);
});

test("a pass runs while the caller's thread is blocked, and a reader who leaves loses no state", async () => {
  const trace = freshPath();
  await using model = await Model.open(folder, { exact: true, snapshots: false, trace });
  const [session, ids] = [model.session(), []];
  const computed = () => fs.readFileSync(trace, "utf8").split("\n").length - 1;
  for await (const { id } of session.generate(PROMPT, ENDLESS)) {
    ids.push(id);
    for (let waits = 0; computed() < PROMPT.length + ids.length && waits < 10_000; waits++) Bun.sleepSync(1);
    expect(computed()).toBe(PROMPT.length + ids.length);
    if (ids.length === 4) break;
  }
  const logits = await session.eval([...PROMPT, ...ids, 9]);
  expect((await model.statistics()).tokens).toBe(PROMPT.length + 5);
  expect(logits).toEqual(await model.session().eval([...PROMPT, ...ids, 9]));
});

test("the engine decodes a whole reply in one call, unless a grammar puts it in lock-step", async () => {
  await using model = await eagerModel(folder, { speculate: false });
  using resume = spyOn(model.service, "resume");
  const idsOf = async (options) =>
    (await Array.fromAsync(model.session().generate(PROMPT, { ...ENDLESS, maxTokens: 9, ...options }))).map(
      ({ id }) => id,
    );
  const pushed = await idsOf({});
  expect([pushed.length, resume.mock.calls.length]).toEqual([9, 0]);
  expect([await idsOf({ steer: () => undefined }), resume.mock.calls.length]).toEqual([pushed, 8]);
});

test("two replies that one loop reads in turn both finish, with memory for only one", async () => {
  const options = { context: 256, exact: true, snapshots: false };
  await using model = await Model.open(folder, { ...options, budget: new ModelFiles(folder, options).plan.floor });
  const start = () => model.session().generate(PROMPT, { ...ENDLESS, maxTokens: 2 });
  const [first, second] = [start(), start()];
  const ids = [];
  for (const reply of [first, second, first, second]) ids.push((await reply.next()).value.id);
  const [one, two] = (await Array.fromAsync(start())).map(({ id }) => id);
  expect(ids).toEqual([one, one, two, two]);
  // The second reply preempted the first, whose prompt was computed again.
  expect((await model.statistics()).tokens).toBeGreaterThan(3 * (PROMPT.length + 1));
});

test.each([
  ["its limit", { maxTokens: 2 }, 1],
  ["an end token", { logitBias: { [KIMI.eos_token_id]: 100 } }, 0],
  ["a stop token", { logitBias: { 7: 100 }, stopTokens: [7] }, 0],
  ["the context", ENDLESS, 4],
])("no pass follows the token at which %s ends a reply", async (_, options, passes) => {
  await using model = await Model.open(folder, { context: 8 });
  const session = model.session();
  await Array.fromAsync(session.generate(PROMPT, options));
  await session.keep();
  expect((await model.statistics()).tokens).toBe(PROMPT.length + passes);
});

test("tokens that are put in after a sampled one give the reply that a prompt with them would", async () => {
  await using model = await Model.open(folder, { exact: true });
  const idsOf = async (prompt, options) =>
    (await Array.fromAsync(model.session().generate(prompt, { ...ENDLESS, ...options }))).map(({ id }) => id);
  let asked = 0;
  const steered = await idsOf(PROMPT, {
    maxTokens: 8,
    steer: () => (++asked === 3 ? { insert: [40, 41] } : undefined),
  });
  expect(steered.slice(2, 4)).toEqual([40, 41]);
  expect(steered.slice(4)).toEqual(await idsOf([...PROMPT, ...steered.slice(0, 4)], { maxTokens: 4 }));
});

test.each(["a text", "a chat"])("in %s, the token that is a stop string stays out of the state", async (kind) => {
  await using model = await Model.open(folder, { snapshots: false });
  const session = model.session();
  // The penalty makes the reply "abc".
  const options = { logitBias: { 97: 300, 98: 250, 99: 200 }, presencePenalty: 100, frequencyPenalty: 100, stop: "c" };
  const reply = chat(session, [{ role: "user", content: "x" }], options);
  const { ids } = reply.prompt;
  await (kind === "a chat" ? reply.whole() : Array.fromAsync(session.generate(ids, options)));
  const [first] = await Array.fromAsync(session.generate([...ids, 97, 98, 5], { maxTokens: 1 }));
  expect(first.reused).toBe(ids.length + 2);
});

test("a model that is closed in mid-reply keeps the reply's state on disk", async () => {
  const [stateCache, ids] = [{ folder: freshPath() }, [...PROMPT]];
  const options = { stateCache, kernels: "portable", batch: 200 };
  const model = await Model.open(folder, options);
  let other = null;
  for await (const { id } of model.session().generate(PROMPT, ENDLESS)) {
    // Another session's prompt makes the later passes long ones.
    other ??= model
      .session()
      .eval(Array(2000).fill(4))
      .then(
        () => "done",
        (error) => error.code,
      );
    if (ids.push(id) === 6) break;
  }
  await model.close();
  expect(await other).toBe("cancelled");
  await using again = await Model.open(folder, options);
  expect((await Array.fromAsync(again.session().generate([...ids, 5], { maxTokens: 1 })))[0].reused).toBe(6);
});

test("a call that goes on with an unfinished pass may want far more than that pass had room for", () =>
  withEngine(folder, {}, (engine) => {
    const [sequence, tokens] = [engine.newSequence(), randomTokens(900, 256)];
    computeTo(engine, sequence, tokens.slice(0, 100), { steps: 3 });
    const logits = computeTo(engine, sequence, tokens);
    expect([engine.scheduler.tokens, logits]).toEqual([900, computeTo(engine, engine.newSequence(), tokens)]);
  }));

test("sessions that come from snapshots and evict each other all get their logits", async () => {
  const options = { context: 256, exact: true, stateCache: { folder: freshPath() } };
  await using model = await Model.open(folder, { ...options, budget: new ModelFiles(folder, options).plan.floor });
  const all = () => Promise.all([0, 1, 2, 3, 4, 5].map((start) => model.session().eval([start, ...PROMPT])));
  const computed = await all();
  expect(await all()).toEqual(computed);
  expect((await model.statistics()).tokens).toBe(6 * 4);
});
