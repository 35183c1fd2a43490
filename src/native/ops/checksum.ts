// CRC-32 on all the pool's threads (c/crc.c).

import { shiftCrc } from "../../util/crc.ts";
import { KIB } from "../../util/units.ts";
import type { Arena, Block } from "../memory.ts";
import type { Dispatcher } from "../pool/dispatcher.ts";
import { Tensor, within } from "../tensor.ts";

/** As in c/crc.c. */
const STEP = 128;
const PART_BYTES = 128 * KIB;
/** The parts that one job's arguments have room for, which is also the most blocks. */
const MAX_PARTS = 2048;

/** Launches the CRCs of some blocks as one job, and gives a function that waits for them. */
export type StartCrcs = (blocks: readonly Block[]) => () => number[];

export const serialCrcs: StartCrcs = (blocks) => () => blocks.map(({ bytes }) => Bun.hash.crc32(bytes));

/** The results of one call must be taken before the next call. */
export function poolCrcs(dispatcher: Dispatcher, arena: Arena): StartCrcs {
  const cpu = dispatcher.with({ isAsync: true });
  const { crcWidth } = cpu.kernels;
  if (crcWidth === 0) return serialCrcs;
  const memory = arena.allocate(4 * MAX_PARTS).withOwnFence();
  const output = Tensor.over(memory, MAX_PARTS, 1);
  return (blocks) => {
    within(0, blocks.length, MAX_PARTS, "blocks");
    const mostParts = Math.floor(MAX_PARTS / blocks.length);
    const args = cpu.args.at().int(crcWidth);
    let tasks = 0;
    const cuts = blocks.map((block) => {
      const partBytes = Math.max(PART_BYTES, 2 ** Math.ceil(Math.log2(block.length / mostParts)));
      // The odd bytes come first, and then the one part that is short.
      const odd = block.length % STEP;
      const lengths: number[] = [];
      for (let at = odd, length = 0; at < block.length; at += length) {
        length = (block.length - at) % partBytes || partBytes;
        lengths.push(length);
        args.int(block.address + at).int(length);
        args.int(args.addressOf(output, tasks++));
      }
      return { start: block.bytes.subarray(0, odd), lengths };
    });
    cpu.run("crc", tasks);
    return () => {
      memory.fence.wait();
      const remainders = memory.ints();
      let task = 0;
      const append = (crc: number, length: number): number => shiftCrc(crc, length) ^ remainders[task++];
      return cuts.map(({ start, lengths }) => ~lengths.reduce(append, ~Bun.hash.crc32(start)) >>> 0);
    };
  };
}
