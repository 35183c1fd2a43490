// What a pull accepts, counts, retries and mends.

import { expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { range, sum } from "../../src/util/units.ts";
import { KIMI, randomTensors, WIDE_KIMI, writeCheckpoint } from "../support/checkpoints.ts";
import { converted, digests, editFile, freshPath, waste } from "../support/helpers.ts";
import { hubUser, NAME, startHub } from "../support/hub.ts";

const QUICK = ["--no-calibrate", "--effort", "fast"];
const checkpoint = writeCheckpoint(freshPath(), WIDE_KIMI, { shards: 2 });
const container = await converted(checkpoint, { calibrate: false, effort: "fast" });
const weightsOf = (folder) => digests(folder).filter(([name]) => !/^(manifest|pulled)\.json/.test(name));

const compressed = (format, weights, more = {}) => ({
  quantization_config: { quant_method: "compressed-tensors", format, config_groups: { group_0: { weights } }, ...more },
});
const INT4 = { type: "int", num_bits: 4, strategy: "group", group_size: 32, symmetric: true };
const by = (quantization_config) => ({ quantization_config });

test.each([
  ["NVFP4", compressed("nvfp4-pack-quantized", { type: "float", num_bits: 4, group_size: 16 })],
  ["modelopt as NVFP4", by({ quant_method: "modelopt", quant_algo: "NVFP4" })],
  ["MLX", { quantization: { group_size: 64, bits: 4 }, ...by({ group_size: 64, bits: 4 }) }],
  ["INT4 with zero points", compressed("pack-quantized", { ...INT4, symmetric: false })],
  ["INT8", compressed("pack-quantized", { ...INT4, num_bits: 8 })],
  ["actorder", compressed("pack-quantized", { ...INT4, actorder: "group" })],
  ["rotated weights", compressed("pack-quantized", INT4, { transform_config: { config_groups: {} } })],
  ["gptq", by({ quant_method: "gptq", bits: 4, group_size: 128 })],
  ["awq", by({ quant_method: "awq", bits: 4, group_size: 128, zero_point: true })],
  ["bitsandbytes", by({ load_in_4bit: true })],
  ["static activation scales", by({ quant_method: "fp8", activation_scheme: "static" })],
])("plan and pull refuse %s by name, from the config alone", async (name, keys) => {
  using hub = await startHub(writeCheckpoint(freshPath(), { ...KIMI, ...keys }));
  const run = hubUser(hub);
  const [planned, pulled] = await Promise.all([run("plan", NAME), run("pull", NAME, ...QUICK)]);
  expect([planned.code, planned.err]).toEqual([1, expect.stringContaining(name)]);
  expect([pulled.code, pulled.err]).toEqual([1, planned.err]);
  expect(hub.log.filter(({ url }) => url.includes("safetensors"))).toEqual([]);
});

test("plan gives the download's size for a checkpoint on the hub, and none for one in a folder", async () => {
  using hub = await startHub(checkpoint);
  const shards = fs.readdirSync(checkpoint).filter((name) => name.endsWith(".safetensors"));
  const bytes = sum(shards.map((name) => fs.statSync(path.join(checkpoint, name)).size));
  expect((await hubUser(hub)("plan", NAME, "--json")).json.download_bytes).toBe(bytes);
  expect((await waste(["plan", checkpoint, "--json"])).json).not.toHaveProperty("download_bytes");
});

test("plan refuses what only the tensors show, as convert does", async () => {
  const name = "model.layers.1.block_sparse_moe.experts.3.w1.weight";
  const edit = (tensors) => Object.assign(tensors, { [`${name}_zero_point`]: tensors[name] });
  const folder = writeCheckpoint(freshPath(), KIMI, { edit });
  const [planned, made] = await Promise.all([waste(["plan", folder]), waste(["convert", folder, freshPath()])]);
  expect([planned.code, planned.err]).toEqual([1, expect.stringContaining("_zero_point")]);
  expect(made.err).toBe(planned.err);
});

/** E4M3, from its definition. */
const fp8Value = (code) => {
  const [exponent, fraction] = [(code >> 3) & 15, (code & 7) / 8];
  return (code & 128 ? -1 : 1) * (exponent ? (1 + fraction) * 2 ** (exponent - 7) : fraction * 2 ** -6);
};

test.each([
  ["channel", null, (rows) => [rows, 1], (row) => row],
  ["tensor", null, () => [], () => 0],
  [
    "block",
    [16, 16],
    (rows, cols) => [Math.ceil(rows / 16), cols / 16],
    (row, col, cols) => (row >> 4) * (cols / 16) + (col >> 4),
  ],
])(
  "FP8-dynamic with a scale for each %s gives the logits of its values",
  async (strategy, block_structure, shapeOf, at) => {
    const [packed, plain] = [randomTensors(KIMI, { dtype: "F32" }), randomTensors(KIMI, { dtype: "F32" })];
    for (const name of Object.keys(plain).filter((name) => /(w[123]|[qo]_proj)\.weight$/.test(name))) {
      const { shape, data } = plain[name];
      const [scaleShape, cols] = [shapeOf(...shape), shape[1]];
      const scales = Float32Array.from(range(scaleShape.reduce((a, b) => a * b, 1)), (i) => (3 + (i % 5)) / 64);
      const codes = Uint8Array.from(data, (value, i) => (value < 0 ? 128 : 0) + 40 + ((i * 7) % 29));
      plain[name].data = Float32Array.from(
        codes,
        (code, i) => fp8Value(code) * scales[at(Math.floor(i / cols), i % cols, cols)],
      );
      packed[name] = { dtype: "F8_E4M3", shape, data: codes };
      packed[`${name}_scale`] = { dtype: "F32", shape: scaleShape, data: scales };
    }
    const keys = compressed("float-quantized", { type: "float", num_bits: 8, strategy, block_structure });
    keys.quantization_config.config_groups.group_0.input_activations = { dynamic: true, strategy: "token" };
    const logitsOf = async (config, tensors) => {
      const [from, to] = [writeCheckpoint(freshPath(), config, { tensorsOf: () => tensors }), freshPath()];
      expect((await waste(["plan", from])).code).toBe(0);
      expect(await waste(["convert", from, to, "--experts", "source", "--trunk", "f32"])).toMatchObject({ code: 0 });
      return (await waste(["eval", to, "--ids", "1,2,3,4,5", "--exact", "--json"])).json.top.map(({ logit }) => logit);
    };
    const expected = await logitsOf(KIMI, plain);
    expect(await logitsOf({ ...KIMI, ...keys }, packed)).toEqual(expected.map((logit) => expect.closeTo(logit, 4)));
  },
);

test("the size to read is that of the tensors as they are stored", async () => {
  const tensors = randomTensors(KIMI);
  for (const name of Object.keys(tensors).filter((name) => name.includes(".experts."))) {
    const [rows, cols] = tensors[name].shape;
    delete tensors[name];
    tensors[`${name}_packed`] = { dtype: "I32", shape: [rows, cols / 8], data: new Int32Array((rows * cols) / 8) };
    tensors[`${name}_scale`] = { dtype: "BF16", shape: [rows, cols / 32], data: new Uint16Array((rows * cols) / 32) };
  }
  const folder = writeCheckpoint(
    freshPath(),
    { ...KIMI, ...compressed("pack-quantized", INT4) },
    { tensorsOf: () => tensors },
  );
  const { json } = await waste(["convert", folder, freshPath(), "--dry-run", "--json", ...QUICK]);
  const stored = sum(Object.values(tensors).map(({ data }) => data.byteLength));
  expect([json.source_bytes, json.bytes_to_read]).toEqual([stored, stored]);
});

const PAGE = "<!DOCTYPE html>\n<html><body>We will be back soon.</body></html>";
const PAGES = {
  "a page": (response) =>
    response.writeHead(200, { "content-type": "text/html", "content-length": PAGE.length }).end(PAGE),
  "a long page with no type or length": (response) => {
    response.write("\n  <ht");
    return response.end(`ml>${"<p>Back soon.</p>".repeat(60_000)}`);
  },
  "bare words that are called HTML": (response) =>
    response.writeHead(200, { "content-type": "text/html" }).end("Back soon"),
  "a redirect to a page": (response) => response.writeHead(302, { location: "/outage" }).end(),
};

test.each(Object.keys(PAGES).flatMap((page) => ["checkpoint", "container"].map((kind) => [page, kind])))(
  "%s in answer to each kind of request for a %s is retried, and never stored",
  async (page, kind) => {
    using hub = await startHub(kind === "container" ? container : checkpoint);
    const seen = new Map();
    hub.fault = (request, response) => {
      if (request.url === "/outage") return PAGES["a page"](response);
      // The first request for each address, and for a shard also the second and later ones: its header and its tensors.
      const key = `${request.kind} ${request.url.split("?")[0]}`;
      const count = seen.set(key, (seen.get(key) ?? 0) + 1).get(key);
      return (request.kind === "download" ? [1, 3, 8] : [1]).includes(count) && PAGES[page](response);
    };
    const run = hubUser(hub);
    expect(await run("pull", NAME, ...(kind === "container" ? [] : QUICK))).toMatchObject({ code: 0 });
    expect(weightsOf(run.folder)).toEqual(weightsOf(container));
  },
);

/** Then the store is as a release left it. */
const removeSpares = ({ home }) => fs.rmSync(path.join(home, "manifests"), { recursive: true, force: true });
const editManifest = (edit) => (folder) => editFile(folder, "manifest.json", (bytes) => edit(String(bytes)));
const MANIFEST_DAMAGE = {
  missing: (folder) => fs.rmSync(path.join(folder, "manifest.json")),
  "cut short": editManifest((text) => text.slice(0, text.length / 2)),
  "wrong in one digit": editManifest((text) => text.replace('"hidden_size": 264', '"hidden_size": 268')),
  "wrong in its version": editManifest((text) => text.replace('"format_version": 0', '"format_version": 8')),
};

test.each([
  ["container", []],
  ["checkpoint", ["--effort", "fast"]],
  ["checkpoint with no spare", QUICK],
  ["checkpoint with no spare", ["--experts", "vq2", "--trunk", "q8", "--effort", "fast", "--out", freshPath()]],
])("the manifest of a pulled %s %j is mended by --repair", async (kind, flags) => {
  using hub = await startHub(kind === "container" ? container : checkpoint);
  const run = hubUser(hub);
  const folder = (await run("pull", NAME, "--json", ...flags)).json.path;
  if (kind.endsWith("no spare")) removeSpares(run);
  const read = () => JSON.parse(fs.readFileSync(path.join(folder, "manifest.json"), "utf8"));
  const [whole, weights] = [read(), weightsOf(folder)];
  const text = fs.readFileSync(path.join(folder, "manifest.json"));
  for (const [how, damage] of Object.entries(MANIFEST_DAMAGE)) {
    fs.writeFileSync(path.join(folder, "manifest.json"), text);
    damage(folder);
    // Damage that only the mended manifest can show is repaired in the same run.
    const isRepeatable = !kind.endsWith("no spare") || how.startsWith("wrong");
    if (isRepeatable) editFile(folder, "experts-L2.bin", (bytes) => bytes.fill(7, 100, 200));
    expect([how, await run("verify", NAME, "--repair")]).toMatchObject([how, { code: 0 }]);
    expect(read()).toEqual(isRepeatable ? whole : { ...whole, origin: read().origin, crc32: expect.any(Number) });
    expect(weightsOf(folder)).toEqual(weights);
  }
  expect((await run("rm", NAME, "--yes")).code).toBe(0);
  expect(fs.existsSync(folder)).toBe(false);
});

test("a manifest is not rebuilt from another model's checkpoint", async () => {
  using hub = await startHub(checkpoint);
  const run = hubUser(hub);
  await run("pull", NAME, ...QUICK);
  removeSpares(run);
  MANIFEST_DAMAGE.missing(run.folder);
  hub.commits[hub.main] = writeCheckpoint(freshPath(), WIDE_KIMI, { seed: 2 });
  expect(await run("verify", NAME, "--repair")).toMatchObject({
    code: 2,
    err: expect.stringContaining("is not the checkpoint"),
  });
  expect(fs.existsSync(path.join(run.folder, "manifest.json"))).toBe(false);
});

test("a short name asks for the FP8 release, and finds what was pulled, or half pulled, from the original", async () => {
  using hub = await startHub(checkpoint);
  const run = hubUser(hub);
  const asked = async () => {
    await run("pull", "qwen3-30b-a3b");
    return hub.log.at(-1).url.split("/").slice(3, 5).join("/");
  };
  expect(await asked()).toBe("Qwen/Qwen3-30B-A3B-FP8");
  const folder = path.join(run.home, "models/Qwen/Qwen3-30B-A3B");
  fs.mkdirSync(folder, { recursive: true });
  const journal = {
    waste: "an unfinished conversion: run the same command again to go on",
    source: "Qwen/Qwen3-30B-A3B",
  };
  fs.writeFileSync(path.join(folder, "unfinished.json"), JSON.stringify(journal));
  expect(await asked()).toBe("Qwen/Qwen3-30B-A3B");
  fs.rmSync(folder, { recursive: true });
  fs.cpSync(container, folder, { recursive: true });
  expect((await run("eval", "qwen3-30b-a3b", "--ids", "1")).code).toBe(0);
});
