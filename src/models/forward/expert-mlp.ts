// The routed experts' MLPs, as grouped matmuls. The two halves are apart because gate and up are ready before down, both
// when an expert is read and when it is quantised.

import type { Backend } from "../../native/backend.ts";
import type { Block } from "../../native/memory.ts";
import type { Matmul } from "../../native/ops/matmul.ts";
import type { Tensor } from "../../native/tensor.ts";
import type { Expert } from "../../tensors/stored-model.ts";
import type { Moe } from "../network.ts";

/** The tokens that one expert is applied to. */
export interface ExpertGroup {
  /** The expert's number in its layer. */
  id: number;
  weights: Expert;
  /** The tokens' rows in the experts' input, as i32. */
  tokens: Block;
  /** The group's rows in the buffers: the first, and how many. */
  first: number;
  rows: number;
}

export type ExpertBuffers = Record<"gate" | "up" | "results", Tensor>;

/** gate = activation(W_gate x, W_up x), for groups in the order of their rows. */
export function gateUp(
  backend: Backend,
  { activation, addBias }: Moe,
  groups: readonly ExpertGroup[],
  { gate, up }: ExpertBuffers,
  x: Tensor,
  inputKey?: symbol,
): void {
  const matmuls: Matmul[] = [];
  for (const { weights, tokens, first, rows } of groups)
    matmuls.push([gate.view(first, rows), weights.gate, x, tokens], [up.view(first, rows), weights.up, x, tokens]);
  backend.matmuls(matmuls, inputKey);
  // Neighbouring groups share one launch of the activation.
  let start: number | undefined;
  for (const [i, { id, first, rows }] of groups.entries()) {
    addBias?.(backend, gate.view(first, rows), id, "gate");
    addBias?.(backend, up.view(first, rows), id, "up");
    const end = first + rows;
    start ??= first;
    if (groups[i + 1]?.first === end) continue;
    backend.gatedUnit(gate.view(start, end - start), up.view(start, end - start), activation);
    start = undefined;
  }
}

/** results = W_down gate */
export function down(backend: Backend, { addBias }: Moe, groups: readonly ExpertGroup[], buffers: ExpertBuffers): void {
  const { gate, results } = buffers;
  backend.matmuls(
    groups.map(({ weights, first, rows }) => [results.view(first, rows), weights.down, gate.view(first, rows)]),
  );
  for (const { id, first, rows } of groups) addBias?.(backend, results.view(first, rows), id, "down");
}
