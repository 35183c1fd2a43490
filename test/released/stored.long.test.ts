// What a release stored opens whole. Each folder under files/ was written by the commit that it is named after, from
// files/checkpoint, through record.ts. Those files are never edited; a later release adds a folder of its own.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { chat, loadConversation, Model, ModelFiles, repair, verify } from "../../src/index.ts";
import { copyOf, digests, editFile, freshPath, largestDifference, ROOT, waste } from "../support/helpers.ts";
import { COMMIT, NAME, startHub } from "../support/hub.ts";
import { readJson } from "../support/plain-formats.ts";

const FILES = path.join(import.meta.dir, "files");
const CHECKPOINT = path.join(FILES, "checkpoint");
const RELEASES = [
  // This release kept its KV cache in f32 in both precisions, so today's default precision only comes close.
  {
    commit: "91856fb",
    codebooks: "free",
    tolerance: 3e-3,
    resuming: /free codebooks that it began with.*resuming from/s,
  },
  { commit: "069a7bd", codebooks: "paired", tolerance: 1e-6, resuming: /resuming from/ },
];
const kernels = "portable";
const weightsOf = (folder) => digests(folder).filter(([name]) => name !== "manifest.json");

function storeOf(commit) {
  const env = { WASTE_HOME: freshPath(), HF_HUB_OFFLINE: "1" };
  fs.cpSync(path.join(FILES, commit, "home"), env.WASTE_HOME, { recursive: true });
  return env;
}

describe.each(RELEASES)("stored by $commit", ({ commit, codebooks, tolerance, resuming }) => {
  const at = (name) => path.join(FILES, commit, name);
  const expected = readJson(at("."), "expected.json");

  test.each([0, 1])("a container of version %d is whole, and gives its logits in both precisions", async (version) => {
    const folder = at(`version-${version}`);
    expect((await verify(folder)).damage).toEqual([]);
    for (const exact of [true, false]) {
      await using model = await Model.open(folder, { kernels, exact });
      const logits = (await model.session().eval(expected.tokens)).subarray(0, 16);
      expect(model.info.formatVersion).toBe(version);
      const difference = largestDifference(logits, expected.logits[`version-${version} ${exact}`]);
      expect(difference).toBeLessThan(exact ? 1e-6 : tolerance);
    }
  });

  test(`its ${codebooks} codebooks are named as such, and repaired to the same bytes`, async () => {
    const folder = copyOf(at("version-0"));
    expect(new ModelFiles(folder).codebooks).toBe(codebooks);
    for (const name of ["codebooks.bin", "experts-L1.bin"])
      editFile(folder, name, (bytes) => bytes.writeUInt8(~bytes[99] & 255, 99));
    await repair(folder, (await verify(folder)).damage, { source: CHECKPOINT, kernels });
    expect(digests(folder)).toEqual(digests(at("version-0")));
  });

  test("a session's saved state is used, and not computed again", async () => {
    await using model = await Model.open(at("version-0"), { kernels });
    const session = model.session();
    expect(await session.load(at("session.state"))).toEqual(expected.tokens);
    expect([...(await session.eval(expected.tokens)).subarray(0, 16)]).toEqual(expected.logits["version-0 false"]);
    expect((await model.statistics()).tokens).toBe(0);
    const longer = [...expected.tokens, 3];
    await using fresh = await Model.open(at("version-0"), { kernels });
    expect(largestDifference(await session.eval(longer), await fresh.session().eval(longer))).toBeLessThan(3e-3);
    expect((await model.statistics()).tokens).toBe(1);
  });

  test("a saved conversation has its messages, and its state is used", async () => {
    await using model = await Model.open(at("version-0"), { kernels });
    const [session, notices] = [model.session(), []];
    const loaded = await loadConversation(at("saved.chat"), session, (notice) => notices.push(notice));
    expect([loaded, notices]).toEqual([{ messages: expected.messages, think: "off", date: new Date(0) }, []]);
    const reply = chat(session, [...loaded.messages, { role: "user", content: "More" }], { maxTokens: 1 });
    await reply.whole();
    const firstPrompt = chat(session, loaded.messages.slice(0, 1)).prompt.ids.length;
    expect(reply.usage.reusedTokens).toBe(firstPrompt + expected.messages[1].generated.ids.length - 1);
  });

  test("a model in the store runs by its name", async () => {
    const env = storeOf(commit);
    expect((await waste(["list", "--json"], { env })).json.models).toMatchObject([{ name: NAME, state: "ready" }]);
    const best = async (model) => (await waste(["eval", model, "Hello", "--json"], { env })).json.top;
    expect(await best("tiny")).toEqual(await best(at("version-0")));
  });

  test("a half-done conversion goes on, and ends with the bytes that the release would have written", async () => {
    using hub = await startHub(CHECKPOINT);
    const folder = copyOf(at("half-converted"));
    const env = { HF_HOME: freshPath(), HF_ENDPOINT: hub.url, NO_PROXY: "127.0.0.1" };
    const { err, code } = await waste(["convert", NAME, folder, "--kernels", kernels], { env });
    expect([code, err]).toEqual([0, expect.stringMatching(resuming)]);
    expect(hub.sent).toBeLessThan(fs.statSync(path.join(CHECKPOINT, "model.safetensors")).size / 2);
    expect(weightsOf(folder)).toEqual(weightsOf(at("version-0")));
  });

  test("a half-done batch keeps its results, and goes on in mid-reply", async () => {
    const [folder, preload] = [copyOf(at("batch")), `${freshPath()}.ts`];
    // A begun reply belongs to a model's path, so the model has to seem to be where it was.
    fs.writeFileSync(
      preload,
      `import { ModelFiles } from ${JSON.stringify(path.join(ROOT, "src/index.ts"))};
      Object.defineProperty(ModelFiles.prototype, "realPath", { value: "${expected.folder}/version-0" });`,
    );
    // Every token would be an "a", so a "b" can come only from the file.
    editFile(folder, "results.jsonl.partial", (bytes) => String(bytes).replace("[97,", "[98,"));
    const results = path.join(folder, "results.jsonl");
    const words = ["batch", at("version-0"), at("batch/items.jsonl"), "--out", results, "--logit-bias", "97=100"];
    const main = path.join(ROOT, "src/cli/main.ts");
    const child = Bun.spawn([process.execPath, "--preload", preload, main, ...words, "--json"], {
      env: process.env,
      stderr: "ignore",
    });
    expect(await child.stdout.json()).toMatchObject({ items: 3, resumed: 2, errors: 0 });
    const written = fs.readFileSync(results, "utf8");
    expect(written).toStartWith(fs.readFileSync(at("batch/results.jsonl"), "utf8"));
    expect(Bun.JSONL.parse(written)[2]).toMatchObject({ id: "begun", text: `b${"a".repeat(399)}` });
  });
});

test.each([0, 1])("069a7bd's container of version %d says how it was calibrated", async (version) => {
  const folder = path.join(FILES, `069a7bd/version-${version}`);
  const { calibration, output_error } = readJson(folder, "manifest.json").origin;
  expect((await waste(["info", folder, "--json"])).json).toMatchObject({
    codebooks: "paired",
    calibration: { text: "built-in", tokens: calibration.tokens },
    output_error: { layers: output_error.layers },
  });
});

test("069a7bd's pulled.json says where a damaged file is downloaded from again", async () => {
  const shared = path.join(FILES, "069a7bd/version-0");
  using hub = await startHub(shared);
  const env = {
    WASTE_HOME: storeOf("069a7bd").WASTE_HOME,
    HF_HOME: freshPath(),
    HF_ENDPOINT: hub.url,
    NO_PROXY: "127.0.0.1",
  };
  const folder = path.join(env.WASTE_HOME, "models", NAME);
  editFile(folder, "experts-L1.bin", (bytes) => bytes.writeUInt8(~bytes[99] & 255, 99));
  const { err, code } = await waste(["verify", "tiny", "--repair"], { env });
  expect(code, err).toBe(0);
  expect(hub.log.map(({ url }) => url)).toContain(`/${NAME}/resolve/${COMMIT}/experts-L1.bin`);
  expect(digests(folder).filter(([name]) => name !== "pulled.json")).toEqual(digests(shared));
});
