// How much of this machine the process may use: memory and cores, after cgroup limits and affinity.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { WasteError } from "../../util/errors.ts";
import { range } from "../../util/units.ts";
import { system } from "./os.ts";
import type { System } from "./system.ts";

/** Gives a file's text, or undefined. Tests pass their own /proc and /sys. */
export type ReadText = (file: string) => string | undefined;

const readSystemFile: ReadText = (file) => {
  try {
    return fs.readFileSync(file, "utf8");
  } catch {
    return undefined;
  }
};

/** The folders of the process's cgroup and its ancestors: version 2's, and version 1's for one controller. */
function cgroupFolders(controller: string, read: ReadText): string[] {
  const folders: string[] = [];
  for (const line of read("/proc/self/cgroup")?.split("\n") ?? []) {
    const [, controllers, group] = /^\d+:([^:]*):(\/.*)$/.exec(line) ?? [];
    if (group === undefined || (controllers !== "" && !controllers.split(",").includes(controller))) continue;
    for (let at = path.posix.normalize(group); ; at = path.posix.dirname(at)) {
      folders.push(path.posix.resolve("/sys/fs/cgroup", controllers, `.${at}`));
      if (at === "/") break;
    }
  }
  return folders;
}

/** "max", -1 and a missing file all mean no limit. */
function limit(text: string | undefined): number {
  const value = Number.parseInt(text ?? "", 10);
  return value > 0 ? value : Number.POSITIVE_INFINITY;
}

/** A number from a file of `name value` lines, such as /proc/meminfo or memory.stat. */
function field(text: string | undefined, name: string): number | undefined {
  const [, digits, unit] = new RegExp(`^${name}:?\\s+(\\d+)( kB)?`, "m").exec(text ?? "") ?? [];
  return digits === undefined ? undefined : Number(digits) * (unit ? 1024 : 1);
}

export interface Ram {
  physical: number;
  /** Physical RAM, or a cgroup's lower limit. */
  usable: number;
  /** What this process could hold without pushing other programs out, its own memory included. */
  available: number;
  /** This process's memory that is in RAM, and that is in swap. */
  resident: number;
  swapped: number;
  /** The system says that it is short of memory. */
  isPressed?: boolean;
  /** The share of `usable` that one program can fill before the system pages. */
  safeShare?: number;
}

/** Past this the system pages, which costs more than a cache gains. */
export const safeBytes = ({ usable, safeShare = 7 / 8 }: Ram): number => safeShare * usable;

export function machineRam(
  read: ReadText = readSystemFile,
  physical: number = os.totalmem(),
  { memory, safeShare }: System = system(),
): Ram {
  const [status, told] = [read("/proc/self/status"), memory?.()];
  const resident = field(status, "RssAnon") ?? told?.resident ?? process.memoryUsage.rss();
  let usable = physical;
  let free = field(read("/proc/meminfo"), "MemAvailable") ?? told?.free ?? physical;
  for (const folder of cgroupFolders("memory", read)) {
    const most = Math.min(...["max", "high", "limit_in_bytes"].map((name) => limit(read(`${folder}/memory.${name}`))));
    if (most >= physical) continue;
    const used = Number(read(`${folder}/memory.current`) ?? read(`${folder}/memory.usage_in_bytes`) ?? 0);
    const stat = read(`${folder}/memory.stat`);
    const [active, inactive] = ["active_file", "inactive_file"].map(
      (name) => field(stat, `total_${name}`) ?? field(stat, name) ?? 0,
    );
    usable = Math.min(usable, most);
    free = Math.min(free, most - used + active + inactive); // the page cache gives way
  }
  return {
    physical,
    usable,
    available: Math.min(usable, Math.max(0, free) + resident),
    resident,
    swapped: field(status, "VmSwap") ?? told?.swapped ?? 0,
    isPressed: told?.isPressed,
    safeShare,
  };
}

/** The most that this process has held. getrusage would also count what its parent held when it was started. */
export function peakMemory(): number {
  return field(readSystemFile("/proc/self/status"), "VmHWM") ?? process.resourceUsage().maxRSS * 1024;
}

const MAX_CPUS = 1024;

/** Parses a list such as `0-2,6`. Gives undefined for anything else. */
export function parseCpuList(text: string): number[] | undefined {
  const cpus = new Set<number>();
  for (const part of text.trim().split(",")) {
    const [, first, last = first] = /^\s*(\d+)(?:-(\d+))?\s*$/.exec(part) ?? [];
    if (first === undefined || Number(last) < Number(first) || Number(last) >= MAX_CPUS) return undefined;
    for (let cpu = Number(first); cpu <= Number(last); cpu++) cpus.add(cpu);
  }
  return [...cpus];
}

function allowedCpus(read: ReadText = readSystemFile): number[] | undefined {
  return parseCpuList(/^Cpus_allowed_list:(.*)$/m.exec(read("/proc/self/status") ?? "")?.[1] ?? "");
}

/** Physical cores, since two threads on one core share its vector units and its path to memory. */
export function usableCores(read: ReadText = readSystemFile): number {
  const siblings = (cpu: number): string =>
    read(`/sys/devices/system/cpu/cpu${cpu}/topology/thread_siblings_list`) ?? String(cpu);
  const cpus = allowedCpus(read);
  const cores = cpus ? new Set(cpus.map(siblings)).size : (system().physicalCores?.() ?? os.availableParallelism());
  const quotas = cgroupFolders("cpu", read).map((folder) => {
    const [quota, period] = read(`${folder}/cpu.max`)?.split(" ") ?? [
      read(`${folder}/cpu.cfs_quota_us`),
      read(`${folder}/cpu.cfs_period_us`),
    ];
    return Math.ceil(limit(quota) / (Number(period) || 100_000));
  });
  return Math.min(cores, ...quotas);
}

export function checkCpus(cpus: readonly number[]): readonly number[] {
  // Windows has no list, and its mask has 64 bits.
  const allowed = allowedCpus() ?? (system().pinThread && range(Math.min(64, os.availableParallelism())));
  if (!allowed) throw new WasteError("unsupported", "threads cannot be kept to chosen CPUs on this system");
  if (cpus.length === 0 || cpus.some((cpu) => !allowed.includes(cpu))) {
    throw new WasteError("argument", `the CPUs must be among those that this process may use: ${allowed.join(",")}`);
  }
  return cpus;
}
