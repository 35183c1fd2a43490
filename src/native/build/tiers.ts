// The kernel tiers, best first, and what each asks of the compiler and of the CPU.

export interface Tier {
  name: string;
  arch: "x64" | "arm64";
  /** The folder in c/ that has the tier's vec.h. */
  folder: string;
  flags: string[];
  needs: string[];
  /**
   * A tier whose saved state this one shares. Their results are the same to the bit wherever they are batch-invariant,
   * which is with `--exact` and token by token.
   */
  agreesWith?: string;
}

const AVX2 = ["avx2", "fma", "f16c", "bmi2"];
const AVX512BW = [...AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"];
const AVX512 = [...AVX512BW, "avx512vbmi", "avx512vnni"];

const x64 = (name: string, folder: string, needs: string[]): Tier => ({
  name,
  arch: "x64",
  folder,
  flags: needs.map((feature) => `-m${feature}`),
  needs,
});

const arm64 = (name: string, needs: string[]): Tier => ({
  name,
  arch: "arm64",
  folder: "neon",
  flags: [`-march=armv8.2-a+${needs.join("+")}`],
  needs,
});

export const TUNED_TIERS: Tier[] = [
  x64("avx512", "avx512", AVX512),
  { ...x64("avx512bw", "avx2", AVX512BW), agreesWith: "avx2" },
  { ...x64("avx-vnni", "avx2", [...AVX2, "avxvnni"]), agreesWith: "avx2" },
  x64("avx2", "avx2", AVX2),
  arm64("neon-i8mm", ["dotprod", "i8mm"]),
  arm64("neon", ["dotprod"]),
];

export const PORTABLE = "portable";
export const PORTABLE_COST = "they run about 50 times slower";
export const TIER_NAMES: string[] = [...TUNED_TIERS.map((tier) => tier.name), PORTABLE];

export const arithmeticOf = (tier: string): string => TUNED_TIERS.find(({ name }) => name === tier)?.agreesWith ?? tier;
