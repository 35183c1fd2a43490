// Writes GGUF files, from nothing in src/ but the sizes of the quantised types.

import fs from "node:fs";
import path from "node:path";
import { BLOCK_TYPES } from "../../src/native/formats/block-types.ts";
import { Random } from "../../src/util/random.ts";
import { CHARACTERS, CHATML, END } from "./byte-level.ts";
import { randomBlockBytes } from "./gguf-blocks.ts";
import { freshPath } from "./helpers.ts";

const PLAIN_TYPES = { F32: 0, F16: 1, I32: 26, BF16: 30 };

const bytesOf = (values) => Buffer.from(values.buffer, values.byteOffset, values.byteLength);
export const u32 = (value) => bytesOf(Uint32Array.of(value));
export const u64 = (value) => bytesOf(BigUint64Array.of(BigInt(value)));
const text = (value) => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);

/** A whole number that is not negative is written as u32, and any other as f32. */
function encoderFor(values) {
  if (typeof values[0] === "string") return [8, text];
  if (typeof values[0] === "boolean") return [7, (value) => Buffer.of(Number(value))];
  if (values.every((value) => value === value >>> 0)) return [4, u32];
  return [6, (value) => bytesOf(Float32Array.of(value))];
}

function encodeValue(value) {
  const [type, encode] = encoderFor([value].flat());
  return Array.isArray(value)
    ? [u32(9), u32(type), u64(value.length), ...value.map(encode)]
    : [u32(type), encode(value)];
}

/** A tensor has a `shape`, outermost first, its `data`, and a `type` by name or number, which is F32 if absent. */
export function ggufBytes({ metadata, tensors = {} }) {
  const alignment = metadata["general.alignment"] ?? 32;
  const padding = (length) => Buffer.alloc((alignment - (length % alignment)) % alignment);
  const keys = Object.entries(metadata).filter(([, value]) => value !== undefined);
  const parts = [Buffer.from("GGUF"), u32(3), u64(Object.keys(tensors).length), u64(keys.length)];
  for (const [key, value] of keys) parts.push(text(key), Buffer.concat(encodeValue(value)));
  const data = [];
  let offset = 0;
  for (const [name, { shape, type = "F32", data: values }] of Object.entries(tensors)) {
    const id = PLAIN_TYPES[type] ?? BLOCK_TYPES[type]?.id ?? type;
    parts.push(text(name), u32(shape.length), ...shape.toReversed().map(u64), u32(id), u64(offset));
    data.push(bytesOf(values), padding(values.byteLength));
    offset += values.byteLength + data.at(-1).length;
  }
  const header = Buffer.concat(parts);
  return Buffer.concat([header, padding(header.length), ...data]);
}

/** The contents of each shard, by its name, as llama-gguf-split makes them. */
export function ggufShards({ metadata, tensors }, count, stem = "model") {
  const entries = Object.entries(tensors);
  const [each, digits] = [Math.ceil(entries.length / count), (number) => String(number).padStart(5, "0")];
  return Object.fromEntries(
    Array.from({ length: count }, (_, i) => {
      const split = { "split.no": i, "split.count": count, "split.tensors.count": entries.length };
      const own = Object.fromEntries(entries.slice(i * each, (i + 1) * each));
      const bytes = ggufBytes({ metadata: { ...(i === 0 && metadata), ...split }, tensors: own });
      return [`${stem}-${digits(i + 1)}-of-${digits(count)}.gguf`, bytes];
    }),
  );
}

export function writeGguf(model, file = `${freshPath()}.gguf`) {
  fs.writeFileSync(file, ggufBytes(model));
  return file;
}

export const prefixed = (prefix, entries) =>
  Object.fromEntries(Object.entries(entries).map(([key, value]) => [`${prefix}.${key}`, value]));

const ADDED = ["<|im_start|>", "<|im_end|>", "</think>", "hi", "<think>", "<tool_call>", "</tool_call>"];

/** The vocabulary and the template of byte-level.ts, padded to `size` tokens. */
export function tinyVocabulary(size) {
  const tokens = Array.from({ length: size }, (_, id) => CHARACTERS[id] ?? ADDED[id - 256] ?? `[PAD${id}]`);
  const typeOf = (token, id) =>
    id < 256 || token === "hi" ? 1 : token.startsWith("<|") ? 3 : token[0] === "<" ? 4 : 5;
  const keys = {
    model: "gpt2",
    pre: "qwen2",
    tokens,
    token_type: tokens.map(typeOf),
    merges: ["h i"],
    eos_token_id: END,
  };
  return { ...prefixed("tokenizer.ggml", keys), "tokenizer.chat_template": CHATML };
}

/** A small Qwen3-MoE of random weights, in a mix of types like that of Q4_K_M. Change its keys or tensors before writing it. */
export function tinyGguf({ seed = 1, layers = 2, experts = 8 } = {}) {
  const random = new Random(seed);
  const [hidden, vocab] = [256, 288];
  const floats = (mean, spread, ...shape) => ({
    shape,
    data: new Float32Array(shape.reduce((a, b) => a * b)).map(() => mean + spread * random.normal()),
  });
  const blocks = (type, ...shape) => ({
    shape,
    type,
    data: randomBlockBytes(
      type,
      shape.reduce((a, b) => a * b),
      random,
    ),
  });
  const layer = (index) =>
    prefixed(`blk.${index}`, {
      "attn_norm.weight": floats(1, 0.1, hidden),
      "attn_q.weight": blocks("Q4_K", 64, hidden),
      "attn_k.weight": blocks("Q4_K", 32, hidden),
      "attn_v.weight": blocks("Q6_K", 32, hidden),
      "attn_q_norm.weight": floats(1, 0.1, 16),
      "attn_k_norm.weight": floats(1, 0.1, 16),
      "attn_output.weight": blocks("Q8_0", hidden, 64),
      "ffn_norm.weight": floats(1, 0.1, hidden),
      "ffn_gate_inp.weight": floats(0, 0.1, experts, hidden),
      "ffn_gate_exps.weight": blocks("Q4_K", experts, 96, hidden),
      "ffn_up_exps.weight": blocks("Q4_K", experts, 96, hidden),
      "ffn_down_exps.weight": blocks(index % 2 ? "Q5_0" : "Q8_0", experts, hidden, 96),
    });
  return {
    metadata: {
      "general.architecture": "qwen3moe",
      ...prefixed("qwen3moe", {
        block_count: layers,
        context_length: 2048,
        embedding_length: hidden,
        feed_forward_length: 512,
        expert_feed_forward_length: 96,
        expert_count: experts,
        expert_used_count: 2,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": 16,
        "attention.value_length": 16,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 10000,
      }),
      ...tinyVocabulary(vocab),
    },
    tensors: Object.assign(
      {
        "token_embd.weight": blocks("Q4_K", vocab, hidden),
        "output_norm.weight": floats(1, 0.1, hidden),
        "output.weight": blocks("Q6_K", vocab, hidden),
      },
      ...Array.from({ length: layers }, (_, index) => layer(index)),
    ),
  };
}

/** The dense Qwen3 that has the first expert of each layer of `tinyGguf` as its MLP. */
export function tinyDenseGguf(options) {
  const { metadata, tensors } = tinyGguf({ ...options, experts: 1 });
  const keys = Object.entries(metadata).filter(([key]) => !key.includes(".expert_"));
  const dense = Object.entries(tensors).filter(([name]) => !name.includes("gate_inp"));
  return {
    metadata: {
      ...Object.fromEntries(keys.map(([key, value]) => [key.replace("qwen3moe", "qwen3"), value])),
      "general.architecture": "qwen3",
      "qwen3.feed_forward_length": 96,
    },
    tensors: Object.fromEntries(
      dense.map(([name, tensor]) => [name.replace("_exps", ""), { ...tensor, shape: tensor.shape.slice(-2) }]),
    ),
  };
}

/** Writes files, given by their names, into a new folder, and gives their paths. */
export function writeFiles(contents, folder = freshPath()) {
  fs.mkdirSync(folder, { recursive: true });
  return Object.entries(contents).map(([name, bytes]) => {
    fs.writeFileSync(path.join(folder, name), bytes);
    return path.join(folder, name);
  });
}
