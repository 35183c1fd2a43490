// What waste cannot run is refused from the header, by name. Any damage to a header gives a WasteError, quickly.
// WASTE_FUZZ is the number of inputs for each fuzzing test.

import { expect, test } from "bun:test";
import fs from "node:fs";
import * as fc from "fast-check";
import { chatFormat, ModelFiles, WasteError } from "../../src/index.ts";
import { MIB } from "../../src/util/units.ts";
import { ggufBytes, ggufShards, tinyGguf, u32, u64, writeFiles, writeGguf } from "../support/gguf.ts";

const MODEL = tinyGguf({ layers: 1, experts: 2 });
const BYTES = ggufBytes(MODEL);
const changed = (keys, tensors) =>
  ggufBytes({ metadata: { ...MODEL.metadata, ...keys }, tensors: { ...MODEL.tensors, ...tensors } });
const withHead = (fields) => changed({}, { "output.weight": { ...MODEL.tensors["output.weight"], ...fields } });
const patched = (at, bytes) => Buffer.from(BYTES).fill(bytes, at, at + bytes.length);
const vector = { shape: [8], data: new Float32Array(8) };

function refusalOf(file) {
  try {
    new ModelFiles(file);
  } catch (error) {
    expect(error).toBeInstanceOf(WasteError);
    return error;
  }
  throw new Error("the file was accepted");
}

const UNSUPPORTED = [
  ["IQ1_S, which waste does not run", withHead({ type: 19 })],
  ["IQ1_M", withHead({ type: 29 })],
  ["TQ2_0", withHead({ type: 35 })],
  ["IQ4_K, which only ik_llama.cpp runs", withHead({ type: 139 })],
  ["number 9999", withHead({ type: 9999 })],
  ['the architecture "gemma3"', changed({ "general.architecture": "gemma3" })],
  ['the architecture "\\u001b[2J"', changed({ "general.architecture": "\u001b[2J" })],
  ['the pre-tokenizer "falcon"', changed({ "tokenizer.ggml.pre": "falcon" })],
  ["names no pre-tokenizer", changed({ "tokenizer.ggml.pre": undefined })],
  ["SentencePiece", changed({ "tokenizer.ggml.model": "llama" })],
  ["a LoRA adapter", changed({ "general.type": "adapter" })],
  ["an mmproj file", changed({ "general.architecture": "clip" })],
  ["an importance matrix", changed({ "general.type": "imatrix" })],
  ["final_logit_softcapping", changed({ "qwen3moe.final_logit_softcapping": 30 })],
  ["a sliding window", changed({ "qwen3moe.attention.sliding_window": 16 })],
  ["llama3", changed({}, { "rope_freqs.weight": vector })],
  ['"blk.0.ffn_up.bias" belongs to a variant', changed({}, { "blk.0.ffn_up.bias": vector })],
  ["version 1", patched(4, u32(1))],
  ["big-endian", patched(4, u32(3 << 24))],
];

const MALFORMED = [
  ["not a GGUF file", Buffer.alloc(0)],
  ["not a GGUF file", Buffer.from("<html>404</html>")],
  ["its header runs past the file's end", BYTES.subarray(0, 1000)],
  ["lies past its end", BYTES.subarray(0, -100)],
  ["lies past its end", withHead({ shape: [2 ** 60, 256] })],
  ["it claims 1099511627776 tensors", patched(8, u64(2 ** 40))],
  ["its header runs past the file's end", patched(24, u64(2n ** 64n - 1n))],
  ["no whole Q6_K blocks", withHead({ shape: [288, 128] })],
  ["output.weight has the shape [289,256]", withHead({ shape: [289, 256] })],
  ["the tensor blk.1.attn_norm.weight, which is not there", changed({ "qwen3moe.block_count": 2 })],
  ["lacks the key qwen3moe.block_count", changed({ "qwen3moe.block_count": undefined })],
  ["qwen3moe.embedding_length is not", changed({ "qwen3moe.embedding_length": "wide" })],
];

for (const [code, cases] of Object.entries({ unsupported: UNSUPPORTED, malformed: MALFORMED }))
  test.each(cases)(`${code}: %s`, (words, bytes) => {
    const [file] = writeFiles({ "model.gguf": bytes });
    const { code: actual, message } = refusalOf(file);
    expect([actual, message, message]).toEqual([code, expect.stringContaining(words), expect.stringContaining(file)]);
  });

test("a shard that is missing, renamed or of another split is named", () => {
  const shards = writeFiles(ggufShards(MODEL, 3));
  const [, ofAnother] = Object.values(ggufShards(MODEL, 2));
  const [renamed] = writeFiles({ "model.gguf": fs.readFileSync(shards[0]) });
  expect(refusalOf(renamed).message).toContain("its name must be NAME-00001-of-00003.gguf");
  fs.writeFileSync(shards[1], ofAnother);
  expect(refusalOf(shards[0]).message).toContain(`${shards[1]} is shard 2 of 2`);
  fs.rmSync(shards[1]);
  expect(refusalOf(shards[0]).message).toContain(`the shard ${shards[1]} is missing`);
});

/** Each file must open as far as a chat's prompt, or fail with a WasteError. */
async function fuzz(files) {
  const [file, memory, outcomes] = [writeGguf(MODEL), process.memoryUsage.rss(), new Set()];
  const survives = async (bytes) => {
    fs.writeFileSync(file, bytes);
    const start = performance.now();
    try {
      const opened = new ModelFiles(file);
      expect(opened.plan.total).toBeFinite();
      opened.tokenizer?.decode(opened.tokenizer.encodeRaw("hi there"));
      opened.recommendedSampling(false);
      await chatFormat(opened)?.prompt([{ role: "user", content: "hi" }]);
      outcomes.add("opened");
    } catch (error) {
      if (!(error instanceof WasteError)) throw error;
      outcomes.add("refused");
    }
    expect(performance.now() - start).toBeLessThan(3000);
    expect(process.memoryUsage.rss() - memory).toBeLessThan(512 * MIB);
  };
  const settings = { numRuns: Number(process.env.WASTE_FUZZ ?? 400), seed: Number(process.env.WASTE_FUZZ_SEED ?? 1) };
  await fc.assert(fc.asyncProperty(files, survives), { ...settings, endOnFailure: true, verbose: false });
  expect(outcomes).toEqual(new Set(["opened", "refused"]));
}

const COUNTS = [0, 1, 3, 255, 65536, 2 ** 31, 2 ** 32 - 1];

test("fuzzing: a header's bytes, counts and offsets", async () => {
  const tensorsAt = BYTES.indexOf("token_embd.weight");
  const [keysEnd, headerEnd] = [BYTES.indexOf("tokenizer.ggml.tokens") + 64, BYTES.indexOf("ffn_down_exps") + 64];
  // The vocabulary is most of the header, so the keys before it and the tensors after it get shares of their own.
  const spans = [
    [0, keysEnd],
    [keysEnd, tensorsAt],
    [tensorsAt, headerEnd],
  ];
  const place = fc.oneof(...spans.map(([min, max]) => fc.noBias(fc.integer({ min, max }))));
  const huge = fc.constantFrom(...[...COUNTS, 2 ** 53, 2n ** 63n, 2n ** 64n - 1n].map(u64), ...COUNTS.map(u32));
  const patch = fc.oneof(huge, fc.uint8Array({ minLength: 1, maxLength: 2 }));
  await fuzz(fc.tuple(place, patch).map(([at, bytes]) => patched(at, bytes)));
});

const ABSURD = [
  ...COUNTS,
  -1,
  0.5,
  1e30,
  NaN,
  Infinity,
  true,
  "",
  "yarn",
  "__proto__",
  [],
  [0, 1],
  ["a", "b"],
  undefined,
];

test("fuzzing: absurd values of keys", async () => {
  const more = ["general.sampling.temp", "general.sampling.top_k", "split.count", "split.no"];
  const own = ["nextn_predict_layers", "rope.dimension_count", "rope.scaling.type", "rope.scaling.factor"];
  const roles = ["bos_token_id", "eot_token_id", "add_bos_token"].map((key) => `tokenizer.ggml.${key}`);
  const keys = fc.constantFrom(
    ...Object.keys(MODEL.metadata),
    ...more,
    ...own.map((key) => `qwen3moe.${key}`),
    ...roles,
  );
  const entries = fc.array(fc.tuple(keys, fc.constantFrom(...ABSURD)), { minLength: 1, maxLength: 2 });
  await fuzz(entries.map((each) => changed(Object.fromEntries(each))));
});
