// From flags to a model and a prompt. Everything that can be refused is, before the trunk is read.

import {
  type ChatFormat,
  chatFormat,
  type LoadOptions,
  Model,
  ModelFiles,
  type PlanOptions,
  WasteError,
} from "../index.ts";
import { formatBytes } from "../units.ts";
import { type CommonValues, UsageError } from "./flags.ts";
import { readPromptText } from "./input.ts";
import type { Output } from "./output.ts";
import { ProgressLine } from "./progress.ts";

export function planOptions({ budget, ctx, batch, threads, cpus, mirror }: CommonValues): PlanOptions {
  // As in the C engine, a budget of 0 is the automatic one.
  return { budget: budget || undefined, context: ctx, batch, threads, cpus, mirrors: mirror };
}

export function loadOptions({ exact, kernels, "no-verify": unchecked }: CommonValues, out: Output): LoadOptions {
  return { exact, kernels, verify: !unchecked, onNotice: out.notice };
}

export function inspectModel(path: string, values: CommonValues): ModelFiles {
  return new ModelFiles(path, planOptions(values));
}

export async function openModel(files: ModelFiles, values: CommonValues, out: Output): Promise<Model> {
  const { budget, ram, cache } = files.plan;
  using progress = new ProgressLine(out, "loading");
  const model = await Model.open(files, { ...loadOptions(values, out), onProgress: progress.update });
  if (!values.budget)
    out.notice(
      `no --budget, using ${formatBytes(budget)} of ${formatBytes(ram.usable)} (expert cache ${formatBytes(cache)})`,
    );
  if (files.info.synthetic) out.notice("this model's weights are random noise, and so is what it writes");
  return model;
}

export interface Prompt {
  ids: number[];
  /** The text that the model continues, when there is no chat format. */
  raw?: string;
  format?: ChatFormat;
}

export async function readPrompt(
  files: ModelFiles,
  argument: string | undefined,
  values: CommonValues,
  out: Output,
): Promise<Prompt> {
  const { system, ids } = values;
  if (values.image) throw new WasteError("unsupported", "--image: images are not supported");
  if (ids) {
    if (argument !== undefined || values.file || system !== undefined)
      throw new UsageError("--ids is the whole prompt: give no text with it");
    if (ids.length === 0) throw new UsageError("--ids lists no ids");
    return { ids };
  }
  const { tokenizer, container } = files;
  if (!tokenizer)
    throw new WasteError("malformed", `${container.folder} has no tokenizer.model or tokenizer.json: pass --ids`);
  const format = values.raw ? undefined : chatFormat(files);
  if (!format && system !== undefined) {
    throw new UsageError(
      `--system needs a chat format, and ${values.raw ? "this prompt is raw text" : "this model has none"}`,
    );
  }
  const text = await readPromptText(argument, values.file ?? [], out);
  if (!text) throw new UsageError("there is no prompt: give it as an argument, with --file, or on standard input");
  if (!format) return { ids: tokenizer.encodeMarkup(text), raw: text };
  const messages = [
    ...(system === undefined ? [] : [{ role: "system" as const, content: system }]),
    { role: "user" as const, content: text },
  ];
  return { ids: format.prompt(messages), format };
}

export const prefillProgress = (out: Output): ProgressLine =>
  new ProgressLine(out, "reading the prompt", ({ done, total }) => `${Math.floor(done)} of ${total} tokens`);
