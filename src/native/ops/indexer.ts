// Sparse attention's choice of keys (c/layers/indexer.c), and the pooling of positions into keys (c/layers/pooling.c).

import type { Compute } from "../compute.ts";
import type { Matrix } from "../formats/matrix.ts";
import { expectShape, type Tensor, within } from "../tensor.ts";
import { type AttentionCache, writeCache } from "./attention.ts";

/** What the kernel's scratch is sized for, and the keys whose scores for one token fit the workspace. */
export const MAX_INDEX_HEADS = 256;
export const MAX_INDEX_DIM = 512;
export const MAX_INDEX_KEYS = 2 ** 21;
// As in the kernels.
const INDEX_KEYS = 768;
const POOL_CHANNELS = 64;

export interface Choice {
  /** The keys that a token keeps. */
  keep: number;
  /** The positions that make one key. */
  every: number;
  /** List the positions of the keys that are kept, and those that are in no key yet, rather than the keys. */
  listsPositions: boolean;
}

/** The width of a token's list, with its count. */
export const listWidth = ({ keep, every, listsPositions }: Choice): number =>
  listsPositions ? (keep + 1) * every : keep + 1;

/** For tokens at `position` and after, lists the keys with the largest sums over heads of weight * relu(q . key). */
export function chooseKeys(
  cpu: Compute,
  chosen: Tensor,
  q: Tensor,
  weights: Tensor,
  cache: AttentionCache,
  position: number,
  choice: Choice,
): void {
  const keys = Math.floor((position + q.rows) / choice.every);
  expectShape(q, weights.rows, weights.cols * cache.entry);
  expectShape(chosen, q.rows, listWidth(choice));
  within(0, keys, Math.min(cache.capacity, cpu.workspace.length / 4), "keys");
  within(0, weights.cols, MAX_INDEX_HEADS, "heads");
  within(0, cache.entry, MAX_INDEX_DIM, "head width");
  const tasksPerToken = keys > choice.keep ? Math.ceil(keys / INDEX_KEYS) : 0;
  const perRound = Math.floor(cpu.workspace.length / (4 * Math.max(1, keys)));
  for (let first = 0; first < q.rows; first += perRound) {
    const tokens = Math.min(perRound, q.rows - first);
    const args = cpu.args.at().rows(chosen, first).pointer(cpu.workspace).int(keys).rows(q, first).rows(weights, first);
    writeCache(args, cache).int(weights.cols);
    args.int(position + first).int(choice.every);
    args.int(choice.keep).int(Number(choice.listsPositions)).int(tasksPerToken);
    cpu.run("score_keys", tokens * tasksPerToken);
    cpu.run("choose_keys", tokens);
  }
}

export interface Pooling {
  dim: number;
  every: number;
  /** With two, a position has values and gates for the next group, and then for its own. */
  parts: 1 | 2;
  /** On the gates, for each place in a group. */
  bias: Matrix;
}

export const poolStateFloats = ({ dim, parts }: Pooling): number => 3 * parts * dim;

/** Adds tokens at `position` and after to the sums in `state`. `out` gets a row for each group that ends. */
export function poolPositions(
  cpu: Compute,
  out: Tensor,
  values: Tensor,
  gates: Tensor,
  state: Tensor,
  position: number,
  p: Pooling,
): void {
  expectShape(values, gates.rows, p.parts * p.dim);
  expectShape(gates, values.rows, values.cols);
  expectShape(out, Math.floor(((position % p.every) + values.rows) / p.every), p.dim);
  expectShape(state, 1, poolStateFloats(p));
  expectShape(p.bias, 1, p.every * values.cols);
  cpu.args.at().rows(out).rows(values).rows(gates).pointer(p.bias.floats).pointer(state);
  cpu.args.int(position).int(values.rows).int(p.dim).int(p.every).int(p.parts);
  cpu.run("pool_positions", Math.ceil(p.dim / POOL_CHANNELS));
}
