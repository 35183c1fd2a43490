import { expect, test } from "bun:test";
import { digestOf } from "../../src/batch/items.ts";
import { parseExactly } from "../../src/chat/json.ts";

const digestWith = (source) => digestOf("hi", { schema: parseExactly(source) });

test("schemas that differ only past a double's digits give different digests", () => {
  expect(digestWith('{"enum": [1234567890123456789]}')).not.toBe(digestWith('{"enum": [1234567890123456788]}'));
});

test("a schema whose numbers fit doubles gives the digest that stored results have", () => {
  const stored = Bun.SHA256.hash('["hi",{"schema":{"enum":[1,1000,0.1]}}]', "hex").slice(0, 16);
  expect(digestWith('{"enum": [1.0, 1e3, 0.10]}')).toBe(stored);
});
