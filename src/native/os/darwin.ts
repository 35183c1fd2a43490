// macOS. The numbers are from sys/fcntl.h and sys/mman.h.

import { dlopen, type Pointer, ptr } from "bun:ffi";
import os from "node:os";
import type { System } from "./system.ts";

const F_NOCACHE = 48;
const F_FULLFSYNC = 51;
const MADV_FREE = 5;

export function darwin(): System {
  const libc = dlopen("/usr/lib/libSystem.B.dylib", {
    madvise: { args: ["ptr", "usize", "i32"], returns: "i32" },
    mlock: { args: ["ptr", "usize"], returns: "i32" },
    munlock: { args: ["ptr", "usize"], returns: "i32" },
    sysctlbyname: { args: ["ptr", "ptr", "ptr", "ptr", "usize"], returns: "i32" },
    fcntl: { args: ["i32", "i32", "i64", "i64", "i64", "i64", "i64", "i64", "i64"], returns: "i32" },
  }).symbols;

  // fcntl's third argument is variadic. On arm64 Apple passes those on the stack, where a ninth plain argument lands;
  // on x86-64 it is the third register. So it is given as both.
  const fcntl = (fd: number, command: number, value: number): number =>
    libc.fcntl(fd, command, value, 0, 0, 0, 0, 0, value);

  function sysctl(name: string): number | undefined {
    const [value, size] = [new Int32Array(1), BigUint64Array.of(4n)];
    return libc.sysctlbyname(Buffer.from(`${name}\0`), ptr(value), ptr(size), null, 0) === 0 ? value[0] : undefined;
  }

  return {
    discardPages: (address, length) => libc.madvise(address as Pointer, length, MADV_FREE),
    lockPages: (address, length) => libc.mlock(address as Pointer, length) === 0,
    unlockPages: (address, length) => libc.munlock(address as Pointer, length),
    // Every Apple core has the dot product, and macOS 11 has no name for it.
    armFeatures: () => ["dotprod", ...(sysctl("hw.optional.arm.FEAT_I8MM") ? ["i8mm"] : [])],
    physicalCores: () => sysctl("hw.physicalcpu"),
    // A percentage, which `memory_pressure` prints as free.
    availableMemory: () => ((sysctl("kern.memorystatus_level") ?? 100) / 100) * os.totalmem(),
    bypassCache: (fd) => fcntl(fd, F_NOCACHE, 1) !== -1,
    flushDrive: (fd) => fcntl(fd, F_FULLFSYNC, 0),
  };
}
