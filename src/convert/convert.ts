// Turns a published checkpoint into a container.

import fs from "node:fs";
import type { Config } from "../container/manifest.ts";
import { WasteError } from "../errors.ts";
import { defineNetwork } from "../models/families.ts";
import type { Network } from "../models/network.ts";
import { defaultFormats, drawBlueprint, type Formats, RVQ_FORMATS, TRUNK_FORMATS } from "./blueprint.ts";
import { Checkpoint, readConfig, readJsonFile } from "./checkpoint.ts";
import { hubSource, isHubName } from "./hub.ts";
import { type WriteOptions, writeContainer } from "./job.ts";
import { Pipeline } from "./pipeline.ts";
import { textSideFiles, visionSideFile } from "./side-files.ts";
import { folderSource, type Source } from "./source.ts";
import { surveyCheckpoint } from "./survey.ts";

export interface ConvertOptions extends WriteOptions, Partial<Formats> {}

export const EXPERT_CHOICES: string[] = [...Object.keys(RVQ_FORMATS), "source"];
export const TRUNK_CHOICES: string[] = Object.keys(TRUNK_FORMATS);

export function openSource(name: string, signal?: AbortSignal): Source | Promise<Source> {
  const stats = fs.statSync(name, { throwIfNoEntry: false });
  if (stats?.isFile()) {
    const what = name.endsWith(".gguf") ? "a GGUF file" : "a file";
    throw new WasteError("argument", `${name} is ${what}: name a folder with config.json and safetensors weights`);
  }
  return !stats && isHubName(name) ? hubSource(name, signal) : folderSource(name);
}

/** Adds the end tokens that only generation_config.json lists. */
async function addEndTokens(network: Network, source: Source): Promise<Config> {
  const listed = [(await readJsonFile(source, "generation_config.json"))?.eos_token_id ?? []].flat();
  const ends = [...new Set([...network.endTokens, ...listed.filter(Number.isInteger)])];
  return { ...network.storedConfig, eos_token_id: ends.length === 1 ? ends[0] : ends };
}

/** `from` is a checkpoint's folder or a name on the Hugging Face hub, and `to` is the container's folder. */
export async function convert(from: string, to: string, options: ConvertOptions = {}): Promise<void> {
  const { onNotice = () => {} } = options;
  const source = await openSource(from, options.signal);
  const config = await readConfig(source);
  const network = defineNetwork(config, `${source.name}/config.json`);
  const { experts = defaultFormats(network).experts, trunk = defaultFormats(network).trunk } = options;
  if (!EXPERT_CHOICES.includes(experts) || !TRUNK_CHOICES.includes(trunk)) {
    throw new WasteError(
      "argument",
      `experts are one of ${EXPERT_CHOICES.join(", ")}, and the trunk one of ${TRUNK_CHOICES.join(", ")}`,
    );
  }
  const checkpoint = await Checkpoint.open(source);
  const { prefix, vision, sourceExperts } = surveyCheckpoint(checkpoint, network, onNotice);
  const blueprint = drawBlueprint(network, {
    experts: experts === "source" ? sourceExperts : RVQ_FORMATS[experts],
    trunk,
    prefix,
    shapeOf: ({ name }) => checkpoint.tensor(prefix + name).shape,
    vision,
  });
  blueprint.manifest.config = await addEndTokens(network, source);
  const files = await textSideFiles(source, network.vocab, onNotice);
  if (vision.length > 0) files.set("vision.json", await visionSideFile(source, config));

  await writeContainer(to, blueprint, files, options, (tools) =>
    new Pipeline({ ...tools, checkpoint, network, blueprint, notify: onNotice }).run(),
  );
}
