// What the reports of `waste bench` and `waste plan` share.

import type { BlockForecast } from "../../bench/blocks.ts";
import { type Chart, threeDigits } from "../../bench/chart.ts";
import type { DiskRate } from "../../bench/probes.ts";
import { formatDuration } from "../../util/units.ts";

export interface Report {
  lines: string[];
  json: unknown;
  chart: Chart;
}

export const blocksLine = ({ acceptance, drafts, gain }: BlockForecast): string =>
  `if ${percent(acceptance)} of drafts are right, ${drafts > 0 ? `about ${gain.toFixed(2)} times as fast, with ${drafts} in a pass` : "none pays"}`;

/** A forecast time, to no more digits than it deserves. */
export const roughDuration = (seconds: number): string =>
  seconds < 5400 ? formatDuration(Math.max(1, seconds)) : `${Number((seconds / 3600).toPrecision(2))} h`;
export const promptTime = (tokens: number, seconds: number): string =>
  `prompt of ${tokens.toLocaleString("en")} tokens takes about ${roughDuration(seconds)}`;

export const percent = (share: number): string => `${Math.round(100 * share)}%`;
export const gigabytes = (perSecond: number): string => `${threeDigits(perSecond / 1e9)} GB/s`;
export const row = (label: string, content: string): string => `${label.padEnd(13)}${content}`;
export const diskLine = (disk: DiskRate): string =>
  `${gigabytes(disk.bytesPerSecond)}${disk.caveat ? `, no measure of the disk: ${disk.caveat}` : ", direct"}`;
export const diskJson = (disk: DiskRate | undefined): Record<string, number | string | null> => ({
  disk_bytes_per_s: disk?.bytesPerSecond ?? null,
  disk_caveat: disk?.caveat ?? null,
});
