// Conversions of released data: K3's whole index, and its real weights.

import { describe, expect, test } from "bun:test";
import fs from "node:fs";
import path from "node:path";
import { estimateConversion } from "../../src/index.ts";
import { freshPath, SHARED } from "../support/helpers.ts";

/** Every shard of K3, with its real header and holes for the weights. */
function hollowK3() {
  const [data, folder] = [path.join(SHARED, "data/k3"), freshPath("k3")];
  fs.mkdirSync(folder);
  for (const name of ["config.json", "preprocessor_config.json"])
    fs.copyFileSync(path.join(data, name), path.join(folder, name));
  const index = Bun.gunzipSync(fs.readFileSync(path.join(data, "model.safetensors.index.json.gz")));
  fs.writeFileSync(path.join(folder, "model.safetensors.index.json"), index);
  const lines = fs.readFileSync(path.join(data, "tensors.tsv"), "utf8").trim().split("\n").slice(1);
  const kinds = new Map(
    lines
      .map((line) => line.split("\t"))
      .map(([name, dtype, shape]) => [name, { dtype, shape: shape.split(",").map(Number) }]),
  );
  const shards = Map.groupBy(
    Object.entries(JSON.parse(Buffer.from(index).toString()).weight_map),
    ([, shard]) => shard,
  );
  for (const [shard, names] of shards) {
    const header = {};
    let end = 0;
    for (const [name] of names) {
      const { dtype, shape } = kinds.get(name.replace(/experts\.\d+/, "experts.{e}"));
      const bytes = shape.reduce((a, b) => a * b, { U8: 1, BF16: 2, F32: 4 }[dtype]);
      header[name] = { dtype, shape, data_offsets: [end, end + bytes] };
      end += bytes;
    }
    const json = Buffer.from(JSON.stringify(header));
    fs.writeFileSync(
      path.join(folder, shard),
      Buffer.concat([new Uint8Array(BigUint64Array.of(BigInt(json.length)).buffer), json]),
    );
    fs.truncateSync(path.join(folder, shard), 8 + json.length + end);
  }
  return folder;
}

describe.skipIf(!SHARED)("released data", () => {
  test("K3's real index is surveyed, and predicts 982 GiB", async () => {
    const { containerBytes, sourceBytes } = await estimateConversion(hollowK3(), freshPath());
    expect(sourceBytes).toBe(1_560_860_324_864);
    expect(containerBytes / 2 ** 30 / 982).toBeWithin(0.99, 1.01);
  });
});
