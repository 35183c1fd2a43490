// Plans a model for many concurrent sequences, for `serve` and `batch`.

import fs from "node:fs";
import { basename, resolve } from "node:path";
import { findModel, type ModelFiles } from "../index.ts";
import { ollamaNameOf } from "../maintain/other-programs.ts";
import { automaticParallel } from "../plan/parallel.ts";
import { ggufStem } from "../store/names.ts";
import { clamp, MIB } from "../util/units.ts";
import { type CommonValues, integer } from "./flags.ts";
import { inspectModel } from "./open.ts";

export const PARALLEL_FLAG = {
  parallel: integer("Most sequences in one pass (default: as many as pay for the cache that they displace)", 1),
};

/** The measured memory of small requests in flight, and of the grammars' thread with its copy of the vocabulary. */
const fixedOverhead = (vocab: number): number => 160 * MIB + 600 * vocab;
/** With this many positions for each expert, a larger batch gains little unless it saves reads. */
const POSITIONS_PER_EXPERT = 32;

export function inspectForMany(
  path: string,
  values: CommonValues & { parallel?: number },
  moreBytes: number = 0,
): { files: ModelFiles; parallel: number } {
  const { info } = inspectModel(path, values);
  const options = { snapshots: true, inputs: true, reserve: fixedOverhead(info.vocab) + moreBytes };
  const roomy = inspectModel(path, values, options);
  // If every expert is cached, use smaller prefill batches: other sequences wait less, and a cancel loses less work.
  const enough = clamp(
    Math.ceil((POSITIONS_PER_EXPERT * info.experts) / (info.expertsPerToken || 1)),
    256,
    Math.max(256, roomy.plan.batch),
  );
  const files =
    roomy.plan.cachesAll && values.batch === undefined
      ? inspectModel(path, values, { ...options, batch: enough })
      : roomy;
  return { files, parallel: values.parallel ?? automaticParallel(files) };
}

export function modelIdOf(given: string): string {
  if (/\.gguf$/i.test(given) && fs.existsSync(given)) return ggufStem(given);
  return findModel(given)?.name ?? ollamaNameOf(given) ?? basename(resolve(given), ".waste");
}
