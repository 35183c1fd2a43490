// A missing, truncated or inconsistent container is refused by name, and never gives logits.

import { beforeAll, describe, expect, spyOn, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { chatFormat, Model, WasteError } from "../../src/index.ts";
import { openWeights } from "../../src/tensors/direct-file.ts";
import { WIDE_KIMI } from "../support/checkpoints.ts";
import { copyOf, editFile, editJson, randomContainer, randomTokens } from "../support/helpers.ts";
import { readJson } from "../support/plain-formats.ts";

let whole = "";
beforeAll(async () => {
  whole = await randomContainer(WIDE_KIMI);
});

async function logitsOf(folder) {
  await using model = await Model.open(folder, { exact: true });
  chatFormat(model.files);
  return await model.session().eval(randomTokens(40, 512));
}

async function expectRefusal(damage, message, prepare = () => {}) {
  const folder = copyOf(whole);
  prepare(folder);
  damage(folder);
  const error = await logitsOf(folder).catch((error) => error);
  expect(error).toBeInstanceOf(WasteError);
  expect(error.message).toMatch(message);
}

const remove = (name) => (folder) => fs.rmSync(path.join(folder, name));
const truncate = (name, bytes) => (folder) => editFile(folder, name, (content) => content.subarray(0, -bytes));
const manifest = (edit) => (folder) => editJson(folder, "manifest.json", edit);
const entry = (m, suffix) => m.trunk.find(({ name }) => name.endsWith(suffix));
const inTensor = (suffix, edit) => (folder) =>
  editFile(folder, "trunk.bin", (bytes) => edit(bytes, entry(readJson(folder, "manifest.json"), suffix)));
const inRecords = (edit) => (folder) =>
  editFile(folder, "experts-L1.bin", (bytes) => {
    for (let at = 0; at < bytes.length; at += bytes.length / 8) edit(bytes.subarray(at));
  });

/** Makes it a container as the C engine's converter writes them. */
const dropChecksums = manifest((m) => {
  delete m.checksums;
  for (const tensor of m.trunk) delete tensor.crc32;
});

test.each([
  ["no manifest", remove("manifest.json"), /has no manifest.json/],
  ["a cut manifest", truncate("manifest.json", 100), /manifest.json is not valid JSON/],
  ["no version", manifest((m) => delete m.format_version), /no format_version/],
  ["a later version", manifest((m) => Object.assign(m, { format_version: 2 })), /format version 2/],
  ["a bank outside the folder", manifest((m) => Object.assign(m.layers[1], { file: "../x" })), /bare file name/],
  ["a missing bank entry", manifest((m) => delete m.layers[2]), /layer 2 has experts/],
  [
    "a bank for a dense layer",
    manifest((m) => Object.assign(m.layers, { 0: m.layers[1] })),
    /layer 0, which has no experts/,
  ],
  ["a wrong bank size", manifest((m) => Object.assign(m.layers[1], { bytes: 32768 })), /experts-L1.bin is listed with/],
  [
    "codebooks past the file",
    manifest((m) => Object.assign(m.layers[1], { codebook_base: 900 })),
    /codebook 900 is missing/,
  ],
  ["another index block", manifest((m) => Object.assign(m.expert_quant, { index_block: 32 })), /index_block/],
  ["a missing tensor", manifest((m) => m.trunk.pop()), /needs the tensor model.norm.weight/],
  [
    "an unknown tensor",
    manifest((m) => m.trunk.push({ ...m.trunk[0], name: "mystery" })),
    /does not explain the tensor mystery/,
  ],
  ["a wrong shape", manifest((m) => entry(m, "f_a_proj.weight").shape.reverse()), /f_a_proj.weight has the shape/],
  ["an offset past the end", manifest((m) => Object.assign(m.trunk[3], { off: 2 ** 40 })), /trunk.bin is truncated/],
  ["a negative offset", manifest((m) => Object.assign(m.trunk[3], { off: -4 })), /trunk.3.off/],
  [
    "a format that belies the size",
    manifest((m) => Object.assign(entry(m, "mlp.up_proj.weight"), { fmt: 7 })),
    /up_proj.weight is listed with \d+ bytes/,
  ],
  [
    "a flipped bit in a format's name",
    (folder) => editFile(folder, "manifest.json", (bytes) => String(bytes).replace("VQ3R", "WQ3R")),
    /manifest.json is damaged/,
  ],
  ["an absurd config", manifest((m) => Object.assign(m.config, { num_hidden_layers: 1e9 })), /num_hidden_layers/],
  [
    "more experts chosen than exist",
    manifest((m) => Object.assign(m.config, { num_experts_per_token: 9 })),
    /num_experts_per_token/,
  ],
  [
    "a flipped bit in the trunk",
    inTensor("q_proj.weight", (bytes, { off }) => bytes.writeUInt8(bytes[off + 9] ^ 1, off + 9)),
    /q_proj.weight is damaged/,
  ],
  [
    "a flipped bit in the embedding",
    inTensor("embed_tokens.weight", (bytes, { off }) => bytes.writeUInt8(bytes[off] ^ 1, off)),
    /embed_tokens.weight is damaged/,
  ],
  [
    "a flipped bit in a codebook",
    (folder) => editFile(folder, "codebooks.bin", (bytes) => bytes.writeUInt8(bytes[99] ^ 1, 99)),
    /codebooks.bin is damaged/,
  ],
  [
    "a flipped bit in a record",
    inRecords((record) => record.writeUInt8(record[500] ^ 1, 500)),
    /of layer 1 .* checksum/,
  ],
  ["a record of another expert", inRecords((record) => record.writeUInt8(record[6] ^ 1, 6)), /of layer 1 .* header/],
  ["a record in another known format", inRecords((record) => record.writeUInt8(8, 8)), /of layer 1 .* header/],
  ["a record with a moved section", inRecords((record) => record.writeUInt32LE(2 ** 31, 28)), /of layer 1 .* header/],
])("%s", (_, damage, message) => expectRefusal(damage, message));

test.each([
  ["a tensor", manifest((m) => Object.assign(m.trunk[0], { fmt: 13, group: 32 }))],
  ["a tensor, by a reserved number", manifest((m) => Object.assign(m.trunk[0], { fmt: 1 }))],
  ["the experts, by number", manifest((m) => Object.assign(m.expert_quant, { fmt: 13 }))],
  ["the experts, by name", manifest((m) => Object.assign(m.expert_quant, { fmt: "TCQ3", vec_dim: 16 }))],
  ["a record", inRecords((record) => record.writeUInt8(13, 8))],
])("an unknown format of %s needs a newer waste", (_, change) => expectRefusal(change, /needs a newer waste/));

describe.each([
  ["with checksums", () => {}],
  ["without checksums", dropChecksums],
])("%s", (_, prepare) => {
  test.each([
    ["no trunk", remove("trunk.bin"), /trunk.bin: no such file/],
    ["a cut trunk", truncate("trunk.bin", 1), /trunk.bin is truncated/],
    ["no bank", remove("experts-L2.bin"), /experts-L2.bin: no such file/],
    ["a cut bank", truncate("experts-L2.bin", 4096), /experts-L2.bin is truncated/],
    ["cut codebooks", truncate("codebooks.bin", 10), /codebooks.bin/],
    ["a tokenizer cut in a line", truncate("tokenizer.model", 7), /tokenizer.model/],
    ["a tokenizer cut after a line", truncate("tokenizer.model", 9), /tokenizer.model/],
    [
      "an offset into another tensor",
      manifest((m) => Object.assign(m.trunk[3], { off: m.trunk[4].off })),
      /overlap|is damaged/,
    ],
    [
      "a zeroed page of the head",
      inTensor("lm_head.weight", (bytes, t) => bytes.fill(0, t.off + 100, t.off + 4196)),
      /lm_head.weight is damaged/,
    ],
    [
      "a zeroed codebook",
      (folder) => editFile(folder, "codebooks.bin", (bytes) => bytes.fill(0, 16, 4112)),
      /codebooks.bin/,
    ],
    [
      "markup that the tokenizer lacks",
      (folder) => fs.writeFileSync(path.join(folder, "chat.json"), '{"open": "<|open|>"}'),
      /no control token/,
    ],
    ["no specials", remove("specials.json"), /specials.json/],
    [
      "a cut chat.json",
      (folder) => fs.writeFileSync(path.join(folder, "chat.json"), '{"user": ["a"'),
      /chat.json is not valid JSON/,
    ],
    [
      "a zeroed norm",
      inTensor("model.norm.weight", (bytes, t) => bytes.fill(0, t.off, t.off + t.bytes)),
      /trunk.bin: model.norm.weight is damaged/,
    ],
    [
      "a zeroed page",
      inTensor("k_proj.weight", (bytes, t) => bytes.fill(0, t.off + 5000, t.off + 9096)),
      /trunk.bin: .*k_proj.weight is damaged/,
    ],
    [
      "a NaN weight",
      inTensor("dt_bias", (bytes, t) => bytes.writeFloatLE(NaN, t.off + 8)),
      /trunk.bin: .*dt_bias is damaged/,
    ],
    [
      "an infinite scale",
      inTensor("lm_head.weight", (bytes, t) => bytes.writeUInt16LE(0x7c00, t.scale_off + 6)),
      /trunk.bin: lm_head.weight is damaged/,
    ],
  ])("%s", (_, damage, message) => expectRefusal(damage, message, prepare));
});

test("logits that overflow are never returned", () =>
  expectRefusal(
    inTensor("model.norm.weight", (bytes, t) => bytes.fill(0x7f, t.off, t.off + t.bytes)),
    /not finite/,
    dropChecksums,
  ));

test("what the format allows still opens: odd offsets, a wrapped config, a BOM, the other name of the rank file", async () => {
  const folder = copyOf(whole);
  dropChecksums(folder);
  editFile(folder, "trunk.bin", (bytes) => Buffer.concat([Buffer.alloc(4093), bytes]));
  editJson(folder, "manifest.json", (m) => {
    for (const tensor of m.trunk)
      Object.assign(tensor, {
        name: `language_model.${tensor.name}`,
        off: tensor.off + 4093,
        scale_off: tensor.scale_off && tensor.scale_off + 4093,
      });
    Object.assign(m, {
      config: { text_config: { ...m.config, mla_use_output_gate: false } },
      tensor_prefix: undefined,
      expert_quant: {},
    });
  });
  editFile(folder, "manifest.json", (bytes) => `\ufeff${bytes}`);
  fs.renameSync(path.join(folder, "tokenizer.model"), path.join(folder, "tiktoken.model"));
  expect(await logitsOf(folder)).toEqual(await logitsOf(whole));
});

test.each(["openSync", "readSync"])("a filesystem that refuses direct I/O at %s gets buffered reads", (refusing) => {
  const refuse = () => {
    throw Object.assign(new Error("invalid argument"), { code: "EINVAL" });
  };
  const { openSync, readSync } = fs;
  using _open = spyOn(fs, "openSync").mockImplementation((file, flags) =>
    refusing === "openSync" && flags & fs.constants.O_DIRECT ? refuse() : openSync(file, "r"),
  );
  using _read = spyOn(fs, "readSync").mockImplementation(refuse);
  const { fd, direct } = openWeights(path.join(whole, "trunk.bin"));
  expect([direct, readSync(fd, new Uint8Array(7), 0, 7, 3)]).toEqual([false, 7]);
  fs.closeSync(fd);
});
