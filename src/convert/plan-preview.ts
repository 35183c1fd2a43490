// `waste plan`: the memory and disk that a model needs, or would need once converted. It reads none of the weights.

import fs from "node:fs";
import path from "node:path";
import { type FilesOptions, ModelFiles, withDraft } from "../api/model.ts";
import type { Container } from "../container/container.ts";
import { CODEBOOK_FILE, MANIFEST_FILE, TRUNK_FILE } from "../container/manifest.ts";
import { defineNetwork } from "../models/families/registry.ts";
import type { Network } from "../models/network.ts";
import { PRESETS } from "../models/presets.ts";
import { type Encoding, formatOf } from "../native/formats/formats.ts";
import { describe, type ModelInfo, type Work, workOf } from "../plan/info.ts";
import { type MemoryPlan, type PlanOptions, planMemory } from "../plan/memory-plan.ts";
import { resolveModel } from "../plan/resolved-model.ts";
import { storedGguf } from "../plan/stored-gguf.ts";
import { KNOWN_MODELS } from "../store/catalogue.ts";
import { findModel } from "../store/models.ts";
import { hubNameOf, splitTag } from "../store/names.ts";
import { sum } from "../util/units.ts";
import { defaultFormats, expertFormat, type Formats, layOutContainer } from "./container-layout.ts";
import { resolveContainer } from "./resolved-container.ts";
import { Checkpoint, completeShards, readConfig, whyNoWeights } from "./source/checkpoint.ts";
import { openSource } from "./source/open-source.ts";
import { publishedFormat } from "./source/published-format.ts";
import { holdsGguf, openRemoteGguf } from "./source/remote-gguf.ts";
import { holdsContainer, openShared } from "./source/shared-container.ts";
import type { Source } from "./source/source.ts";
import { validateCheckpoint } from "./source/validate-checkpoint.ts";

export interface ModelOutline {
  info: ModelInfo;
  plan: MemoryPlan;
  work: Work;
  diskBytes: number;
  /** For a model on the hub: about what `pull` downloads. */
  downloadBytes?: number;
  /** For a GGUF model on the hub: the tag that was chosen. */
  tag?: string;
  /** For a model that has yet to be converted: the formats to choose from, the default among them. */
  choices?: FormatChoice[];
}

export interface FormatChoice extends Formats, Omit<ModelOutline, "choices"> {
  isDefault: boolean;
}

const CHOICES: Formats[] = [
  { experts: "vq2", trunk: "q4" },
  { experts: "vq3", trunk: "q4" },
  { experts: "vq3", trunk: "q8" },
  { experts: "vq4", trunk: "q4" },
  { experts: "vq5", trunk: "q8" },
  { experts: "source", trunk: "q4" },
  { experts: "source", trunk: "q8" },
];

function outline(container: Container, diskBytes: number, options: PlanOptions): ModelOutline {
  const resolved = resolveContainer(container, options.expertsPerToken);
  return { info: describe(resolved), plan: planMemory(resolved, options), work: workOf(resolved), diskBytes };
}

/** `published` is the format of the checkpoint's experts. */
function outlineConversion(
  network: Network,
  name: string,
  options: PlanOptions,
  published: Encoding,
  formats: Formats = defaultFormats(network),
): ModelOutline {
  const experts = expertFormat(formats.experts, published);
  const { manifest, bytes } = layOutContainer(network, { ...formats, experts, prefix: "", favoursSensitive: true });
  return outline({ ...manifest, folder: name }, bytes, options);
}

function withChoices(network: Network, name: string, options: PlanOptions, published: Encoding): ModelOutline {
  const { inner, outer } = network.experts;
  const choices = CHOICES.flatMap((formats) => {
    const experts = expertFormat(formats.experts, published);
    if ([inner, outer].some((width) => width % formatOf(experts.encoding).columnMultiple !== 0)) return [];
    const isDefault = Bun.deepEquals(formats, defaultFormats(network));
    return { ...formats, isDefault, ...outlineConversion(network, name, options, published, formats) };
  });
  return { ...outlineConversion(network, name, options, published), choices };
}

const presetNetwork = (name: string): Network => defineNetwork(PRESETS[name].config({}), name);

/** `name` is one of SYNTH_MODELS. */
export function outlineOf(name: string, options: PlanOptions = {}): ModelOutline {
  return outlineConversion(presetNetwork(name), name, options, PRESETS[name].published ?? { format: "BF16" });
}

async function outlineGguf(name: string, options: PlanOptions): Promise<ModelOutline> {
  const { gguf, tag } = await openRemoteGguf(name);
  const resolved = resolveModel(storedGguf(gguf, options.expertsPerToken));
  const bytes = sum(gguf.files.map((file) => file.bytes));
  const [info, plan, work] = [describe(resolved), planMemory(resolved, options), workOf(resolved)];
  return { info, plan, work, diskBytes: bytes, downloadBytes: bytes, tag };
}

/** For a model, a checkpoint's folder, a hub name or one of SYNTH_MODELS. It reads only manifests, configs and headers. */
export async function plan(given: string, wanted: FilesOptions = {}): Promise<ModelOutline> {
  const [options] = withDraft(wanted);
  const stored = fs.existsSync(given) ? undefined : findModel(given);
  const name = stored?.state === "ready" ? stored.path : given;
  const has = (file: string): boolean => fs.existsSync(path.join(name, file));
  const isLocal = has(MANIFEST_FILE) || has("config.json");
  if (!isLocal && !stored?.isAdded && Object.hasOwn(PRESETS, name))
    return {
      ...withChoices(presetNetwork(name), name, options, PRESETS[name].published ?? { format: "BF16" }),
      downloadBytes: KNOWN_MODELS.find((model) => model.name === name)?.download,
    };
  if (has(MANIFEST_FILE) || !(isLocal || (!has(".") && hubNameOf(name)))) {
    const { info, plan, work, source } = new ModelFiles(name, options);
    const { container, gguf } = source;
    if (gguf) return { info, plan, work, diskBytes: sum(gguf.files.map(({ bytes }) => bytes)) };
    const sizes = [TRUNK_FILE, CODEBOOK_FILE].map((file) => fs.statSync(path.join(container.folder, file)).size);
    return { info, plan, work, diskBytes: sum(sizes) + sum(container.banks.map(({ bytes }) => bytes)) };
  }
  const hub = isLocal ? undefined : hubNameOf(name);
  if (hub && splitTag(hub).tag) return outlineGguf(hub, options);
  const source = await openSource(name);
  if (holdsGguf(source)) return outlineGguf(source.name, options);
  if (holdsContainer(source)) {
    const { resolved, files } = await openShared(source);
    const bytes = sum([...files.values()]);
    return { ...outline(resolved.container, bytes, options), downloadBytes: bytes };
  }
  const config = await readConfig(source);
  const network = defineNetwork(config, `${name}/config.json`);
  const shards = await completeShards(source);
  const published = (await storedFormat(source, shards, network)) ?? publishedFormat(config, source);
  const downloadBytes = isLocal ? undefined : shards && sum(shards.map((file) => source.sizes.get(file) ?? 0));
  return { ...withChoices(network, name, options, published), downloadBytes };
}

/** The experts' format, after the same check of every tensor as a conversion makes. Undefined without the shards. */
async function storedFormat(
  source: Source,
  shards: string[] | undefined,
  network: Network,
): Promise<Encoding | undefined> {
  const checkpoint = shards && (await Checkpoint.open(source, network.renames, shards));
  if (checkpoint) return validateCheckpoint(checkpoint, network, () => {}).sourceExperts.encoding;
  const files = [...source.sizes.keys()];
  const hasOtherWeights = files.some((file) => /\.(gguf|bin|pt|pth|ckpt)$/.test(file));
  if (hasOtherWeights && !files.some((file) => file.includes(".safetensors"))) throw whyNoWeights(source);
  return undefined;
}
