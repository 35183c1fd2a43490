// Sizes, and how they are written.

export const KIB = 2 ** 10;
export const MIB = 2 ** 20;
export const GIB = 2 ** 30;
export const PAGE = 4096;

export const roundUp = (value: number, step: number): number => Math.ceil(value / step) * step;
export const clamp = (value: number, low: number, high: number): number => Math.max(low, Math.min(high, value));
export const product = (values: readonly number[]): number => values.reduce((total, value) => total * value, 1);
export const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);
export const median = (values: Float32Array): number => values.toSorted()[values.length >> 1];
export const range = (count: number): number[] => Array.from({ length: count }, (_, index) => index);

export function formatBytes(bytes: number): string {
  if (bytes >= 1024 * GIB) return `${(bytes / 1024 / GIB).toFixed(2)} TiB`;
  if (bytes >= GIB) return `${(bytes / GIB).toFixed(2)} GiB`;
  if (bytes >= MIB) return `${(bytes / MIB).toFixed(1)} MiB`;
  return bytes >= KIB ? `${Math.round(bytes / KIB)} KiB` : `${Math.round(bytes)} B`;
}

export function formatDuration(seconds: number): string {
  const whole = Math.round(seconds);
  if (whole < 90) return `${whole} s`;
  const minutes = Math.round(whole / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** The length of the common prefix of two lists. */
export function commonLength(a: readonly number[], b: readonly number[]): number {
  let common = 0;
  while (common < a.length && a[common] === b[common]) common++;
  return common;
}

const DURATION_UNITS: Record<string, number> = { ms: 0.001, s: 1, m: 60, h: 3600 };

/** Parses seconds, or a duration such as `90s` or `1h30m`. A negative one is infinite. */
export function parseDuration(text: string): number | undefined {
  if (!/^-?(\d+(\.\d+)?|(\d+(\.\d+)?(ms|s|m|h))+)$/.test(text)) return undefined;
  const seconds = sum(
    [...text.matchAll(/([\d.]+)([a-z]*)/g)].map(([, count, unit]) => Number(count) * (DURATION_UNITS[unit] ?? 1)),
  );
  return text.startsWith("-") && seconds > 0 ? Infinity : seconds;
}

export const turnRange = (from: number, to: number): string => (from === to ? `turn ${to}` : `turns ${from} to ${to}`);
