import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { chooseVictims, prioritize } from "../../src/engine/state/eviction.ts";
import { Model, ModelFiles } from "../../src/index.ts";
import { chatModel } from "../support/chats.ts";
import { KIMI } from "../support/checkpoints.ts";
import { editFile, freshPath, randomContainer, randomTokens } from "../support/helpers.ts";

const TOKENS = randomTokens(1200, 256);

/** The logits, and the positions that it took to get them. */
async function cost(session, tokens, options) {
  const before = (await session.model.statistics()).tokens;
  const logits = await session.eval(tokens, options);
  return [logits, (await session.model.statistics()).tokens - before];
}

async function cold(folder, tokens) {
  await using model = await Model.open(folder, { exact: true, snapshots: false });
  return await model.session().eval(tokens);
}

describe.each(["kimi-linear", "jinja"])("%s", (format) => {
  test("a mark, an interval and the end are found again, by another session and by another process", async () => {
    const [folder, stateCache] = [await chatModel(format), { folder: freshPath() }];
    const cases = [
      [TOKENS, 0],
      [[...TOKENS.slice(0, 100), 1, 2], 2],
      [[...TOKENS.slice(0, 1030), 3], 7],
    ];
    for (const round of [0, 1]) {
      await using model = await Model.open(folder, { exact: true, stateCache });
      await model.session().eval(TOKENS, { cacheBreakpoints: [100] });
      for (const [start, computed] of cases) {
        const tokens = computed ? start.with(-1, 200 + round) : start;
        expect(await cost(model.session(), tokens)).toEqual([await cold(folder, tokens), computed]);
      }
      expect((await model.statistics()).tokens).toBe(round ? 9 : 1209);
    }
    // Windows has access lists in place of modes.
    if (process.platform === "win32") return;
    for (const name of ["", ...fs.readdirSync(stateCache.folder)])
      expect(fs.statSync(path.join(stateCache.folder, name)).mode & 0o77).toBe(0);
  });

  test("damaged snapshots, and those of another precision, are not used", async () => {
    const [folder, stateCache, tokens, notices] = [
      await chatModel(format),
      { folder: freshPath() },
      TOKENS.slice(0, 300),
      [],
    ];
    const run = async (exact) => {
      await using model = await Model.open(folder, { exact, stateCache, onNotice: (notice) => notices.push(notice) });
      return await cost(model.session(), tokens);
    };
    await run(false);
    const expected = [await cold(folder, tokens), 300];
    expect(await run(true)).toEqual(expected);
    for (const damage of [(bytes) => bytes.subarray(0, -1), (bytes) => bytes.fill(1, 40, 41)]) {
      for (const name of fs.readdirSync(stateCache.folder)) editFile(stateCache.folder, name, damage);
      expect(await run(true)).toEqual(expected);
    }
    expect(notices.join()).toContain("is damaged");
    expect((await run(true))[1]).toBe(0);
  });
});

test("the disk holds no more than its cap, and drops what was used least recently", async () => {
  const stateCache = { folder: freshPath(), bytes: 100_000 };
  await using model = await Model.open(await chatModel("kimi-linear"), { stateCache, snapshots: false });
  const run = async (seed) => (await cost(model.session(), randomTokens(20, 256, seed)))[1];
  for (let seed = 1; seed < 20; seed++) expect([await run(0), await run(seed)]).toEqual([seed > 1 ? 0 : 20, 20]);
  expect(await run(1)).toBe(20);
  const sizes = fs.readdirSync(stateCache.folder).map((name) => fs.statSync(path.join(stateCache.folder, name)).size);
  expect(sizes.reduce((a, b) => a + b)).toBeWithin(30_000, 100_000);
});

test("a state file that is damaged or foreign is refused, and changes nothing", async () => {
  await using model = await Model.open(await chatModel("kimi-linear"));
  await using other = await Model.open(await randomContainer(KIMI, {}, { seed: 5 }));
  const [session, file, tokens] = [model.session(), freshPath(), TOKENS.slice(0, 40)];
  const logits = await session.eval(tokens);
  await session.save(file);
  await expect(other.session().load(file)).rejects.toThrow("no state for this conversion");
  const whole = fs.readFileSync(file);
  for (const bytes of [
    whole.subarray(0, -9),
    Buffer.from(whole).fill(7, 3000, 3001),
    whole.subarray(0, 30),
    Buffer.from("notes"),
  ]) {
    fs.writeFileSync(file, bytes);
    await expect(session.load(file)).rejects.toMatchObject({ code: "malformed" });
    expect(await cost(session, tokens)).toEqual([logits, 0]);
  }
  await expect(session.save(file)).rejects.toThrow("is not a saved conversation");
  fs.writeFileSync(file, whole);
  await using again = await Model.open(await chatModel("kimi-linear"));
  const restored = again.session();
  expect([await restored.load(file), ...(await cost(restored, tokens))]).toEqual([tokens, logits, 0]);
});

test("the context grows to what the budget allows, and idle sessions make room", async () => {
  const folder = await chatModel("jinja");
  const { floor, maxContext } = new ModelFiles(folder).plan;
  expect(maxContext).toBe(8192);
  await using model = await Model.open(folder, { budget: floor, exact: true, stateCache: { folder: freshPath() } });
  expect(model.plan.maxContext).toBe(4096);
  const sessions = [1, 2, 3].map((seed) => [model.session(), randomTokens(1700, 256, seed)]);
  const expected = await Promise.all(sessions.map(([session, tokens]) => session.eval(tokens)));
  for (const [at, [session, tokens]] of sessions.entries())
    expect(await cost(session, tokens)).toEqual([expected[at], 0]);
  await expect(model.session().eval(randomTokens(4097, 256))).rejects.toThrow(/context of 4096: raise/);
});

test("log-probabilities are the model's own", async () => {
  await using model = await Model.open(await chatModel("kimi-linear"));
  const logits = await model.session().eval([1, 2]);
  const offset = Math.log(logits.reduce((sum, logit) => sum + Math.exp(logit), 0));
  const [{ id, logprobs }] = await Array.fromAsync(
    model.session().generate([1, 2], { maxTokens: 1, temperature: 5, logprobs: 3 }),
  );
  expect(logprobs.logprob).toBeCloseTo(logits[id] - offset, 4);
  expect(logprobs.top.map((entry) => logits[entry.id])).toEqual([...logits].sort((a, b) => b - a).slice(0, 3));
});

describe("expensive state outlives cheap state", () => {
  const SYSTEM = randomTokens(700, 256, 5);

  test.each([
    ["on disk", "kimi-linear", false],
    ["on disk, from a process for each turn", "kimi-linear", true],
    ["without recurrent state", "jinja", false],
  ])("a system prompt outlasts a long conversation %s", async (_, format, reopens) => {
    const folder = await chatModel(format);
    const stateCache = { folder: freshPath(), bytes: Number.MAX_SAFE_INTEGER };
    const held = () => folderBytes(stateCache.folder);
    const open = () => Model.open(folder, { stateCache, snapshots: false, threads: 1 });
    const ask = async (model, tokens) => {
      await using session = model.session();
      return (await cost(session, tokens, { cacheBreakpoints: [SYSTEM.length, tokens.length - 3] }))[1];
    };
    let tokens = [...SYSTEM, ...randomTokens(10, 256, 6)];
    let model = await open();
    await ask(model, tokens);
    await model.close();
    stateCache.bytes = 2.5 * held();
    model = await open();
    for (let turn = 0; turn < (reopens ? 10 : 25); turn++) {
      tokens = [...tokens, ...randomTokens(24, 256, 100 + turn)];
      expect(await ask(model, tokens)).toBeLessThan(100);
      await model.session().eval(randomTokens(12, 256, turn));
      if (reopens) model = await model.close().then(open);
    }
    await model.close();
    expect(held()).toBeLessThanOrEqual(stateCache.bytes);
    await using fresh = await open();
    expect(await ask(fresh, [...SYSTEM, ...randomTokens(9, 256, 7)])).toBe(9);
  });

  const folderBytes = (folder) =>
    fs.readdirSync(folder).reduce((sum, name) => sum + fs.statSync(path.join(folder, name)).size + 4096, 0);

  test.each(["kimi-linear", "jinja"])("short requests and many questions evict no document (%s)", async (format) => {
    const [folder, stateCache] = [await chatModel(format), { folder: freshPath() }];
    const open = () => Model.open(folder, { stateCache, snapshots: false, threads: 1 });
    const ask = async (model, document, seed) => {
      await using session = model.session();
      return (
        await cost(session, [...document, ...randomTokens(12, 256, seed)], { cacheBreakpoints: [document.length] })
      )[1];
    };
    const [popular, idle] = [SYSTEM, randomTokens(300, 256, 8)];
    {
      await using model = await open();
      for (const document of [idle, popular]) await ask(model, document, 1);
    }
    stateCache.bytes = Math.ceil(1.3 * folderBytes(stateCache.folder));
    await using model = await open();
    for (let seed = 10; seed < 25; seed++) {
      expect(await ask(model, popular, seed)).toBe(12);
      await model.session().eval(randomTokens(30, 256, seed));
    }
    expect(await ask(model, idle, 2)).toBe(12);
    expect((await cost(model.session(), randomTokens(30, 256, 10)))[1]).toBe(30);
  });

  test("a file of an older format is evicted before any that can be used", async () => {
    const stateCache = { folder: freshPath(), bytes: 100_000 };
    const old = path.join(stateCache.folder, `l-9000-${"0".repeat(40)}.state`);
    fs.mkdirSync(stateCache.folder);
    fs.writeFileSync(old, Buffer.alloc(95_000));
    await using model = await Model.open(await chatModel("kimi-linear"), { stateCache, snapshots: false });
    await model.session().eval(TOKENS.slice(0, 20));
    expect([fs.existsSync(old), fs.readdirSync(stateCache.folder).length]).toEqual([false, 1]);
  });
});

describe("the eviction rule", () => {
  /** The entries of one sequence. Each part is written as "KIND POSITION". */
  function sequence(id, parts, { breakpoints = [], parameters = 1, daysAgo = 0 } = {}) {
    const parsed = parts.map((part) => ({
      name: `${id} ${part}`,
      kind: part.split(" ")[0],
      position: Number(part.split(" ")[1]),
    }));
    const priorities = prioritize(parsed, breakpoints, parameters, 1e12 - 24 * 3600_000 * daysAgo);
    return [...priorities].map(([name, priority]) => ({ name, priority, bytes: 1, isPinned: false }));
  }
  const order = (...sequences) =>
    chooseVictims(sequences.flat(), { bytes: 1, priority: 0 }, 0).victims.map(({ name }) => name);

  test("weighs the tokens, the model's size and the time since the last use", () => {
    const first = (long, short) => order(sequence("a", ["anchor 900"], long), sequence("b", ["anchor 100"], short))[0];
    expect(first({ daysAgo: 3 }, {})).toBe("b anchor 100");
    expect(first({ daysAgo: 4 }, {})).toBe("a anchor 900");
    expect(first({}, { parameters: 10 })).toBe("a anchor 900");
  });

  test("takes earlier turns first, the system prompt last, and each block after what needs it", () => {
    const parts = ["block 0", "anchor 300", "earlier 400", "earlier 450", "block 512", "anchor 800"];
    expect(order(sequence("a", parts, { breakpoints: [300, 800] }), sequence("b", ["anchor 200"]))).toEqual([
      "a earlier 450",
      "a earlier 400",
      "b anchor 200",
      "a anchor 800",
      "a block 512",
      "a anchor 300",
      "a block 0",
    ]);
  });

  test("admits no cheap entry in the place of a dear or a pinned one", () => {
    const [[dear], [cheap], [middling]] = [9000, 20, 600].map((length) => sequence("a", [`anchor ${length}`]));
    expect(chooseVictims([dear], cheap, 1)).toEqual({ victims: [], isAdmitted: false });
    expect(chooseVictims([dear], middling, 1)).toEqual({ victims: [dear], isAdmitted: true });
    expect(chooseVictims([{ ...cheap, isPinned: true }], dear, 1)).toEqual({ victims: [], isAdmitted: false });
  });
});
