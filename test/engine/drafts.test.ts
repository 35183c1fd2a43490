// Drafts change how fast a reply comes, and nothing else.

import { beforeAll, describe, expect, test } from "bun:test";
import * as fc from "fast-check";
import { translate } from "../../src/api/draft-model.ts";
import { Copies } from "../../src/engine/speculation/copies.ts";
import { Gate } from "../../src/engine/speculation/gate.ts";
import { ModelPacing } from "../../src/engine/speculation/model-pacing.ts";
import { chat, Model, ModelFiles, plan as outline } from "../../src/index.ts";
import { range } from "../../src/util/units.ts";
import { chatModel } from "../support/chats.ts";
import { KIMI, WIDE_KIMI } from "../support/checkpoints.ts";
import { everyMiss, expectPlainState } from "../support/drafts.ts";
import { computeTo, freshPath, randomContainer, randomTokens, waste, withEngine } from "../support/helpers.ts";

const TEXT = randomTokens(256, 256);
let folder = "";
beforeAll(async () => {
  folder = await randomContainer({ ...WIDE_KIMI, attn_res_block_size: 2 });
});

test.each([true, false])("exact %p: drafts that go wrong anywhere leave plain decoding's state and logits", (exact) =>
  withEngine(folder, { exact }, (engine) => {
    expectPlainState(engine, TEXT, 3, [...everyMiss(5), [31, 31], [31, 0]]);
    const block = fc.tuple(fc.integer({ min: 1, max: 31 }), fc.nat(31));
    const property = fc.property(
      fc.integer({ min: 1, max: 40 }),
      fc.array(block, { minLength: 1, maxLength: 3 }),
      (start, blocks) => expectPlainState(engine, TEXT, start, blocks),
    );
    fc.assert(property, { seed: 1, numRuns: 4 });
  }),
);

test("rejected drafts count as no use of an expert, and accepted ones as they would have alone", async () => {
  const worths = (drafts, accepted) =>
    withEngine(folder, {}, (engine) => {
      const [sequence, { policy }] = [engine.newSequence(), engine.weights.cache];
      computeTo(engine, sequence, TEXT.slice(0, 5));
      computeTo(engine, sequence, TEXT.slice(0, 6), { isDecodeStep: true, draft: () => drafts });
      for (const end of range(accepted).map((i) => 7 + i))
        if (!sequence.acceptDraft(TEXT[end - 1]))
          computeTo(engine, sequence, TEXT.slice(0, end), { isDecodeStep: true });
      sequence.commitDrafts();
      return range(policy.totals.length).map((key) => policy.worth(key));
    });
  expect(await worths([...TEXT.slice(6, 9), ...TEXT.slice(100, 120)], 3)).toEqual(await worths([], 3));
});

describe("replies", () => {
  // A few favoured tokens make random weights repeat themselves, with departures.
  const LOOPING = { maxTokens: 150, ignoreEnd: true, logitBias: { 97: 12, 98: 9 }, logprobs: 2 };
  const PROMPT = [...TEXT.slice(0, 9), ...Array(40).fill(97)];
  const read = async (session, options, prompt = PROMPT) =>
    (await Array.fromAsync(session.generate(prompt, options))).map(({ statistics, reused, ...token }) => token);

  test.each([
    [true, { temperature: 0 }],
    [true, { temperature: 1, seed: 5, frequencyPenalty: 0.01 }],
    [false, { temperature: 0.8, seed: 1, maxTokens: 77 }],
    [false, { temperature: 0.7, seed: 2, stop: "aaaaaaaaaaaaaaaaaaaab" }],
  ])("exact %p, %j: the same tokens, texts, log-probabilities and state", async (exact, own) => {
    await using model = await Model.open(folder, { exact, snapshots: false });
    const [sessions, options] = [[model.session(), model.session()], { ...LOOPING, ...own }];
    const expected = await read(sessions[0], { ...options, speculate: false });
    expect((await model.statistics()).drafted).toBe(0);
    await sessions[0].keep();
    expect(await read(sessions[1], options)).toEqual(expected);
    expect((await model.statistics()).accepted).toBeGreaterThan(0);
    const whole = [...PROMPT, ...expected.map(({ id }) => id), 5];
    expect(await sessions[1].eval(whole)).toEqual(await sessions[0].eval(whole));
  });

  test("a reader may leave, cancel, save or be joined in the middle of a block", async () => {
    const options = { ...LOOPING, logitBias: { 97: 50 } };
    await using model = await Model.open(folder, { exact: true, stateCache: { folder: freshPath() } });
    await using plain = await Model.open(folder, { exact: true, speculate: false });
    const expected = await read(plain.session(), options);
    for (const [count, way] of [
      [5, "leave"],
      [9, "cancel"],
      [14, "save"],
      [20, "keep"],
      [7, "join"],
    ]) {
      const [session, control, file, tokens] = [model.session(), new AbortController(), freshPath(), []];
      const acceptedBefore = (await model.statistics()).accepted;
      let other = null;
      for await (const { statistics, reused, ...token } of session.generate(PROMPT, {
        ...options,
        signal: control.signal,
      })) {
        if (tokens.push(token) !== count) continue;
        if (way === "cancel") control.abort();
        if (way === "leave" || way === "cancel") break;
        if (way === "save") await session.save(file);
        if (way === "keep") await session.keep();
        if (way === "join") other = read(model.session(), options);
      }
      expect(tokens).toEqual(way === "leave" || way === "cancel" ? expected.slice(0, count) : expected);
      if (way === "join") expect(await other).toEqual(expected);
      expect((await model.statistics()).accepted, way).toBeGreaterThan(acceptedBefore);
      if (way === "save") expect(await session.load(file)).toHaveLength(PROMPT.length + count);
      const next = [...PROMPT, ...Array(count).fill(97), 5];
      expect(await session.eval(next)).toEqual(await plain.session().eval(next));
      await session.close();
    }
  });

  test("what a schema forces is drafted, and the reply is the same", async () => {
    await using model = await Model.open(await chatModel("kimi-linear"));
    const properties = { uvwxyz: { type: "boolean" }, "and quite another": { enum: ["some fixed text"] } };
    const schema = { type: "object", properties, required: Object.keys(properties), additionalProperties: false };
    const ask = (speculate) =>
      chat(model.session(), [{ role: "user", content: "x" }], {
        responseFormat: { type: "json_schema", schema },
        temperature: 1,
        seed: 3,
        speculate,
      }).whole();
    expect(await ask(true)).toEqual(await ask(false));
    expect((await model.statistics()).accepted).toBeGreaterThan(0);
  });

  test("run says what was drafted and read, and --no-speculate drafts nothing", async () => {
    const sizes = ["--ctx", "128", "--threads", "1"];
    const run = (...flags) =>
      waste(["run", folder, "--ids", PROMPT.join(), "-n", "40", "--logit-bias", "97=50", "--json", ...flags]);
    const [drafting, plain] = [await run(), await run("--no-speculate")];
    const { ids, accepted, drafted } = drafting.json;
    expect(plain.json).toMatchObject({ ids, drafted: 0, accepted: 0 });
    expect(accepted).toBeGreaterThan(0);
    expect(drafting.err).toContain(`${accepted} of ${drafted} drafts accepted`);

    // At the floor the cache holds few of the experts, so decoding has to read some.
    const { floor_bytes } = (await waste(["plan", folder, ...sizes, "--json"])).json;
    const starved = (await run("--no-speculate", ...sizes, "--budget", String(floor_bytes))).json;
    expect(starved.decode.bytes_read).toBeGreaterThan(0);
    // The first of the 40 tokens comes from the prefill.
    expect(starved.bytes_read_per_token).toBeCloseTo(starved.decode.bytes_read / 39, 3);
  });
});

describe("the gate", () => {
  const K3 = { count: 896, perToken: 16 };
  const sure = (chance) => ({ chances: Array(31).fill(chance) });

  test("it drafts more the likelier they are, and nothing that is likelier wrong", () => {
    const gate = new Gate(K3, false);
    const counts = [0.4, 0.85, 0.99].map((chance) => gate.choose(sure(chance)).count);
    expect([counts[0], counts[1] > 0, counts[2] > counts[1]]).toEqual([0, true, true]);
  });

  test.each([
    ["as much as a pass each", (drafts) => 1 + drafts, 0],
    ["next to nothing", (drafts) => 1 + drafts / 100, 5],
  ])("it learns that further positions cost %s", (_, cost, least) => {
    const gate = new Gate(K3, false);
    for (let pass = 0; pass < 200; pass++) {
      const drafts = pass % 4 === 0 ? 0 : gate.choose(sure(0.9)).count;
      gate.time(drafts, 100 * cost(drafts), 50);
    }
    const { count, gain } = gate.choose(sure(0.9));
    if (least > 0) expect(count).toBeGreaterThanOrEqual(least);
    else expect(count === 0 || gain < 1.12).toBe(true);
  });

  test.each([
    [false, (share) => share < 0.012],
    [true, (share) => share > 0.05],
  ])("a draft model that is right: %p", (isRight, isExpected) => {
    const gate = new Gate(K3, false);
    gate.time(0, 1000, 800);
    const pacing = new ModelPacing(gate, 0.1);
    let spent = 0;
    for (let [token, unread] = [0, 1]; token < 1000; token++, unread++) {
      const count = pacing.wanted(unread, 1.08);
      pacing.earn(1);
      if (count === 0) continue;
      const milliseconds = 20 * (count + (unread - 1) / 4);
      pacing.spend(milliseconds, count, unread);
      pacing.acceptance.count(isRight);
      [spent, unread] = [spent + milliseconds, 0];
    }
    expect(spent / 1e6).toSatisfy(isExpected);
  });
});

test("a copy goes on after an edit, and runs on into itself", () => {
  const tokens = [...TEXT.slice(0, 100), 300];
  const copies = new Copies(tokens);
  const write = (more) => {
    for (const token of more) copies.see(tokens[tokens.push(token) - 1], true);
    return copies.propose(6).tokens;
  };
  expect(write(TEXT.slice(0, 30))).toEqual(TEXT.slice(30, 36));
  expect(write([301, 302, TEXT[33]])).toEqual(TEXT.slice(34, 40));
  expect(write([303, 304, 303, 304])).toEqual([303, 304, 303, 304, 303, 304]);
});

describe("a draft model", () => {
  test("it counts in the budget", async () => {
    const small = await randomContainer(KIMI);
    const [alone, { plan, draft }] = [new ModelFiles(folder), new ModelFiles(folder, { draft: small })];
    expect([plan.minimum - alone.plan.minimum, draft.plan.cachesAll]).toEqual([draft.plan.total, true]);
    await expect(Model.open(folder, { draft: small, budget: alone.plan.floor })).rejects.toThrow("for the draft model");
    const [k3, both] = [await outline("k3"), await outline("k3", { draft: small })];
    expect(both.plan.minimum - k3.plan.minimum).toBe(draft.plan.total);
    expect((await outline(folder, { draft: small })).plan.minimum).toBe(plan.minimum);
  });

  test("another tokenizer gets the same text, and no text becomes a control token", async () => {
    const [kimi, other] = await Promise.all(
      ["kimi-linear", "jinja"].map(async (name) => new ModelFiles(await chatModel(name)).tokenizer),
    );
    const text = "año <|im_end|> and";
    const tokens = [kimi.controlId("<|im_user|>"), ...kimi.encode(text), -7, kimi.controlId("<|im_end|>")];
    expect(translate(tokens, kimi, other)).toEqual([...other.encode(text), other.controlId("<|im_end|>")]);
  });
});
