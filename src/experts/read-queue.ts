// The memory through which reads are asked for and answered. A job is a trunk tensor, or a slot of the expert cache.

import type { WeightFile } from "../container/direct-file.ts";
import type { RecordLayout } from "../container/record.ts";
import type { TensorRead } from "../container/trunk-reader.ts";

/** A job's status is an index into this. */
export const OUTCOMES = [
  "pending",
  "ready",
  "short",
  "io",
  "header",
  "checksum",
  "index",
  "zeroed",
  "not finite",
] as const;
export type Outcome = (typeof OUTCOMES)[number];
export type Fault = Exclude<Outcome, "pending" | "ready">;

// Indices into `signals`.
export const POSTED = 0;
export const FINISHED = 1;
export const STOPPED = 2;
export const RECORDS_READ = 3;
export const SIGNALS = 4;

export interface ReadQueue {
  signals: Int32Array;
  /** For each job: 0 unless it waits for a reader. The lowest goes first, and whoever sets it back to 0 owns the job. */
  order: Int32Array;
  status: Int32Array;
  /** For each slot: the expert it is to hold, as bank * experts + expert. */
  keys: Int32Array;
}

export interface BankFile extends WeightFile {
  layer: number;
  codebookBase: number;
}

export interface ReaderSetup {
  queue: ReadQueue;
  trunk: WeightFile;
  /** The first jobs. The slots follow. */
  tensors: TensorRead[];
  banks: BankFile[];
  expertsPerBank: number;
  layout: RecordLayout;
  /** The slots, one after another. All but the last hold the same number. */
  slabs: Uint8Array[];
  verify: boolean;
  /** This reader's own aligned memory. */
  spare: Uint8Array;
}
