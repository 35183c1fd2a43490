// For the kernels under AddressSanitizer, which knows nothing of arenas: puts poisoned bytes after every block.

import { dlopen } from "bun:ffi";
import { Arena } from "../../src/native/memory.ts";

const REDZONE = 256;
const { symbols } = dlopen(process.env.WASTE_ASAN, {
  __asan_poison_memory_region: { args: ["ptr", "usize"] },
});
const { allocate } = Arena.prototype;
/** Memory that went back to the runtime would still be poisoned. */
const kept = [];

Arena.prototype.allocate = function (length, alignment) {
  const block = allocate.call(this, length + REDZONE, alignment);
  symbols.__asan_poison_memory_region(block.address + length, REDZONE);
  kept.push(block);
  return block.slice(0, length);
};
