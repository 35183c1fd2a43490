// Matches a container's manifest with the model that its config describes. It reads no weights.

import { type Container, fileIn } from "../container/container.ts";
import { type Bank, MANIFEST_FILE, type TrunkEntry } from "../container/manifest.ts";
import { type RecordLayout, recordLayout } from "../container/record.ts";
import type { TensorRead } from "../container/trunk-reader.ts";
import { fitsShape, isAlwaysFloats } from "../models/builder.ts";
import { defineNetwork } from "../models/families/registry.ts";
import type { Network, Weight } from "../models/network.ts";
import { isVisionTensor } from "../models/vision/tensors.ts";
import { formatOf } from "../native/formats/formats.ts";
import { WasteError } from "../util/errors.ts";
import { PAGE } from "../util/units.ts";

export interface StoredWeight {
  weight: Weight;
  entry: TrunkEntry;
  /** An embedding that is not also the head stays on disk, and a row is read for each token. */
  resident: boolean;
}

export interface ResolvedModel {
  container: Container;
  network: Network;
  weights: StoredWeight[];
  /** In the order of `network.banks`. */
  banks: Bank[];
  record: RecordLayout;
}

export function resolveModel(container: Container): ResolvedModel {
  const source = fileIn(container, MANIFEST_FILE);
  const network = defineNetwork(container.config, source, container.expertsPerToken);
  const inconsistent = (what: string): WasteError => new WasteError("malformed", `${source}: ${what}`);
  network.firstPositions = matchFirstPositions(container, network, inconsistent);
  const resolved = {
    container,
    network,
    weights: matchWeights(container, network, inconsistent),
    ...matchBanks(container, network, inconsistent),
  };
  if (container.isAltered)
    throw inconsistent('it is damaged; or if you changed it yourself, delete its last key, "crc32"');
  return resolved;
}

/** How much of a weight may be zeros, if it has no checksum. */
export const allowedZeros = ({ role }: Weight): TensorRead["zeros"] =>
  role === "floats" ? "all" : role === "embedding" ? "rows" : "none";

type Complain = (what: string) => WasteError;

function matchWeights({ trunk, prefix }: Container, network: Network, inconsistent: Complain): StoredWeight[] {
  const entries = new Map(trunk.map((entry) => [entry.name, entry]));
  if (entries.size < trunk.length) throw inconsistent("a tensor is listed twice");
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

function matchFirstPositions(
  { origin }: Container,
  network: Network,
  inconsistent: Complain,
): Network["firstPositions"] {
  const entries = origin?.first_positions ?? [];
  const bytes = 4 * (network.hidden + network.crossLayerWidth);
  if (entries.some(({ stream }) => Buffer.byteLength(stream, "base64") !== bytes))
    throw inconsistent(`a stream in first_positions does not have the ${bytes} bytes that the config needs`);
  return Map.groupBy(entries, ({ layer }) => layer);
}

function matchBanks(
  container: Container,
  network: Network,
  inconsistent: Complain,
): Pick<ResolvedModel, "banks" | "record"> {
  const { count, inner, outer } = network.experts;
  const multiple = formatOf(container.experts.encoding).columnMultiple;
  if (inner % multiple || outer % multiple) throw inconsistent(`the experts' widths are not multiples of ${multiple}`);
  const record = recordLayout(container.experts, inner, outer);
  // Writers may pad records further, and every header then says so.
  const stored = (container.banks[0]?.bytes ?? 0) / count;
  if (stored > record.bytes && stored <= 2 * record.bytes + 16 * PAGE && stored % PAGE === 0) record.bytes = stored;

  const banks = network.banks.map(({ layer }) => {
    const bank = container.banks.find((bank) => bank.layer === layer);
    if (!bank) throw inconsistent(`layer ${layer} has experts, but no bank is listed for it`);
    if (bank.experts !== count || bank.bytes !== count * record.bytes) {
      const needed = `the config needs ${count} of ${record.bytes} bytes each`;
      throw inconsistent(`${bank.file} is listed with ${bank.experts} experts in ${bank.bytes} bytes, and ${needed}`);
    }
    return bank;
  });
  const extra = container.banks.find((bank) => !banks.includes(bank));
  if (extra) throw inconsistent(`${extra.file} is listed for layer ${extra.layer}, which has no experts`);
  return { banks, record };
}
