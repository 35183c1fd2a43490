// Matches a stored model's tensors with the network that its config describes. It reads no weights.

import { fitsShape, isAlwaysFloats } from "../models/builder.ts";
import { defineNetwork } from "../models/families/registry.ts";
import type { Network, Weight } from "../models/network.ts";
import { isVisionTensor } from "../models/vision/tensors.ts";
import type { StoredBank, StoredModel, StoredTensor } from "../tensors/stored-model.ts";
import type { TensorRead } from "../tensors/tensor-reader.ts";
import { WasteError } from "../util/errors.ts";

export interface StoredWeight {
  weight: Weight;
  entry: StoredTensor;
  /** An embedding that is not also the head stays on disk, and a row is read for each token. */
  resident: boolean;
}

export interface ResolvedModel {
  stored: StoredModel;
  network: Network;
  weights: StoredWeight[];
  /** In the order of `network.banks`. */
  banks: StoredBank[];
}

export function resolveModel(stored: StoredModel): ResolvedModel {
  const network = defineNetwork(stored.config, stored.index, stored.expertsPerToken);
  const inconsistent = (what: string): WasteError => new WasteError("malformed", `${stored.index}: ${what}`);
  network.firstPositions = matchFirstPositions(stored, network, inconsistent);
  const weights = matchWeights(stored, network, inconsistent);
  const layers = network.banks.map(({ layer }) => layer);
  const banks = stored.banks(layers, network.experts);
  if (stored.indexDamage) throw inconsistent(stored.indexDamage);
  return { stored, network, weights, banks };
}

/** How much of a weight may be zeros, if it has no checksum. */
export const allowedZeros = ({ role }: Weight): TensorRead["zeros"] =>
  role === "floats" ? "all" : role === "embedding" ? "rows" : "none";

type Complain = (what: string) => WasteError;

function matchWeights({ tensors, prefix }: StoredModel, network: Network, inconsistent: Complain): StoredWeight[] {
  const entries = new Map(tensors.map((entry) => [entry.name, entry]));
  if (entries.size < tensors.length) throw inconsistent("a tensor is listed twice");
  const weights = network.weights.map((weight) => {
    const name = prefix + weight.name;
    const entry = entries.get(name);
    if (!entry) throw inconsistent(`the config needs the tensor ${name}, which is not there`);
    if (!fitsShape(weight, entry.shape)) {
      throw inconsistent(`${name} has the shape [${entry.shape}], and the config needs [${weight.shape}]`);
    }
    if (isAlwaysFloats(weight) && entry.format !== "F32")
      throw inconsistent(`${name} is ${entry.format}, and must be F32`);
    entries.delete(name);
    return { weight, entry, resident: weight.role !== "embedding" || network.head === weight.matrix };
  });
  const unknown = [...entries.keys()].find((name) => !isVisionTensor(name));
  if (unknown) throw inconsistent(`the config does not explain the tensor ${unknown}`);
  return weights;
}

function matchFirstPositions(stored: StoredModel, network: Network, inconsistent: Complain): Network["firstPositions"] {
  const entries = stored.firstPositions ?? [];
  const bytes = 4 * (network.hidden + network.crossLayerWidth);
  if (entries.some(({ stream }) => Buffer.byteLength(stream, "base64") !== bytes))
    throw inconsistent(`a stream in first_positions does not have the ${bytes} bytes that the config needs`);
  return Map.groupBy(entries, ({ layer }) => layer);
}
