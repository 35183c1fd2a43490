// Progress with the time remaining, on standard error. Work that is over quickly shows nothing.

import type { Progress } from "../index.ts";
import { clamp, formatBytes, formatDuration } from "../util/units.ts";
import { isLive, type Output } from "./output.ts";

const BAR_WIDTH = 24;

export function bar(share: number, width: number = BAR_WIDTH): string {
  const filled = Math.round(clamp(share, 0, 1) * width);
  return "█".repeat(filled) + "░".repeat(width - filled);
}

/** A terminal gets one line that is redrawn and then erased. Anything else gets a plain line now and then. */
export class ProgressLine implements Disposable {
  private readonly live = isLive(process.stderr);
  private due = performance.now() + (this.live ? 500 : 10_000);
  /** The first report. Work that goes on from an earlier run does not start at zero. */
  private first: { done: number; at: number } | undefined;

  constructor(
    private readonly out: Output,
    private readonly label: string,
    private readonly detail?: (progress: Progress, perSecond: number) => string,
  ) {}

  readonly update = (progress: Progress): void => {
    const now = performance.now();
    this.first ??= { done: progress.done, at: now };
    if (this.out.quiet || now < this.due) return;
    this.due = now + (this.live ? 100 : 10_000);
    const share = progress.done / progress.total;
    const rate = (1000 * (progress.done - this.first.done)) / (now - this.first.at) || 0;
    const left = rate > 0 ? `${formatDuration((progress.total - progress.done) / rate)} left` : undefined;
    const facts = [`${Math.floor(100 * share)}%`, this.detail?.(progress, rate), left].filter(Boolean).join(", ");
    if (!this.live) {
      this.out.notice(`${this.label}: ${facts}`);
      return;
    }
    const width = clamp((process.stderr.columns || 80) - this.label.length - facts.length - 3, 0, BAR_WIDTH);
    this.out.status(`${this.label} ${bar(share, width)} ${facts}`);
  };

  [Symbol.dispose](): void {
    this.out.status("");
  }
}

export const byteProgress = (out: Output, label: string): ProgressLine =>
  new ProgressLine(
    out,
    label,
    ({ done, total }, rate) => `${formatBytes(done)} of ${formatBytes(total)}, ${formatBytes(rate)}/s`,
  );
