// Questions for a user at a terminal. They are drawn on standard error, which leaves standard output to the results.

import fs from "node:fs";
import { estimateConversion, findModel, findOtherModels, listModels, pull, WasteError } from "../index.ts";
import { pullTarget } from "../maintain/pull/pull.ts";
import { hubNameOf } from "../store/names.ts";
import { formatBytes, formatDuration } from "../util/units.ts";
import { convertOptions, estimatedSeconds, withProgress } from "./converting.ts";
import type { CommonValues } from "./flags.ts";
import { type Output, oneLine, PipeClosed } from "./output.ts";

export const canAsk = (): boolean => process.stdin.isTTY === true && process.stderr.isTTY === true;

export async function agrees(question: string): Promise<boolean> {
  const { confirm } = await import("@clack/prompts");
  return (await confirm({ message: oneLine(question), initialValue: false, output: process.stderr })) === true;
}

/** Offers to pull a hub name that is not here yet. Without a terminal it only says how, and touches no network. */
export async function offerToPull(model: string, values: CommonValues, out: Output): Promise<void> {
  if (fs.existsSync(model)) return;
  const stored = findModel(model);
  // A mistyped path is not sent to the hub.
  const isPath = /\.(waste|gguf)$/i.test(model) || fs.existsSync(model.split("/")[0]);
  if (stored ? stored.state !== "unfinished" : isPath || !hubNameOf(model)) return;
  const { name, folder } = pullTarget(stored?.name ?? model);
  const absent = new WasteError(
    "io",
    `${name} is ${stored ? "only partly pulled" : "not here"}: get it with waste pull ${name}`,
  );
  if (!canAsk()) throw absent;
  out.notice(`${name} is not here, so looking it up on the hub`);
  const options = { ...convertOptions(values, out), hub: true };
  const estimate = await estimateConversion(name, folder, options);
  const sizes = `${formatBytes(estimate.bytesToRead)} to download, ${formatBytes(estimate.containerBytes)} on disk`;
  const rest = `${formatBytes(estimate.freeBytes)} free, about ${formatDuration(estimatedSeconds(estimate))}`;
  if (!(await agrees(`Pull ${name}? ${sizes}, ${rest}`))) throw absent;
  await withProgress("pulling", out, (progress) => pull(name, { ...options, ...progress }));
}

/** Lets the user choose a stored model, or one to pull. Cancelling ends the command quietly. */
export async function pickModel(): Promise<string> {
  const { isCancel, select, text } = await import("@clack/prompts");
  const stored = listModels().map(({ name, state, bytes }) => ({
    value: name,
    hint: state === "ready" ? formatBytes(bytes) : state,
  }));
  const found = findOtherModels().map(({ program, name, path, bytes }) => ({
    value: path,
    label: oneLine(name),
    hint: `${formatBytes(bytes)}, from ${program}`,
  }));
  const { brieflySuited, suitedModels, thisMachine } = await import("./reports/choosing.ts");
  const others = suitedModels(thisMachine()).filter(({ name, lacks }) => !lacks && !findModel(name));
  const width = Math.max(...others.map(({ name }) => name.length));
  const options = [
    ...stored,
    ...found,
    ...others.map((model) => ({
      value: model.hub,
      label: `pull ${model.name.padEnd(width)} ${brieflySuited(model)}`,
    })),
    { value: "", label: "another folder, GGUF file or hub name" },
  ];
  const picked = await select({
    message: "Which model? These fit this machine; speeds are rough forecasts",
    options,
    output: process.stderr,
  });
  const name = picked || (await text({ message: "Its path, or its name on the hub", output: process.stderr }));
  if (isCancel(name) || !name) throw new PipeClosed();
  return name.trim();
}
