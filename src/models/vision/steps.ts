// The tower's norms and linear maps, each with the weights that must be loaded for it.

import type { Backend } from "../../native/backend.ts";
import type { Matrix } from "../../native/formats/matrix.ts";
import type { Tensor } from "../../native/tensor.ts";
import type { Builder } from "../builder.ts";
import type { Role } from "../network.ts";
import type { VisionConfig } from "./config.ts";

export interface Step {
  matrices: Matrix[];
  run(backend: Backend, out: Tensor, x: Tensor): void;
}

export function linear(b: Builder, name: string, rows: number, cols: number, hasBias: boolean, role?: Role): Step {
  const weight = b.matrix(name, rows, cols, role);
  const bias = hasBias ? b.bias(name, rows) : undefined;
  return {
    matrices: bias ? [weight, bias] : [weight],
    run(backend, out, x) {
      backend.matmul(out, weight, x);
      if (bias) backend.addBias(out, bias);
    },
  };
}

export function norm(b: Builder, name: string, width: number, type: VisionConfig["norm_type"], eps: number): Step {
  const gain = b.gain(name, width);
  if (type === "rmsnorm") return { matrices: [gain], run: (backend, out, x) => backend.rmsnorm(out, x, gain, eps) };
  const bias = b.bias(name, width);
  return { matrices: [gain, bias], run: (backend, out, x) => backend.layernorm(out, x, gain, bias, eps) };
}

/** Steps on one input, each of which gives the next `width` columns. */
export const sideBySide = (steps: Step[], width: number): Step => ({
  matrices: steps.flatMap((step) => step.matrices),
  run(backend, out, x) {
    for (const [index, step] of steps.entries()) step.run(backend, out.columns(index * width, width), x);
  },
});

export const matricesOf = (steps: Record<string, Step | undefined>): Matrix[] =>
  Object.values(steps).flatMap((step) => step?.matrices ?? []);
