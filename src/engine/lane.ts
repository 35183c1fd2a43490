// A decoder with its scratch memory, which holds one pass at a time. A pass whose requests were all cancelled stays there
// until the lane is needed, so a later request for the same tokens resumes it.

import { WasteError } from "../util/errors.ts";
import { type BatchEntry, Pass, type PassParts } from "./pass.ts";
import type { ComputeRequest } from "./request.ts";
import type { Sequence } from "./state/sequence.ts";

export class Lane {
  pass: Pass | undefined;
  /** Sequences whose memory is to be freed when the pass ends. */
  private readonly released = new Set<Sequence>();

  constructor(
    readonly parts: PassParts,
    private readonly free: (sequence: Sequence) => void,
  ) {}

  has(sequence: Sequence): boolean {
    return this.pass?.entries.has(sequence) === true;
  }

  start(entries: BatchEntry[]): void {
    if (entries.length > 0) this.pass = new Pass(this.parts, entries);
  }

  /** Computes one step. Gives the pass if that finishes it, or the error with which its requests fail. */
  step(requests: readonly ComputeRequest[]): { finished?: Pass; error?: unknown } {
    const pass = this.pass as Pass;
    try {
      const { isFinished, readError } = pass.step(requests);
      if (!isFinished) return { error: readError };
      this.clear();
      return { finished: pass };
    } catch (error) {
      // Embeddings are read before any state changes, so a failure to read them loses nothing.
      this.abort(error instanceof WasteError && !this.parts.decoder.hasStarted);
      return { error };
    }
  }

  /** Frees the memory of a sequence that is in the pass. If other sequences are too, that waits for the pass to end. */
  release(sequence: Sequence): void {
    this.released.add(sequence);
    if (this.pass?.entries.size === 1) this.abort();
  }

  /** Gives up the pass, if there is one. */
  abort(isUntouched: boolean = false): void {
    this.pass?.abort(isUntouched);
    this.clear();
  }

  private clear(): void {
    this.pass = undefined;
    for (const sequence of this.released) this.free(sequence);
    this.released.clear();
  }
}
