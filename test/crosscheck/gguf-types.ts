// For gguf_types.py: prints random bytes of each of GGUF's quantised types, and the weights that each tier finds in them.

import { Compute } from "../../src/native/compute.ts";
import { BLOCK_TYPES } from "../../src/native/formats/block-types.ts";
import { Arena } from "../../src/native/memory.ts";
import { dequantize } from "../../src/native/ops/encode.ts";
import { Tensor } from "../../src/native/tensor.ts";
import { Random } from "../../src/util/random.ts";
import { randomBlocks } from "../support/gguf-blocks.ts";
import { TIERS } from "../support/helpers.ts";

const [ROWS, COLS] = [Number(process.argv[2]), 512];
const cpus = TIERS.map((kernels) => new Compute(kernels, { threads: 1, exact: true }));
const base64 = ({ buffer, byteOffset, byteLength }) => Buffer.from(buffer, byteOffset, byteLength).toString("base64");

for (const [format, { id }] of Object.entries(BLOCK_TYPES)) {
  const arena = new Arena();
  const w = randomBlocks(arena, format, ROWS, COLS, new Random(id));
  const out = Tensor.allocate(arena, ROWS, COLS);
  const tiers = cpus.map((cpu) => {
    dequantize(cpu, out, w);
    return [cpu.kernels.tier, base64(out.values())];
  });
  console.log(JSON.stringify({ format, id, bytes: base64(w.storage.data.bytes), tiers }));
}
