import { beforeAll, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { Model, ModelFiles } from "../../src/index.ts";
import { KIMI, LLAMA } from "../support/checkpoints.ts";
import { argmax, copyOf, editFile, randomContainer, randomTokens } from "../support/helpers.ts";

let folder = "";
beforeAll(async () => {
  folder = await randomContainer(KIMI);
});

const PROMPT = randomTokens(12, 256);
const generate = (session, options, prompt = PROMPT) => Array.fromAsync(session.generate(prompt, options));
const idsOf = (tokens) => tokens.map(({ id }) => id);
const computed = async (model) => (await model.statistics()).tokens;

test("a session computes only what is new", async () => {
  await using model = await Model.open(folder, { exact: true });
  const session = model.session();
  const reply = idsOf(await generate(session, { maxTokens: 5 }));
  expect(await computed(model)).toBe(PROMPT.length + 4);
  const longer = [...PROMPT, ...reply, 1, 2];
  const logits = await session.eval(longer);
  expect(await session.eval(longer)).toEqual(logits);
  expect(await computed(model)).toBe(longer.length);
  expect(await model.session().eval(longer)).toEqual(logits);
  expect(argmax(await session.eval(PROMPT))).toBe(reply[0]);
});

test("a model without recurrent state goes back to the common prefix", async () => {
  await using model = await Model.open(await randomContainer(LLAMA), { exact: true, snapshots: false });
  const session = model.session();
  const changed = [...PROMPT.slice(0, 8), 7, 7];
  await session.eval(PROMPT);
  const logits = [await session.eval(changed), await session.eval(changed.slice(0, 5))];
  expect(await computed(model)).toBe(PROMPT.length + 2 + 1);
  expect(logits).toEqual([await model.session().eval(changed), await model.session().eval(changed.slice(0, 5))]);
});

test("a reply says why it ended", async () => {
  await using model = await Model.open(folder, { context: PROMPT.length + 6 });
  const session = model.session();
  const reasons = async (options) => (await generate(session, options)).map((token) => token.finishReason);
  const [first] = idsOf(await generate(session, { maxTokens: 1 }));
  expect(await reasons({ maxTokens: 2 })).toEqual([undefined, "length"]);
  expect(await reasons({})).toEqual([...Array(5), "context"]);
  expect(await reasons({ stopTokens: [first] })).toEqual(["stop"]);
});

test("a seed repeats a reply", async () => {
  await using model = await Model.open(folder);
  const sample = async (seed) => idsOf(await generate(model.session(), { maxTokens: 12, temperature: 1, seed }));
  expect(await sample(5)).toEqual(await sample(5n));
  expect(await sample(5)).not.toEqual(await sample(6));
});

test("bad prompts are refused with a code, and change nothing", async () => {
  await using model = await Model.open(folder, { context: 16 });
  const session = model.session();
  await session.eval(PROMPT);
  for (const tokens of [[], [512], [-1], [1.5]])
    await expect(session.eval(tokens)).rejects.toMatchObject({ code: "argument" });
  await expect(session.eval(randomTokens(17, 256))).rejects.toMatchObject({ code: "context" });
  await session.eval(PROMPT);
  expect(await computed(model)).toBe(PROMPT.length);
  await expect(Model.open(folder, { budget: model.plan.floor / 2 })).rejects.toMatchObject({ code: "budget" });
});

test("a cancelled prefill keeps its work", async () => {
  const tokens = randomTokens(1200, 256);
  await using model = await Model.open(folder, { exact: true, kernels: "portable", batch: 500, snapshots: false });
  const session = model.session();
  const controller = new AbortController();
  await expect(
    session.eval(tokens, { signal: controller.signal, onProgress: () => controller.abort() }),
  ).rejects.toMatchObject({ code: "cancelled" });
  const totals = [];
  const logits = await session.eval(tokens, { onProgress: ({ total }) => totals.push(total) });
  expect(await computed(model)).toBe(tokens.length);
  expect(totals.length).toBeGreaterThan(0);
  expect(await model.session().eval(tokens)).toEqual(logits);
});

test("a call that waits for its session is cancelled without waiting for the call before it", async () => {
  await using model = await Model.open(folder, { exact: true, kernels: "portable" });
  const [session, first, second] = [model.session(), new AbortController(), new AbortController()];
  const prefill = session.eval(randomTokens(4000, 256), { signal: first.signal }).catch(({ code }) => code);
  const waiting = session.eval(PROMPT, { signal: second.signal }).catch(({ code }) => code);
  second.abort();
  expect(await waiting).toBe("cancelled");
  first.abort();
  expect(await prefill).toBe("cancelled");
  expect(await session.eval(PROMPT)).toEqual(await model.session().eval(PROMPT));
});

test("a damaged expert ends the call by name, and the session goes on once the file is whole", async () => {
  const copy = copyOf(folder);
  const whole = fs.readFileSync(path.join(copy, "experts-L2.bin"));
  await using model = await Model.open(copy, { exact: true, budget: new ModelFiles(copy).plan.floor });
  const expected = await model.session().eval(PROMPT);
  const session = model.session();
  editFile(copy, "experts-L2.bin", (bytes) => bytes.fill(0));
  await expect(session.eval(PROMPT)).rejects.toThrow(/^expert \d of layer 2 \(experts-L2.bin\) is damaged/);
  editFile(copy, "experts-L2.bin", () => whole);
  expect(await session.eval(PROMPT)).toEqual(expected);
});

test("two open models leave each other's logits alone", async () => {
  await using first = await Model.open(folder);
  const alone = await first.session().eval(PROMPT);
  await using second = await Model.open(await randomContainer({ ...KIMI, hidden_act: "situ", hidden_size: 40 }), {
    exact: true,
  });
  const [together] = await Promise.all([first.session().eval(PROMPT), second.session().eval(PROMPT)]);
  expect(together).toEqual(alone);
});

test.skipIf(process.platform !== "linux")("closing a model closes its files and refuses further calls", async () => {
  const open = () =>
    fs
      .readdirSync("/proc/self/fd")
      .filter(
        (fd) => fs.existsSync(`/proc/self/fd/${fd}`) && fs.readlinkSync(`/proc/self/fd/${fd}`).startsWith(folder),
      );
  const model = await Model.open(folder);
  const session = model.session();
  expect(open().length).toBeGreaterThan(0);
  await model.close();
  expect(open()).toEqual([]);
  await expect(session.eval(PROMPT)).rejects.toThrow("the model is closed");
});
