// What `convert`, `synth` and repairs share: their options, threads, and the check for disk space.

import { freeBytes } from "../../container/folder.ts";
import type { ContainerWriter } from "../../container/writer.ts";
import { Compute } from "../../native/compute.ts";
import { loadKernels } from "../../native/kernels.ts";
import { usableCores } from "../../native/os/machine.ts";
import { checkInteger } from "../../util/checks.ts";
import { type Notify, WasteError } from "../../util/errors.ts";
import { type CallOptions, yieldToEventLoop } from "../../util/progress.ts";
import { formatBytes } from "../../util/units.ts";
import { EDITABLE_FILES, type SideFiles } from "../source/side-files.ts";

/** Progress is counted in bytes: of the checkpoint for a conversion, and otherwise of the container. */
export interface WriteOptions extends CallOptions {
  threads?: number;
  kernels?: string;
  onNotice?: Notify;
}

export function startCompute({ threads, kernels, onNotice }: WriteOptions): Promise<Compute> {
  const count = checkInteger("the thread count", threads || usableCores(), 1, 256);
  return Compute.start(loadKernels(kernels, onNotice), { threads: count, exact: false });
}

/** Reports progress, and yields to the event loop. Throws if the work was cancelled. */
export async function reportProgress({ signal, onProgress }: CallOptions, done: number, total: number): Promise<void> {
  onProgress?.({ done, total });
  await checkCancelled(signal);
}

export async function checkCancelled(signal: AbortSignal | undefined): Promise<void> {
  await yieldToEventLoop();
  if (signal?.aborted) throw new WasteError("cancelled", "the work was cancelled");
}

export function checkSpace(folder: string, needed: number): void {
  const free = freeBytes(folder);
  if (needed > free) {
    const what = `${folder} needs ${formatBytes(needed)} more, and its disk has ${formatBytes(free)} free`;
    throw new WasteError("io", `${what}: free some space, or choose another drive`);
  }
}

export function writeSideFiles(writer: ContainerWriter, files: SideFiles): void {
  for (const [name, bytes] of files) writer.file(name, bytes, !EDITABLE_FILES.includes(name));
}
