// Turns c/ into the code that a binary embeds. On Linux that is an object for each tuned tier, which `cc` links, and the
// portable source as one file. Elsewhere `cc` is not known to link objects, so everything is a shared library.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { attempt } from "../../util/errors.ts";
import { cacheFolder } from "../../util/folders.ts";
import { undefinedSymbols } from "./elf.ts";
import { PORTABLE, type Tier, TUNED_TIERS } from "./tiers.ts";

export interface Target {
  os: "linux" | "darwin" | "windows";
  arch: string;
  /** Libraries, not objects. */
  shared: boolean;
}

export interface KernelCode {
  /** Source, by name: `portable` and `cpu`. */
  sources: Record<string, string>;
  /** Base64, by tier. If they are libraries, the two sources are among them. */
  compiled: Record<string, string>;
  shared: boolean;
  /** Why something was not compiled, if it was not. */
  problem?: string;
}

const OWN_OS = process.platform === "win32" ? "windows" : (process.platform as "linux");
export const OWN_TARGET: Target = { os: OWN_OS, arch: process.arch, shared: OWN_OS !== "linux" };

const ROOT = path.join(import.meta.dir, "..", "..", "..");
const C_FOLDER = path.join(ROOT, "c");
const SOURCES = { [PORTABLE]: "kernels.c", cpu: path.join("x86", "cpu.c") };

/** Contraction is off so that a sum rounds the same in every loop that computes it. */
const C_FLAGS = ["-std=c11", "-O2", "-ffp-contract=off", "-fno-strict-aliasing"];
const OBJECT_FLAGS = ["-c", "-ffreestanding", "-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-g0"];
/** A library takes memset, and on Windows its stack probe, from the compiler's own runtime. */
const LIBRARY_FLAGS = ["-c", "-fno-stack-protector", "-g0"];
const EXTENSIONS = { linux: "so", darwin: "dylib", windows: "dll" };

/** What `cc` defines even without libc. */
const LINKER_SYMBOLS = ["memset", "memcpy", "_GLOBAL_OFFSET_TABLE_"];

/** `CC` if set, else the first of these on the PATH. Only zig brings another system's libraries with it. */
export function findCompiler(target: Target = OWN_TARGET): string[] | undefined {
  if (process.env.CC) return process.env.CC.trim().split(/\s+/);
  const versions = Array.from({ length: 12 }, (_, age) => `clang-${25 - age}`);
  const nativeOnly = target.arch === process.arch ? ["gcc", "cc"] : [];
  const names =
    target.os !== OWN_OS
      ? ["zig"]
      : OWN_OS === "windows"
        ? ["zig", "clang"]
        : ["clang", ...versions, ...nativeOnly, "zig"];
  const found = names.find((name) => Bun.which(name));
  return found === "zig" ? ["zig", "cc"] : found ? [found] : undefined;
}

function inlineIncludes(file: string): string {
  const text = fs.readFileSync(file, "utf8").replace("#pragma once", "");
  return text.replace(/^#include "(.+)"/gm, (_, name: string) => {
    const found = [path.dirname(file), C_FOLDER, path.join(C_FOLDER, "portable")]
      .map((dir) => path.join(dir, name))
      .find(fs.existsSync);
    return found ? inlineIncludes(found) : `#error ${name} is for the tuned tiers`;
  });
}

type Unit = Pick<Tier, "folder" | "flags"> & { source?: string };

/** Compiles a tier into `out`, or throws the compiler's first complaint. */
export function compileTier(compiler: string[], { folder, flags, source = "kernels.c" }: Unit, out: string): void {
  run(compiler, [...C_FLAGS, `-I${path.join(C_FOLDER, folder)}`, path.join(C_FOLDER, source), ...flags, "-o", out]);
}

function run(compiler: string[], words: string[]): void {
  const result = Bun.spawnSync([...compiler, ...words], { stdout: "ignore" });
  if (result.success) return;
  const lines = result.stderr.toString().trim().split("\n");
  throw new Error(lines.find((line) => line.includes("error")) ?? `${compiler[0]} failed`);
}

/** Another architecture needs clang or zig, or a cross compiler in `CC`. zig names its CPUs in its own way. */
export function flagsFor(
  compiler: string[],
  { arch, flags, needs }: Pick<Tier, "flags" | "needs"> & { arch: string },
  system: Target["os"] = OWN_OS,
): string[] {
  const target = `--target=${arch === "x64" ? "x86_64" : "aarch64"}-${{ linux: "linux-gnu", darwin: "macos.13.0", windows: "windows-gnu" }[system]}`;
  const name = path.parse(compiler[0]).name;
  // Some versions of zig leave out 512-bit registers unless the base has them.
  const x64Base = needs.includes("avx512f") ? "x86_64_v4" : "baseline";
  // The NEON tiers are for Armv8.2, which always has the CRC instructions. zig's baseline for Linux is Armv8.0.
  const arm64Base = needs.length > 0 ? "baseline+v8_2a+crc" : "baseline";
  const base = arch === "x64" ? x64Base : arm64Base;
  if (name === "zig") return [target, `-mcpu=${[base, ...needs].join("+")}`];
  return arch !== process.arch && name.includes("clang") ? [target, ...flags] : flags;
}

function compile(compiler: string[], unit: Unit & Pick<Tier, "name" | "needs">, target: Target): Buffer {
  using folder = attempt(`write in ${os.tmpdir()}`, () =>
    fs.mkdtempDisposableSync(path.join(os.tmpdir(), "waste-cc-")),
  );
  const [object, library] = ["o", EXTENSIONS[target.os]].map((ending) => path.join(folder.path, `kernels.${ending}`));
  const flagsOf = (tier: Pick<Tier, "flags" | "needs">): string[] =>
    flagsFor(compiler, { ...tier, arch: target.arch }, target.os);
  const kind = [...(target.shared ? LIBRARY_FLAGS : OBJECT_FLAGS), ...(target.os === "windows" ? [] : ["-fPIC"])];
  compileTier(compiler, { ...unit, flags: [...flagsOf(unit), ...kind] }, object);
  // Linked for a plain CPU, since zig builds the system's runtime again for each other one.
  if (target.shared)
    run(compiler, [...flagsOf({ flags: [], needs: [] }), "-shared", "-O2", "-g0", object, "-o", library]);
  const code = fs.readFileSync(target.shared ? library : object);
  const missing = target.shared ? [] : undefinedSymbols(code).filter((name) => !LINKER_SYMBOLS.includes(name));
  if (missing.length > 0)
    throw new Error(`${compiler[0]} made the ${unit.name} kernels depend on ${missing.join(", ")}`);
  return code;
}

function sourceDigest(): string {
  const hash = new Bun.CryptoHasher("sha256").update(
    JSON.stringify([C_FLAGS, OBJECT_FLAGS, LIBRARY_FLAGS, TUNED_TIERS]),
  );
  for (const name of [...new Bun.Glob("**/*.{c,h}").scanSync(C_FOLDER)]
    .map((found) => found.replaceAll("\\", "/"))
    .sort())
    hash.update(name).update(fs.readFileSync(path.join(C_FOLDER, name)));
  return hash.digest("hex").slice(0, 16);
}

/** Code is kept in dist/kernels/, which a package carries, or for a read-only install in the user's cache folder. */
function cached(stem: string, digest: string, extension: string, make: () => Buffer): Buffer {
  const folders = [path.join(ROOT, "dist", "kernels"), path.join(cacheFolder(), "kernels")];
  const name = `${stem}.${digest}.${extension}`;
  const found = folders.map((folder) => path.join(folder, name)).find(fs.existsSync);
  if (found) return fs.readFileSync(found);
  const code = make();
  for (const folder of folders) {
    try {
      fs.mkdirSync(folder, { recursive: true });
      for (const old of new Bun.Glob(`${stem}.*.${extension}`).scanSync(folder))
        if (old !== name) fs.rmSync(path.join(folder, old));
      fs.writeFileSync(path.join(folder, `${name}.${process.pid}`), code);
      fs.renameSync(path.join(folder, `${name}.${process.pid}`), path.join(folder, name));
      break;
    } catch {
      // Try the next place.
    }
  }
  return code;
}

export function buildKernelCode(target: Target = OWN_TARGET, compiler = findCompiler(target)): KernelCode {
  const { arch, shared } = target;
  const sources = Object.fromEntries(
    Object.entries(SOURCES).map(([name, file]) => [name, inlineIncludes(path.join(C_FOLDER, file))]),
  );
  const code: KernelCode = { sources, compiled: {}, shared };
  const plain = Object.entries(SOURCES).map(([name, source]) => ({
    name,
    source,
    folder: PORTABLE,
    flags: [],
    needs: [],
  }));
  const units = [
    ...TUNED_TIERS.filter((tier) => tier.arch === arch),
    ...plain.filter(({ name }) => shared && (name === PORTABLE || arch === "x64")),
  ];
  const digest = sourceDigest();
  for (const unit of units) {
    try {
      const bytes = cached(`${target.os}-${arch}-${unit.name}`, digest, shared ? EXTENSIONS[target.os] : "o", () => {
        if (!compiler)
          throw new Error(
            `no C compiler was found: install ${target.os === OWN_OS ? "clang, gcc or zig" : "zig"}, and build again`,
          );
        return compile(compiler, unit, target);
      });
      code.compiled[unit.name] = bytes.toString("base64");
    } catch (error) {
      code.problem = (error as Error).message;
    }
  }
  return code;
}
