import { beforeAll, expect, spyOn, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { Connection } from "../../src/convert/source/hub/connection.ts";
import { KIMI, writeCheckpoint } from "../support/checkpoints.ts";
import { converted, copyOf, digests, editFile, freshPath } from "../support/helpers.ts";
import { COMMIT, hubUser, LATER_COMMIT, NAME, startHub } from "../support/hub.ts";
import { readJson } from "../support/plain-formats.ts";
import { metric, post, startServer } from "../support/server.ts";

const checkpoint = writeCheckpoint(freshPath(), KIMI, { shards: 3 });
const sourceBytes = fs
  .readdirSync(checkpoint)
  .reduce((sum, name) => sum + fs.statSync(path.join(checkpoint, name)).size, 0);
const weightsOf = (folder) => digests(folder).filter(([name]) => name !== "manifest.json");
let expected = "";
beforeAll(async () => {
  expected = weightsOf(await converted(checkpoint));
});

const user = (hub, extra) => hubUser(hub, { HF_TOKEN: "hf_secret", ...extra });

async function expectPulled(run, ...flags) {
  const result = await run("pull", NAME, ...flags);
  expect(result.err).toContain(`pulled ${NAME}`);
  expect(weightsOf(run.folder)).toEqual(expected);
  return result;
}

test("a pulled model is known by name to every command, without the network", async () => {
  using hub = await startHub(checkpoint);
  const run = user(hub);
  await expectPulled(run);
  expect(hub.sent).toBeLessThan(1.01 * sourceBytes);
  expect(hub.count("resolve")).toBeLessThanOrEqual(fs.readdirSync(checkpoint).length);
  expect(readJson(run.folder, "manifest.json").origin).toEqual({
    effort: "balanced",
    books: "paired",
    hub: NAME,
    revision: COMMIT,
    calibration: expect.objectContaining({ text: "built-in" }),
    output_error: expect.objectContaining({ lost: [] }),
  });
  for (const { kind, token } of hub.log) expect(token).toBe(kind === "download" ? undefined : "Bearer hf_secret");

  const requests = hub.log.length;
  expect((await run("list", "--json")).json.models).toMatchObject([{ name: NAME, state: "ready", path: run.folder }]);
  for (const args of [
    ["run", NAME, "hi", "-n", "2"],
    ["info", "Tiny"],
    ["plan", NAME],
    ["tokenize", "tiny", "hi"],
    ["verify", NAME],
    ["pull", NAME],
  ])
    expect(await run(...args)).toMatchObject({ code: 0 });
  expect((await run("pull", NAME, "--experts", "vq2")).err).toContain("other settings");
  expect((await run("run", "acme/other", "hi")).err).toContain("waste pull acme/other");
  expect(hub.log.length).toBe(requests);

  editFile(run.folder, "experts-L2.bin", (bytes) => bytes.fill(1, 100, 110));
  hub.main = LATER_COMMIT;
  expect((await run("verify", NAME, "--repair", "--json")).json).toMatchObject({ ok: true, repaired: 1 });
  expect(weightsOf(run.folder)).toEqual(expected);

  expect((await run("rm", NAME)).code).toBe(0);
  expect(fs.readdirSync(path.join(run.home, "models"))).toEqual([]);
  expect((await run("rm", NAME)).err).toContain("no model named");
});

test("rm has a running server unload the model, so that its space is freed", async () => {
  using hub = await startHub(checkpoint);
  const run = user(hub);
  await expectPulled(run);
  using server = await startServer(undefined, [], { WASTE_HOME: run.home });
  await post(server.url, "/v1/completions", { model: NAME, prompt: "a", max_tokens: 1 });
  expect(await metric(server.url, "models_loaded")).toBe(1);
  expect((await run("rm", NAME)).err).toContain(`unloaded ${NAME}`);
  expect(await metric(server.url, "models_loaded")).toBe(0);
});

test("--out keeps the container elsewhere, and rm deletes only its files", async () => {
  using hub = await startHub(checkpoint);
  const run = Object.assign(user(hub), { folder: freshPath("other drive é") });
  await expectPulled(run, "--out", run.folder);
  fs.renameSync(run.folder, `${run.folder}.away`);
  expect((await run("info", NAME)).err).toContain("is its drive connected");
  fs.renameSync(`${run.folder}.away`, run.folder);
  fs.writeFileSync(path.join(run.folder, "notes.txt"), "mine");
  expect((await run("rm", NAME)).code).toBe(0);
  expect(fs.readdirSync(run.folder)).toEqual(["notes.txt"]);
  expect((await run("pull", NAME, "--out", run.folder)).err).toContain("is not empty");
  expect((await run("list", "--json")).json.models).toEqual([]);
});

test("a folder that another model has taken is neither run nor deleted under the old name", async () => {
  using hub = await startHub(checkpoint);
  const run = Object.assign(user(hub), { folder: freshPath() });
  await expectPulled(run, "--out", run.folder);
  fs.rmSync(run.folder, { recursive: true });
  await run("convert", checkpoint, run.folder);
  expect((await run("info", NAME)).err).toContain("is not there now");
  expect((await run("pull", NAME, "--out", run.folder)).err).toContain("is not empty");
  expect((await run("rm", NAME)).err).toContain("forgot");
  expect(weightsOf(run.folder)).toEqual(expected);
});

test("--out finds a model that has moved, and a revision is not passed over in silence", async () => {
  using hub = await startHub(checkpoint);
  const [run, first] = [Object.assign(user(hub), { folder: freshPath() }), freshPath()];
  await run("pull", NAME, "--out", first);
  fs.renameSync(first, run.folder);
  const requests = hub.log.length;
  await expectPulled(run, "--out", run.folder);
  expect((await run("list", "--json")).json.models).toMatchObject([{ state: "ready", path: run.folder }]);
  expect((await run("pull", NAME, "--revision", "v2")).err).toContain("not compared with v2");
  expect((await run("pull", NAME, "--revision", LATER_COMMIT.slice(0, 8))).err).toContain("other settings");
  expect(hub.log.length).toBe(requests);
});

test("a user's files in the store outlive rm and pull, and are not listed as a model", async () => {
  using hub = await startHub(checkpoint);
  const run = user(hub);
  expect((await run("pull", NAME, "--out", path.join(run.folder, "sub"))).err).toContain("inside the store");
  await expectPulled(run);
  for (const name of ["notes.txt", "chat.json", "chat.json.damaged"]) fs.writeFileSync(path.join(run.folder, name), "");
  await run("rm", NAME);
  expect((await run("list", "--json")).json.models).toEqual([]);
  expect((await run("pull", NAME, "--out", freshPath())).err).toContain("move them away");
  expect(fs.readdirSync(run.folder)).toEqual(["notes.txt"]);
});

test("it backs off on 429 and 5xx, for as long as it is told to", async () => {
  using hub = await startHub(checkpoint);
  const refusals = { 1: [429, { "retry-after": "1" }], 3: [502], 9: [500], 10: [503], 25: [429], 40: [504] };
  hub.fault = (_, response) => refusals[hub.log.length] && response.writeHead(...refusals[hub.log.length]).end();
  await expectPulled(user(hub));
  expect(hub.log[1].at - hub.log[0].at).toBeGreaterThan(990);
});

test.each([
  ["dropped", false],
  ["stalled", true],
])("a %s connection goes on from its last byte", async (_, stalls) => {
  using hub = await startHub(checkpoint);
  let cuts = 0;
  Object.assign(hub, { stalls, cut: (length) => (length > 4000 && cuts++ < 6 ? length >> 1 : length) });
  await expectPulled(user(hub, { HF_HUB_DOWNLOAD_TIMEOUT: "1" }));
  expect(cuts).toBeGreaterThan(6);
});

test("expired links are renewed", async () => {
  using hub = await startHub(checkpoint);
  hub.fault = () => void (hub.log.length % 40 === 0 && hub.linkAge++);
  await expectPulled(user(hub));
  expect(hub.linkAge).toBeGreaterThan(1);
});

test("a server that ignores ranges sends each shard only a few times", async () => {
  using hub = await startHub(checkpoint);
  hub.ranges = false;
  expect((await expectPulled(user(hub))).err).toContain("ignores ranges");
  // The hub counts whole shards for the reads that are hung up on: two for a header.
  expect(hub.sent).toBeLessThan(4 * sourceBytes);
});

test("it goes through a proxy", async () => {
  using hub = await startHub(checkpoint);
  const seen = [];
  using proxy = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    fetch(request) {
      seen.push(request.url);
      return fetch(request.url, { headers: request.headers, redirect: "manual", proxy: "" });
    },
  });
  const address = proxy.url.origin;
  await expectPulled(user(hub, { HTTP_PROXY: address, http_proxy: address, NO_PROXY: "", no_proxy: "" }));
  expect(seen.length).toBe(hub.log.length);
});

test("a pull that stops keeps its commit and its settings, and is not reported as whole", async () => {
  using hub = await startHub(checkpoint);
  const run = user(hub);
  hub.fault = (_, response) =>
    hub.sent > 0.8 * sourceBytes && response.writeHead(404, { "x-error-code": "EntryNotFound" }).end();
  expect(await run("pull", NAME, "--effort", "fast")).toMatchObject({
    code: 1,
    err: expect.stringContaining("does not have it"),
  });
  expect((await run("run", NAME, "hi")).err).toContain("partly pulled");
  expect((await run("list", "--json")).json.models[0].state).toBe("unfinished");

  Object.assign(hub, { fault: () => false, main: LATER_COMMIT });
  expect((await run("pull", NAME, "--effort", "best")).err).toContain("--effort fast");
  hub.sent = 0;
  hub.commits[LATER_COMMIT] = writeCheckpoint(freshPath(), KIMI, { seed: 2 });
  expect((await run("pull", NAME)).err).toContain("resuming from");
  expect(hub.sent).toBeLessThan(0.7 * sourceBytes);
  expect(weightsOf(run.folder)).toEqual(weightsOf(await converted(checkpoint, { effort: "fast" })));
});

test("shards in the Hugging Face cache are not downloaded, and offline they are all there is", async () => {
  using hub = await startHub(checkpoint);
  const run = user(hub);
  const offline = user(hub, { HF_HUB_OFFLINE: "1", HF_HOME: run.env.HF_HOME });
  expect((await offline("pull", NAME)).err).toContain("HF_HUB_OFFLINE");
  const cache = path.join(run.env.HF_HOME, "hub", "models--acme--tiny");
  fs.cpSync(checkpoint, path.join(cache, "snapshots", COMMIT), { recursive: true });
  fs.mkdirSync(path.join(cache, "refs"));
  fs.writeFileSync(path.join(cache, "refs", "main"), COMMIT);
  await expectPulled(offline);
  expect(hub.log).toEqual([]);

  editFile(path.join(cache, "snapshots", COMMIT), "part-2.safetensors", (bytes) => bytes.subarray(0, 100));
  await expectPulled(run);
  expect([...new Set(hub.log.filter(({ kind }) => kind === "resolve").map(({ url }) => path.basename(url)))]).toEqual([
    "part-2.safetensors",
  ]);
});

test("--dry-run gives sizes and a time, and writes nothing", async () => {
  using hub = await startHub(checkpoint);
  const run = user(hub);
  const { json } = await run("pull", NAME, "--dry-run", "--json");
  expect(fs.existsSync(run.home)).toBe(false);
  await expectPulled(run);
  const weights = fs.readdirSync(run.folder).filter((name) => name.endsWith(".bin"));
  expect(json.container_bytes).toBe(
    weights.reduce((sum, name) => sum + fs.statSync(path.join(run.folder, name)).size, 0),
  );
  expect(json.source_bytes / sourceBytes).toBeWithin(0.9, 1);
  expect(json.estimated_seconds).toBeGreaterThan(0);
});

test.each([
  ["an unknown model", "acme/none", () => false, /acme\/none was not found/],
  [
    "a gated model",
    NAME,
    (request, response) => request.kind === "resolve" && response.writeHead(403, { "x-error-code": "GatedRepo" }).end(),
    /is gated: accept its terms/,
  ],
  [
    "a small file that fails",
    NAME,
    (request, response) => request.url.includes("tiktoken") && response.writeHead(404).end(),
    /tiktoken.model is listed, but/,
  ],
  ["a login page in place of the hub", NAME, (_, response) => response.end("<html>"), /does not answer like the hub/],
  [
    "a page in place of a file",
    NAME,
    (request, response) => request.kind === "download" && response.end("<html>"),
    /cannot get config.json .* sent a web page/,
  ],
])("%s is named, and leaves nothing", async (_, name, fault, message) => {
  using hub = await startHub(checkpoint);
  hub.fault = fault;
  const run = user(hub);
  expect(await run("pull", name)).toMatchObject({ code: 1, err: expect.stringMatching(message) });
  expect(fs.existsSync(run.home)).toBe(false);
});

test("a shard is resolved once, and once more when its link expires, but not for a download that fails", async () => {
  using hub = await startHub(checkpoint);
  hub.fault = ({ kind }, response) => {
    if (kind === "download" && hub.count("download") === 30) hub.linkAge++;
    return kind === "download" && hub.count("download") % 11 === 0 && response.writeHead(502).end();
  };
  await expectPulled(user(hub));
  const resolves = Map.groupBy(
    hub.log.filter(({ kind }) => kind === "resolve"),
    ({ url }) => url,
  );
  expect(hub.count("download")).toBeGreaterThan(40);
  expect(Math.max(...[...resolves.values()].map(({ length }) => length))).toBe(2);
});

test.each([
  [70, "back"],
  [600, "run the same command again later"],
])("an outage of %d minutes", async (minutes, outcome) => {
  using hub = await startHub(checkpoint);
  let now = 0;
  using _clock = spyOn(performance, "now").mockImplementation(() => now);
  using _sleep = spyOn(Bun, "sleep").mockImplementation(async () => {
    now += 1000;
  });
  const connection = new Connection(undefined, () => {});
  const ask = async () => {
    using answer = await connection.get(`${hub.url}/api/models/${NAME}/revision/main`);
    return String(Buffer.concat(await Array.fromAsync(answer.chunks())));
  };
  await ask();
  hub.fault = (_, response) => now < minutes * 60_000 && response.socket.destroy();
  const result = connection.retry("it", ask).then(() => "back");
  expect(await result.catch(({ message }) => message)).toContain(outcome);
});

test("what macOS and Windows leave on a drive is no part of a folder, a checkpoint or the store", async () => {
  using hub = await startHub(checkpoint);
  const [run, out, source] = [user(hub), freshPath(), copyOf(checkpoint)];
  const litter = (folder, names) => names.map((name) => fs.writeFileSync(path.join(folder, name), "\0\x05\x16\x07"));
  fs.mkdirSync(path.join(out, "System Volume Information"), { recursive: true });
  litter(out, ["._.", "._waste.lock", "._trunk.bin", ".fseventsd"]);
  expect((await run("pull", NAME, "--out", out)).code).toBe(0);
  litter(path.dirname(run.folder), ["._tiny"]);
  expect((await run("list", "--json")).json.models).toHaveLength(1);
  litter(
    source,
    fs.readdirSync(source).map((name) => `._${name}`),
  );
  fs.rmSync(path.join(source, "._config.json"));
  expect(weightsOf(await converted(source))).toEqual(expected);
});
