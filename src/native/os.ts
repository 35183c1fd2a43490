// Calls into the operating system that Bun does not offer. Where one is missing, work goes on without it.

import { dlopen, type Pointer, ptr } from "bun:ffi";
import os from "node:os";

const SYMBOLS = {
  madvise: { args: ["ptr", "usize", "i32"], returns: "i32" },
  mlock: { args: ["ptr", "usize"], returns: "i32" },
  munlock: { args: ["ptr", "usize"], returns: "i32" },
  // Variadic, but on Linux such arguments are passed like any others.
  syscall: { args: ["i64", "i64", "ptr", "i64"], returns: "i32" },
  getauxval: { args: ["usize"], returns: "u32" },
  sched_setaffinity: { args: ["i32", "usize", "ptr"], returns: "i32" },
} as const;

type Libc = ReturnType<typeof dlopen<typeof SYMBOLS>>["symbols"];
let library: Libc | null | undefined;

function linux(): Libc | null {
  if (library === undefined) {
    try {
      library = process.platform === "linux" ? dlopen("libc.so.6", SYMBOLS).symbols : null;
    } catch {
      library = null;
    }
  }
  return library;
}

const MADV_DONTNEED = 4;
const MADV_HUGEPAGE = 14;
/** A multiple of every page size in use. */
const ANY_PAGE = 65536;

function advise(address: number, length: number, advice: number): void {
  const start = Math.ceil(address / ANY_PAGE) * ANY_PAGE;
  const end = Math.floor((address + length) / ANY_PAGE) * ANY_PAGE;
  if (end > start) linux()?.madvise(start as Pointer, end - start, advice);
}

export function preferHugePages(address: number, length: number): void {
  advise(address, length, MADV_HUGEPAGE);
}

/** Gives the pages back. The range stays valid, with undefined content. */
export function discardPages(address: number, length: number): void {
  advise(address, length, MADV_DONTNEED);
}

/** Keeps the calling thread on these CPUs, and gives whether that worked. */
export function pinThread(cpus: readonly number[]): boolean {
  const mask = new Uint8Array(128);
  for (const cpu of cpus) mask[cpu >> 3] |= 1 << (cpu & 7);
  return linux()?.sched_setaffinity(0, mask.length, ptr(mask)) === 0;
}

const AT_HWCAP = 16;
const AT_HWCAP2 = 26;

/** Bit numbers are from Linux's arch/arm64/include/uapi/asm/hwcap.h. */
export function armFeatures(): Set<string> {
  const has = (entry: number, bit: number): boolean => (((linux()?.getauxval(entry) ?? 0) >> bit) & 1) === 1;
  return new Set([...(has(AT_HWCAP, 20) ? ["dotprod"] : []), ...(has(AT_HWCAP2, 13) ? ["i8mm"] : [])]);
}

/** Keeps the pages out of swap, and gives whether the system allowed it. */
export function lockPages(address: number, length: number): boolean {
  return linux()?.mlock(address as Pointer, length) === 0;
}

export function unlockPages(address: number, length: number): void {
  linux()?.munlock(address as Pointer, length);
}

const SCHED_SETATTR = process.arch === "arm64" ? 274 : 314;
const SCHED_FLAG_KEEP_POLICY = 0x08;

/**
 * Asks for short time slices for the calling thread. Since Linux 6.12 it then takes a busy core as soon as it wakes, with
 * no larger a share of it. The struct is `sched_attr` of sched_setattr(2).
 */
export function preferShortSlices(nanoseconds: number): void {
  const attributes = new DataView(new ArrayBuffer(48));
  attributes.setUint32(0, attributes.byteLength, true);
  attributes.setUint32(8, SCHED_FLAG_KEEP_POLICY, true);
  attributes.setInt32(16, os.getPriority(), true);
  attributes.setUint32(24, nanoseconds, true);
  linux()?.syscall(SCHED_SETATTR, 0, ptr(attributes), 0);
}

const ES_CONTINUOUS = 0x80000000;
const ES_SYSTEM_REQUIRED = 1;

/** For Windows. Other systems have a program for it. */
export function holdOffSleep(): Disposable | undefined {
  if (process.platform !== "win32") return undefined;
  const { SetThreadExecutionState: set } = dlopen("kernel32.dll", {
    SetThreadExecutionState: { args: ["u32"], returns: "u32" },
  }).symbols;
  set(ES_CONTINUOUS + ES_SYSTEM_REQUIRED);
  return { [Symbol.dispose]: () => void set(ES_CONTINUOUS) };
}
