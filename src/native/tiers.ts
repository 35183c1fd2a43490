// The kernel tiers, best first, and what each asks of the compiler and of the CPU.

export interface Tier {
  name: string;
  arch: "x64" | "arm64";
  /** Below c/. */
  folder: string;
  flags: string[];
  needs: string[];
}

const AVX2 = ["avx2", "fma", "f16c", "bmi2"];
const AVX512 = [...AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vbmi", "avx512vnni"];

const x64 = (name: string, needs: string[]): Tier => ({
  name,
  arch: "x64",
  folder: name,
  flags: needs.map((feature) => `-m${feature}`),
  needs,
});

export const TUNED_TIERS: Tier[] = [x64("avx512", AVX512), x64("avx2", AVX2)];

export const PORTABLE = "portable";
export const PORTABLE_COST = "they run about 50 times slower";
export const TIER_NAMES: string[] = [...TUNED_TIERS.map((tier) => tier.name), PORTABLE];
