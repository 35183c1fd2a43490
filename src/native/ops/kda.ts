// The gated delta rule of KDA and gated DeltaNet (c/layers/kda.c).

import { roundUp } from "../../util/units.ts";
import type { Matrix } from "../formats/matrix.ts";
import type { Dispatcher } from "../pool/dispatcher.ts";
import { expectShape, type Tensor, within } from "../tensor.ts";

/** What the kernel's scratch is sized for. */
export const MAX_KDA_DIM = 512;
export const MAX_KDA_TAPS = 64;
/** As in the kernel. */
const KDA_TOKENS = 32;
const INPUTS = ["q", "k", "v", "decay", "beta"] as const;

export interface KdaParameters {
  /** The number of value heads. Several may share one of the `keyHeads`. */
  heads: number;
  keyHeads: number;
  /** Value heads take the key heads in turn, as llama.cpp orders them. Otherwise neighbours share one. */
  cyclesKeyHeads?: boolean;
  /** The width of a head's queries and keys. */
  dim: number;
  valueDim: number;
  taps: number;
  decayBy: "channel" | "head";
  gate: "sigmoid" | "silu";
  /** The lower bound of the log-decay. Without one, the decay is the softplus kind. */
  bound: number | undefined;
  eps: number;
  /** The taps of queries, keys and values: in one tensor or three. */
  convolutions: Matrix[];
  dtBias: Matrix;
  aLog: Matrix;
  norm: Matrix;
}

/** Each is a projection of the layer's input, with nothing applied to it yet. */
export type KdaInputs = Record<"q" | "k" | "v" | "decay" | "beta", Tensor>;

export const kdaWidths = (p: KdaParameters): Record<keyof KdaInputs, number> => ({
  q: p.keyHeads * p.dim,
  k: p.keyHeads * p.dim,
  v: p.heads * p.valueDim,
  decay: p.decayBy === "head" ? p.heads : p.heads * p.dim,
  beta: p.heads,
});

export interface KdaOutput {
  out: Tensor;
  gate: Tensor;
  /** Leaves the state unchanged, as draft tokens must. */
  keepsState: boolean;
}

const matrixFloats = (p: KdaParameters): number => p.heads * roundUp(p.valueDim, 64) * p.dim;

/** The state matrices, then the convolutions' history. */
export const kdaStateFloats = (p: KdaParameters): number =>
  matrixFloats(p) + p.heads * (p.taps - 1) * (2 * p.dim + p.valueDim);

export function deltaAttention(
  this: Dispatcher,
  x: KdaInputs,
  p: KdaParameters,
  state: Tensor,
  from: number,
  tokens: number,
  output?: KdaOutput,
): void {
  const widths = kdaWidths(p);
  const args = this.args.at();
  const write = (tensor: Tensor | undefined, cols: number): void => {
    if (!tensor) return void args.int(0).int(0);
    expectShape(tensor, x.q.rows, cols);
    args.rows(tensor, from);
  };
  within(from, tokens, x.q.rows, "rows");
  if (output?.keepsState) within(0, tokens, KDA_TOKENS, "tokens");
  within(0, Math.max(p.dim, p.valueDim), MAX_KDA_DIM, "KDA channels");
  within(0, p.taps, MAX_KDA_TAPS, "taps");
  expectShape(state, 1, kdaStateFloats(p));
  write(output?.out, widths.v);
  write(output?.gate, widths.v);
  for (const name of INPUTS) write(x[name], widths[name]);
  for (let part = 0; part < 3; part++)
    args.int(p.convolutions[part]?.floats.address ?? p.convolutions[0].floats.address + 4 * part * widths.k * p.taps);
  args.pointer(p.dtBias.floats).pointer(p.aLog.floats).pointer(p.norm.floats);
  args.pointer(state).int(state.address + 4 * matrixFloats(p));
  args.int(tokens).int(p.dim).int(p.valueDim).int(p.taps);
  args.int(p.cyclesKeyHeads ? 1 : p.heads / p.keyHeads).int(p.keyHeads);
  args.int(Number(p.decayBy === "head")).int(Number(p.gate === "silu"));
  args.int(Number(output?.keepsState === true));
  args
    .int(Number(p.bound !== undefined))
    .real(p.bound ?? 0)
    .real(p.eps);
  this.run("kda", p.heads);
}
