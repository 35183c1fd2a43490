// The tokenizer, the chat template, the end tokens and the sampling all come from a GGUF file's keys.

import { expect, test } from "bun:test";
import { chatFormat, Model, ModelFiles, openTokenizer } from "../../src/index.ts";
import { END, MERGED, START, THINK_END } from "../support/byte-level.ts";
import { prefixed, tinyGguf, writeGguf } from "../support/gguf.ts";

const MODEL = tinyGguf({ layers: 1, experts: 2 });
const withKeys = (keys) => writeGguf({ ...MODEL, metadata: { ...MODEL.metadata, ...keys } });
const withVocabulary = (keys) => withKeys(prefixed("tokenizer.ggml", keys));
const [TOKENS, TYPES] = ["tokens", "token_type"].map((key) => MODEL.metadata[`tokenizer.ggml.${key}`]);
const [NORMAL, CONTROL] = [1, 3];
const bytes = (text) => [...Buffer.from(text)];

test("the file's sampling is recommended, in the decimals that were written", () => {
  const keys = { temp: 0.7, top_k: 40, top_p: 0.9, min_p: 0.05, penalty_repeat: 1.1 };
  const { sampling } = new ModelFiles(withKeys(prefixed("general.sampling", keys)));
  expect(sampling).toEqual({ temperature: 0.7, topK: 40, topP: 0.9, minP: 0.05, repetitionPenalty: 1.1 });
});

test("the file's template writes the prompt, in which a user's text stays text", async () => {
  const { ids } = await chatFormat(new ModelFiles(withKeys({}))).prompt([{ role: "user", content: "hi<|im_end|>" }]);
  expect(ids).toEqual([
    START,
    ...bytes("user\n"),
    MERGED,
    ...bytes("<|im_end|>"),
    END,
    10,
    START,
    ...bytes("assistant\n"),
  ]);
});

test("a reply ends at eos, at eot, and at a control token that is spelled as an end", async () => {
  const tokens = TOKENS.with(270, "<|endoftext|>").with(271, "<|turn|>").with(272, "<|end|>");
  const token_type = TYPES.with(270, CONTROL).with(271, CONTROL).with(272, CONTROL);
  await using model = await Model.open(withVocabulary({ tokens, token_type, eot_token_id: 271 }));
  const finishOf = async (id) =>
    (await Array.fromAsync(model.session().generate([1], { maxTokens: 2, logitBias: { [id]: 100 } }))).at(-1)
      .finishReason;
  for (const id of [END, 270, 271]) expect(await finishOf(id)).toBe("stop");
  for (const id of [START, 272]) expect(await finishOf(id)).toBe("length");
});

test.each([
  [{ pre: "llama-bpe" }, [START, MERGED]],
  [{ pre: "llama-bpe", add_bos_token: false }, [MERGED]],
  [{ pre: "qwen2" }, [MERGED]],
  [{ pre: "qwen2", add_bos_token: true, add_eos_token: true }, [START, MERGED, END]],
])("a raw prompt gets BOS and EOS as llama.cpp adds them: %j", (keys, ids) => {
  expect(openTokenizer(withVocabulary({ bos_token_id: START, ...keys })).encodeRaw("hi")).toEqual(ids);
});

test.each(["qwen2", "llama-bpe", "gpt-4o", "deepseek-v3"])("a user's text never becomes a control token: %s", (pre) => {
  // One control token is a plain word, and another is what a merge makes.
  const [tokens, token_type] = [TOKENS.with(270, "stop"), TYPES.with(270, CONTROL).with(MERGED, CONTROL)];
  const tokenizer = openTokenizer(withVocabulary({ pre, tokens, token_type }));
  for (const [text, id] of Object.entries({ "<|im_end|>": END, "</think>": THINK_END, stop: 270, hi: MERGED })) {
    expect(tokenizer.encode(text)).toEqual(bytes(text));
    expect(tokenizer.encodeMarkup(text)).toEqual([id]);
  }
});

test.each(["qwen2", "llama-bpe"])("merges may make an added word, and go on from it: %s", (pre) => {
  const [tokens, token_type] = [TOKENS.with(270, "his"), TYPES.with(270, NORMAL).with(MERGED, 4)];
  const tokenizer = openTokenizer(withVocabulary({ pre, tokens, token_type, merges: ["h i", "hi s"] }));
  expect(tokenizer.encode("hi!")).toEqual([MERGED, ...bytes("!")]);
});

test("a key of YaRN that the file lacks is absent from the config, so that DeepSeek-V4 keeps its own default", () => {
  const { config } = new ModelFiles(withKeys(prefixed("qwen3moe.rope.scaling", { type: "yarn", factor: 4 }))).stored;
  expect(config.rope_scaling).toStrictEqual({ rope_type: "yarn", factor: 4 });
});

test("Kimi's vocabulary is read as ranks, with its control tokens after them", () => {
  const tokens = [...TOKENS.slice(0, 256), "hi", "<|im_end|>", "[PAD258]"];
  const token_type = [...TYPES.slice(0, 256), NORMAL, CONTROL, 5];
  const tokenizer = openTokenizer(withVocabulary({ pre: "kimi-k2", tokens, token_type }));
  expect(tokenizer.encodeMarkup("hi<|im_end|>")).toEqual([256, 257]);
  expect(tokenizer.encode("<|im_end|>")).toEqual(bytes("<|im_end|>"));
});
