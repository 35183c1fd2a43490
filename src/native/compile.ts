// Turns c/ into the code that a binary embeds: an object for each tuned tier, and the portable source as one file.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { undefinedSymbols } from "./elf.ts";
import { type Tier, TUNED_TIERS } from "./tiers.ts";

export interface KernelCode {
  portable: string;
  cpu: string;
  /** Base64, by tier. */
  objects: Record<string, string>;
  /** Why there are no objects, if there are none. */
  problem?: string;
}

const ROOT = path.join(import.meta.dir, "..", "..");
export const C_FOLDER = path.join(ROOT, "c");

/** Contraction is off so that a sum rounds the same in every loop that computes it. */
export const C_FLAGS = ["-std=c11", "-O2", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"];
const OBJECT_FLAGS = ["-c", "-ffreestanding", "-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-g0"];

/** What `cc` defines even without libc. */
const LINKER_SYMBOLS = ["memset", "memcpy", "_GLOBAL_OFFSET_TABLE_"];

/** `CC` if set, else the first of these on the PATH. */
export function findCompiler(): string[] | undefined {
  if (process.env.CC) return process.env.CC.trim().split(/\s+/);
  const versions = Array.from({ length: 12 }, (_, age) => `clang-${25 - age}`);
  const found = ["clang", ...versions, "gcc", "cc", "zig"].find((name) => Bun.which(name));
  return found === "zig" ? ["zig", "cc"] : found ? [found] : undefined;
}

function inlineIncludes(file: string): string {
  const text = fs.readFileSync(file, "utf8").replace("#pragma once", "");
  return text.replace(/^#include "(.+)"/gm, (_, name: string) => {
    const found = [C_FOLDER, path.join(C_FOLDER, "portable")].map((dir) => path.join(dir, name)).find(fs.existsSync);
    return found ? inlineIncludes(found) : `#error ${name} is for the tuned tiers`;
  });
}

/** Compiles kernels.c for a tier into `out`, or throws the compiler's first complaint. */
export function compileTier(compiler: string[], tier: Pick<Tier, "folder" | "flags">, out: string): void {
  const include = `-I${path.join(C_FOLDER, tier.folder)}`;
  const command = [...compiler, ...C_FLAGS, include, path.join(C_FOLDER, "kernels.c"), ...tier.flags, "-o", out];
  const result = Bun.spawnSync(command, { stdout: "ignore" });
  if (result.success) return;
  const lines = result.stderr.toString().trim().split("\n");
  throw new Error(lines.find((line) => line.includes("error")) ?? `${compiler[0]} failed`);
}

/** Another architecture needs clang or zig, or a cross compiler in `CC`. zig names its CPUs in its own way. */
export function flagsFor(compiler: string[], { arch, flags, needs }: Tier): string[] {
  const target = `--target=${arch === "x64" ? "x86_64" : "aarch64"}-linux-gnu`;
  const name = path.basename(compiler[0]);
  if (name === "zig") return [target, `-mcpu=baseline+${needs.join("+")}`];
  return arch !== process.arch && name.includes("clang") ? [target, ...flags] : flags;
}

function compileObject(compiler: string[], tier: Tier): Buffer {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "waste-cc-"));
  try {
    compileTier(
      compiler,
      { ...tier, flags: [...flagsFor(compiler, tier), ...OBJECT_FLAGS] },
      path.join(folder, "tier.o"),
    );
    const object = fs.readFileSync(path.join(folder, "tier.o"));
    const missing = undefinedSymbols(object).filter((name) => !LINKER_SYMBOLS.includes(name));
    if (missing.length > 0)
      throw new Error(`${compiler[0]} made the ${tier.name} kernels depend on ${missing.join(", ")}`);
    return object;
  } finally {
    fs.rmSync(folder, { recursive: true, force: true });
  }
}

function sourceDigest(extra: unknown): string {
  const hash = new Bun.CryptoHasher("sha256").update(JSON.stringify([C_FLAGS, OBJECT_FLAGS, extra]));
  for (const name of [...new Bun.Glob("**/*.{c,h}").scanSync(C_FOLDER)].sort()) {
    hash.update(name).update(fs.readFileSync(path.join(C_FOLDER, name)));
  }
  return hash.digest("hex").slice(0, 16);
}

/** The object from dist/kernels/ if it was built from this source, else a new one, kept there if it can be. */
function cachedObject(tier: Tier, compiler: string[] | undefined): Buffer {
  const folder = path.join(ROOT, "dist", "kernels");
  const name = `${tier.name}.${sourceDigest([tier, process.platform, process.env.CC])}.o`;
  const file = path.join(folder, name);
  if (fs.existsSync(file)) return fs.readFileSync(file);
  if (!compiler) throw new Error("no C compiler was found: install clang, gcc or zig, and build again");
  const object = compileObject(compiler, tier);
  try {
    fs.mkdirSync(folder, { recursive: true });
    for (const old of new Bun.Glob(`${tier.name}.*.o`).scanSync(folder)) {
      if (old !== name) fs.rmSync(path.join(folder, old));
    }
    fs.writeFileSync(`${file}.${process.pid}`, object);
    fs.renameSync(`${file}.${process.pid}`, file);
  } catch {
    // A read-only install compiles on every start.
  }
  return object;
}

export function buildKernelCode(arch: string = process.arch, compiler = findCompiler()): KernelCode {
  const code: KernelCode = {
    portable: inlineIncludes(path.join(C_FOLDER, "kernels.c")),
    cpu: inlineIncludes(path.join(C_FOLDER, "x86", "cpu.c")),
    objects: {},
  };
  for (const tier of TUNED_TIERS.filter((tier) => tier.arch === arch)) {
    try {
      code.objects[tier.name] = cachedObject(tier, compiler).toString("base64");
    } catch (error) {
      code.problem = (error as Error).message;
    }
  }
  return code;
}
