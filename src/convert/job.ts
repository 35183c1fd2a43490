// What `convert` and `synth` share: the output, the threads, progress and cancelling.

import { ContainerWriter } from "../container/writer.ts";
import type { CallOptions } from "../engine/client.ts";
import { checkInteger } from "../engine/options.ts";
import { type Notify, WasteError } from "../errors.ts";
import { Compute } from "../native/compute.ts";
import { loadKernels } from "../native/kernels.ts";
import { usableCores } from "../native/machine.ts";
import { product, sum } from "../units.ts";
import type { Blueprint } from "./blueprint.ts";
import { EDITABLE_FILES, type SideFiles } from "./side-files.ts";

/** Progress is counted in weights. */
export interface WriteOptions extends CallOptions {
  threads?: number;
  kernels?: string;
  onNotice?: Notify;
}

export interface Tools {
  cpu: Compute;
  writer: ContainerWriter;
  advance(weights: number): void;
}

export async function writeContainer(
  folder: string,
  { manifest, record }: Blueprint,
  files: SideFiles,
  options: WriteOptions,
  writeWeights: (tools: Tools) => Promise<void>,
): Promise<void> {
  const threads = checkInteger("the thread count", options.threads || usableCores(), 1, 256);
  const kernels = loadKernels(options.kernels, options.onNotice);
  const expertWeights = sum(manifest.banks.map(({ experts }) => 3 * experts * record.inner * record.outer));
  const total = sum(manifest.trunk.map(({ shape }) => product(shape))) + expertWeights;
  let done = 0;
  const advance = (weights: number): void => {
    if (options.signal?.aborted) throw new WasteError("cancelled", "the conversion was cancelled");
    done += weights;
    options.onProgress?.({ done, total });
  };

  using writer = new ContainerWriter(folder, manifest, record);
  const cpu = await Compute.start(kernels, { threads, exact: true });
  try {
    for (const [name, bytes] of files) writer.file(name, bytes, !EDITABLE_FILES.includes(name));
    await writeWeights({ cpu, writer, advance });
    writer.finish();
  } finally {
    await cpu.close();
  }
}
