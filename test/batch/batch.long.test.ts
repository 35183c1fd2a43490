import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { outlineOf } from "../../src/convert/plan-preview.ts";
import { Model } from "../../src/index.ts";
import { automaticParallel } from "../../src/plan/parallel.ts";
import { range } from "../../src/util/units.ts";
import { chatModel } from "../support/chats.ts";
import { freshPath, largestDifference, randomTokens, spawnWaste, waste } from "../support/helpers.ts";
import { until } from "../support/server.ts";

const linesOf = (file) =>
  fs.existsSync(file)
    ? fs
        .readFileSync(file, "utf8")
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line))
    : [];
const byId = (file) => Object.fromEntries(linesOf(file).map((line) => [line.custom_id ?? line.id, line]));
const NO_END = ["--logit-bias", "258=-100"];

const exactBatch = async (input, out, ...flags) =>
  ["batch", await chatModel("kimi-linear"), input, "--out", out, "--exact", "--no-state-cache"].concat(flags);

function inputOf(content) {
  const file = freshPath("input");
  fs.writeFileSync(file, Array.isArray(content) ? content.map((line) => JSON.stringify(line)).join("\n") : content);
  return file;
}

test.each(["xtml", "jinja"])(
  "%s: a sequence writes the same alone and in any company, and a step reads an expert once",
  async (format) => {
    await using model = await Model.open(await chatModel(format), { exact: true, snapshots: false, batch: 40 });
    const write = async (seed) => {
      await using session = model.session();
      const tokens = await Array.fromAsync(
        session.generate(randomTokens(3 + 9 * seed, 256, seed), {
          seed,
          temperature: 1,
          maxTokens: 30 - seed,
          speculate: false,
          ignoreEnd: true,
        }),
      );
      return tokens.map(({ id }) => id);
    };
    const uses = async () => model.statistics().then(({ expertsHit, expertsMissed }) => expertsHit + expertsMissed);
    const alone = [];
    for (const seed of range(12)) alone.push(await write(seed));
    const apart = await uses();
    expect(await Promise.all(range(12).map(write))).toEqual(alone);
    expect((await uses()) - apart).toBeLessThan(apart / 2);
  },
);

test("200 items, killed at random points, each end with the one result of an unbroken run", async () => {
  const input = inputOf(
    range(200).map((n) => ({ prompt: `item ${n}`, max_tokens: n % 50 === 7 ? 60 : 4, seed: n, temperature: 1 })),
  );
  const [whole, broken] = [freshPath(), freshPath()];
  const args = (out) =>
    exactBatch(
      input,
      out,

      ...NO_END,
    );
  await waste(await args(whole));
  for (const lines of [3, 41, 77, 130, 171]) {
    const child = spawnWaste(await args(broken));
    await until(() => linesOf(broken).length >= lines);
    child.kill("SIGKILL");
    await child.exited;
    if (fs.readFileSync(broken).at(-1) === 10) fs.appendFileSync(broken, '{"input_digest":"cut');
  }
  expect((await waste([...(await args(broken)), "--json"])).json).toMatchObject({ items: 200, errors: 0 });
  const texts = (file) =>
    linesOf(file)
      .map(({ id, text }) => `${id} ${text}`)
      .sort();
  expect([texts(broken).length, texts(broken)]).toEqual([200, texts(whole)]);
  expect(fs.readdirSync(path.dirname(broken)).filter((name) => name.startsWith(`${path.basename(broken)}.`))).toEqual(
    [],
  );
});

test("a long reply goes on from where a kill left it", async () => {
  const [input, whole, broken, trace] = [
    inputOf([{ prompt: "x", seed: 3, temperature: 1, max_tokens: 1500 }]),
    freshPath(),
    freshPath(),
    freshPath(),
  ];
  const args = (out) =>
    exactBatch(
      input,
      out,
      "--kernels",
      "portable",
      "--threads",
      "1",

      ...NO_END,
    );
  const child = spawnWaste(await args(broken));
  await until(() => linesOf(`${broken}.partial`).length > 0);
  child.kill("SIGKILL");
  await child.exited;
  const [{ ids }] = linesOf(`${broken}.partial`);
  // A token that sampling would not have picked shows that the saved ones are used.
  fs.writeFileSync(
    `${whole}.partial`,
    fs.readFileSync(`${broken}.partial`, "utf8").replace(/"ids":\[\d+/, '"ids":[63'),
  );
  await Promise.all([waste([...(await args(broken)), "--trace", trace]), waste(await args(whole))]);
  const [{ prompt_tokens, tokens }] = linesOf(broken);
  expect(
    linesOf(trace)
      .slice(prompt_tokens, prompt_tokens + ids.length)
      .map(({ token }) => token),
  ).toEqual(ids);
  expect([tokens, linesOf(whole)[0].text[0]]).toEqual([1500, "?"]);
});

test("every kind of line, as people save them; a shared prefix is computed once", async () => {
  const shared = "the same start ".repeat(9);
  const openAi = {
    custom_id: "o",
    method: "POST",
    url: "/v1/chat/completions",
    body: { messages: [{ role: "user", content: "d" }] },
  };
  const lines = [
    ...range(3).map((n) => ({ prompt: shared + n })),
    { id: "m", messages: openAi.body.messages },
    openAi,
    { prompt: 5 },
  ].map((line) => JSON.stringify(line));
  const [input, out] = [inputOf(`\ufeff${lines.join("\r\n")}\r\n\r\n{"prompt": \r\n`), freshPath()];
  const run = async (...more) =>
    waste(["batch", await chatModel("xtml"), input, "-n", "3", "--no-state-cache", "--out", ...more]);
  expect(await run(out)).toMatchObject({
    code: 1,
    err: expect.stringMatching(/line 6: it has no.*line 8: this is not valid JSON/s),
  });
  const results = byId(out);
  expect(results).toMatchObject({
    1: { reused_tokens: 0 },
    m: { finish_reason: "length" },
    o: { response: { status_code: 200, body: { object: "chat.completion" } } },
    8: { finish_reason: "error" },
  });
  expect([results[2].reused_tokens, results[3].reused_tokens]).toEqual([shared.length + 21, shared.length + 21]);
  const before = fs.readFileSync(input);
  expect([(await run(input)).err, fs.readFileSync(input)]).toEqual([
    expect.stringContaining("does not hold a batch's results"),
    before,
  ]);
  expect((await run(out, "--system", "other")).err).toContain("whose input has changed");
});

test("a folder's binary files are skipped by name", async () => {
  const folder = freshPath();
  fs.mkdirSync(path.join(folder, "sub"), { recursive: true });
  for (const [name, content] of Object.entries({
    "a é.txt": "one",
    "sub/b.md": Buffer.from("\ufefftwo", "utf16le"),
    "c.gif": "GIF89a",
    ".hidden": "x",
  }))
    fs.writeFileSync(path.join(folder, name), content);
  const out = path.join(folder, "out.jsonl");
  for (const _ of range(2))
    expect(
      (await waste(["batch", await chatModel("xtml"), folder, "--prompt", "Sum up", "-n", "2", "--out", out])).err,
    ).toContain("skipping c.gif");
  expect(
    linesOf(out)
      .map(({ id }) => id)
      .sort(),
  ).toEqual(["a é.txt", path.join("sub", "b.md")]);
});

test("a trace has the routing, and replays between LRU's rate and the clairvoyant's", async () => {
  const [folder, trace] = [await chatModel("kimi-linear"), freshPath()];
  await waste(["run", folder, "--ids", "1 2 3", "-n", "60", "--temp", "1", "--trace", trace, ...NO_END]);
  const lines = linesOf(trace);
  expect([lines.length, lines[2]]).toMatchObject([
    62,
    { tok: 2, token: 3, position: 2, layers: [expect.any(Array), expect.any(Array)] },
  ]);
  for (const weights of lines.flatMap((line) => line.weights)) expect(weights[0] + weights[1]).toBeCloseTo(1, 3);
  const last = (await waste(["bench", "--replay", trace, "--json"])).json.points.at(-1);
  expect(last.clairvoyant).toBeWithin(Math.max(last.waste, last.lru, 0.7), 1);
  expect((await waste(["run", folder, "x", "--trace", inputOf("notes")])).err).toContain("is not a trace");
});

test("--experts-per-token is announced, changes the logits, and shares no snapshot", async () => {
  const [folder, stateCache, notices, tokens] = [
    await chatModel("kimi-linear"),
    { folder: freshPath() },
    [],
    randomTokens(20, 256),
  ];
  const run = async (expertsPerToken) => {
    await using model = await Model.open(folder, {
      expertsPerToken,
      stateCache,
      onNotice: (notice) => notices.push(notice),
    });
    return await model.session().eval(tokens);
  };
  expect(largestDifference(await run(undefined), await run(1))).toBeGreaterThan(0.01);
  expect(notices).toEqual([expect.stringContaining("only 1 experts")]);
  await expect(run(3)).rejects.toThrow("from 1 to this model's 2");
});

test("the automatic number of sequences follows the budget", () => {
  const at = (name, gib) => automaticParallel(outlineOf(name, { budget: Math.round(gib * 2 ** 30) }));
  expect(at("kimi-linear", 1.4)).toBeLessThan(3);
  expect(at("kimi-linear", 24)).toBeGreaterThan(8);
  expect(at("k3", 56)).toBeGreaterThan(8);
});

test("an item that cannot be prepared fails alone, and a line's own fields stay its own", async () => {
  const image = { messages: [{ role: "user", content: [{ type: "image_url", image_url: "file:///a%2Fb" }] }] };
  const input = inputOf(`${JSON.stringify(image)}\n{"id": 1234567890123456789, "prompt": "a", "body": "an email"}`);
  const out = freshPath();
  await waste(["batch", await chatModel("xtml"), input, "--out", out, "-n", "2"]);
  expect(byId(out)).toMatchObject({ 1: { finish_reason: "error" }, "1234567890123456789": { tokens: 2 } });
});

test.skipIf(process.platform === "win32")("looping links and a kill's leftovers in a folder are no items", async () => {
  const folder = freshPath();
  fs.mkdirSync(folder);
  for (const name of ["a.txt", "out.partial.12.tmp"]) fs.writeFileSync(path.join(folder, name), "text");
  fs.symlinkSync("loop", path.join(folder, "loop"));
  fs.symlinkSync(".", path.join(folder, "up"));
  const out = path.join(folder, "out");
  await waste(["batch", await chatModel("xtml"), folder, "--prompt", "go", "--out", out, "-n", "2"]);
  expect(Object.keys(byId(out))).toEqual(["a.txt"]);
});
