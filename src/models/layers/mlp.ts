// The gated MLP: down(act(gate x, up x)).

import type { Matrix } from "../../native/formats/matrix.ts";
import type { Activation } from "../../native/ops/rowwise.ts";
import type { Builder } from "../builder.ts";
import type { Sublayer } from "../network.ts";

/** `scaler` is the gate of Qwen's shared expert: it has one row, and the output is multiplied by sigmoid(scaler x). */
export function mlp(b: Builder, hidden: number, width: number, activation: Activation, scaler?: Matrix): Sublayer {
  const w = {
    gate: b.matrix("gate_proj", width, hidden),
    up: b.matrix("up_proj", width, hidden),
    down: b.matrix("down_proj", hidden, width),
  };
  const scratch = b.scratch({ gate: width, up: width, factor: scaler ? 1 : 0 });

  return (backend, out, x) => {
    const { gate, up, factor } = scratch(x.rows);
    backend.matmuls([scaler && [factor, scaler, x], [gate, w.gate, x], [up, w.up, x]]);
    backend.gatedUnit(gate, up, activation);
    backend.matmul(out, w.down, gate);
    if (scaler) backend.sigmoidGate(out, factor);
  };
}
