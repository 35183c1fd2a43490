// A request to write a state to a file, which the engine's thread sends to the writer's thread.

export const QUEUED = 0;
export const WRITING = 1;
export const WRITTEN = 2;
export const FAILED = 3;

export interface WriteJob {
  fd: number;
  name: string;
  start: number;
  pieces: Uint8Array[];
  /** Shared by both threads. Whichever changes the status from QUEUED does the job. */
  status: Int32Array;
}
