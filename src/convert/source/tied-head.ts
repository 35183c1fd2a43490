// A config may tie the head to the embedding while the checkpoint has a head of its own. transformers then keeps both.

import type { Network } from "../../models/network.ts";
import { HEAD_NAME } from "../../models/stacks/stack.ts";
import { MIB } from "../../util/units.ts";
import { type Checkpoint, sourceBytes } from "./checkpoint.ts";
import { prefixOf } from "./validate-checkpoint.ts";

/** Whether a tied head differs from the embedding. It reads both up to the first difference. */
export async function hasOwnHead(checkpoint: Checkpoint, network: Network): Promise<boolean> {
  const { name, shape } = network.weights.find(({ matrix }) => matrix === network.embedding) ?? { name: "", shape: [] };
  const names = [name, `${HEAD_NAME}.weight`].map((each) => prefixOf(checkpoint, network) + each);
  if (network.head !== network.embedding || !names.every((each) => checkpoint.has(each))) return false;
  const tensors = names.map((each) => checkpoint.tensor(each));
  if (tensors[0].format !== tensors[1].format || tensors.some((tensor) => String(tensor.shape) !== String(shape)))
    return true;
  const [rows, cols] = shape;
  const step = Math.ceil((8 * MIB) / sourceBytes(tensors[0], 1, cols));
  for (let from = 0; from < rows; from += step) {
    const [a, b] = await Promise.all(
      tensors.map((tensor) => checkpoint.readRows(tensor, cols, from, Math.min(step, rows - from))),
    );
    if (Buffer.compare(a.data, b.data) !== 0 || Buffer.compare(a.scales, b.scales) !== 0) return true;
  }
  return false;
}

export function untied(config: Record<string, unknown>): Record<string, unknown> {
  const { text_config: inner } = config;
  return { ...config, tie_word_embeddings: false, ...(inner ? { text_config: untied(Object(inner)) } : {}) };
}
