import { expect, test } from "bun:test";
import fs from "node:fs";
import * as fc from "fast-check";
import { Tiktoken } from "tiktoken/lite";
import { openTokenizer } from "../../src/index.ts";
import { splitPieces } from "../../src/tokenizer/kimi.ts";
import { BYTE_RANKS } from "../support/checkpoints.ts";
import { freshPath } from "../support/helpers.ts";

// The official pattern, for the Rust engine inside tiktoken.
const UP = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`;
const LOW = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]`;
const [LEAD, TAIL] = [String.raw`[^\r\n\p{L}\p{N}]?`, "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"];
const PATTERN = String.raw`[\p{Han}]+|${LEAD}${UP}*${LOW}+${TAIL}|${LEAD}${UP}+${LOW}*${TAIL}|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;

// Any two of these are a token, so a wrong split changes the ids.
const ALPHABET = [..."aeslLTSſ'  \n\r\t\u00a0\u0085\ufeff.，你好の12٣é\u0301Ж🙂\0"];
const tokens = new Set(
  ALPHABET.flatMap((a) => [a, ...ALPHABET.map((b) => a + b), a.repeat(4)]).flatMap((text) => {
    const bytes = Buffer.from(text);
    return Array.from({ length: bytes.length - 1 }, (_, i) => bytes.subarray(0, i + 2).toString("base64"));
  }),
);
const RANKS = BYTE_RANKS + [...tokens].map((token, i) => `${token} ${256 + i}\n`).join("");

function open(content) {
  const file = freshPath("ranks");
  fs.writeFileSync(file, content);
  return openTokenizer(file);
}

const tokenizer = open(RANKS);
const oracle = new Tiktoken(RANKS, {}, PATTERN);
const official = (text) => [...oracle.encode_ordinary(text)];

test("agrees with tiktoken on mixed scripts", () => {
  const texts = fc.string({ unit: fc.constantFrom(...ALPHABET), maxLength: 40, size: "max" });
  const agrees = (text) => {
    expect(tokenizer.encode(text)).toEqual(official(text));
    expect(tokenizer.decode(tokenizer.encode(text))).toBe(text);
  };
  fc.assert(fc.property(texts, agrees), { seed: 1, numRuns: 3000 });
});

test.each([
  ["parseHTTPReply", ["parse", "HTTPReply"]],
  ["a\u00a0word", ["a", "\u00a0word"]],
  ["١٢٣٤", ["١٢٣", "٤"]],
  [" 你好，世界", [" ", "你好", "，", "世界"]],
])("splits %j", (text, pieces) => expect(splitPieces(text)).toEqual(pieces));

test("long runs and long input are cut where the official code cuts them", () => {
  for (const unit of ["a", "L", " ", "\n", "の"]) {
    const run = official(`e${unit.repeat(24_999)}`);
    const [text, expected] = unit.trim()
      ? [`e${unit.repeat(25_002)}`, [...run, ...official(unit.repeat(3))]]
      : [unit.repeat(25_003), [...official(unit.repeat(25_000)), ...official(unit.repeat(3))]];
    expect(tokenizer.encode(text)).toEqual(expected);
  }
  const long = "🙂 aaaa".repeat(70_000);
  const points = [...long];
  expect(tokenizer.encode(long)).toEqual(
    [points.slice(0, 400_000), points.slice(400_000)].flatMap((part) => official(part.join(""))),
  );
});

test("only markup mode gives control tokens", () => {
  const id = tokenizer.size - 1;
  const text = `a<|reserved_token_${id}|>e`;
  expect(tokenizer.encodeMarkup(text)).toEqual([97, id, 101]);
  expect(tokenizer.encode(text)).toEqual(official(text));
  expect(tokenizer.decode([97, id, 101])).toBe(text);
});

test("half an emoji costs only itself", () =>
  expect(tokenizer.decode(tokenizer.encode("a\ud83d\0b"))).toBe("a\ufffd\0b"));

test("a rank file may have a BOM and CRLF, but no gap or repeat", () => {
  expect(open(`\ufeff${RANKS.replaceAll("\n", "\r\n")}`).encode("aaaa 你好")).toEqual(official("aaaa 你好"));
  for (const bad of ["", `${BYTE_RANKS}YWE= 257`, `${BYTE_RANKS}YWE= 3`, "YQ== 0"])
    expect(() => open(bad)).toThrow("not a whole tiktoken rank file");
});
