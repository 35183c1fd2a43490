import { expect, test } from "bun:test";
import fs from "node:fs";
import { digestOf } from "../../src/batch/items.ts";
import { Results } from "../../src/batch/results.ts";
import { parseExactly } from "../../src/chat/json.ts";
import { freshPath } from "../support/helpers.ts";

const digestWith = (source) => digestOf("hi", { schema: parseExactly(source) });

test("schemas that differ only past a double's digits give different digests", () => {
  expect(digestWith('{"enum": [1234567890123456789]}')).not.toBe(digestWith('{"enum": [1234567890123456788]}'));
});

test("a schema whose numbers fit doubles gives the digest that stored results have", () => {
  const stored = Bun.SHA256.hash('["hi",{"schema":{"enum":[1,1000,0.1]}}]', "hex").slice(0, 16);
  expect(digestWith('{"enum": [1.0, 1e3, 0.10]}')).toBe(stored);
});

test("a stored result whose digest has the schema's numbers rounded still stands", () => {
  const [source, file] = ['{"maximum": 9223372036854775807}', freshPath()];
  const item = { id: "1", digest: digestWith(source) };
  fs.writeFileSync(
    file,
    `${JSON.stringify({ input_digest: digestOf("hi", { schema: JSON.parse(source) }), id: "1" })}\n`,
  );
  using results = new Results(file, [item], "m", parseExactly(source));
  expect(results.done.has(item)).toBe(true);
});
