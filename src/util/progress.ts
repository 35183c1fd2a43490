// Progress reports and cancellation for long-running calls.

import { WasteError } from "./errors.ts";

export interface Progress {
  /** Positions, which are fractional in mid-pass; or while loading, a share of 1. */
  done: number;
  total: number;
  /** While an image goes through the tower, the share of it that is done. */
  image?: number;
}

export interface CallOptions {
  /** Stops the work within a second. What was computed is kept for a later call that needs it. */
  signal?: AbortSignal;
  onProgress?(progress: Progress): void;
}

export const cancellation = (): WasteError => new WasteError("cancelled", "the call was cancelled");

/** Yields to the event loop, so that messages, signals and network events are handled. */
export const yieldToEventLoop = (): Promise<void> => new Promise(setImmediate);
