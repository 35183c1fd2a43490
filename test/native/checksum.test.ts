import { expect, test } from "bun:test";
import zlib from "node:zlib";
import { Compute } from "../../src/native/compute.ts";
import { Arena } from "../../src/native/memory.ts";
import { poolCrcs } from "../../src/native/ops/checksum.ts";
import { Random } from "../../src/util/random.ts";
import { KIB } from "../../src/util/units.ts";
import { TIERS } from "../support/helpers.ts";

const random = new Random(1);
const block = new Arena().allocate(700 * KIB);
block.bytes.set(block.bytes.map(() => 256 * random.next()));

for (const kernels of TIERS) {
  test(`${kernels.tier}: the pool's CRC is zlib's, at any length and at each width that the CPU has`, async () => {
    for (const crcWidth of new Set([kernels.crcWidth, Math.min(16, kernels.crcWidth)])) {
      await using cpu = await Compute.start({ ...kernels, crcWidth }, { threads: 2, exact: false });
      const startCrcs = poolCrcs(cpu, new Arena());
      const lengths = [0, 1, 127, 128, 129, 4048, 128 * KIB, 128 * KIB + 128, 650 * KIB + 7];
      const parts = lengths.map((length) => block.slice(length % 61, length));
      // So many blocks get larger parts.
      const many = Array(600).fill(parts.at(-1));
      for (const blocks of [parts, many, ...parts.map((part) => [part])])
        expect(startCrcs(blocks)()).toEqual(blocks.map(({ bytes }) => zlib.crc32(bytes)));
    }
  });
}
