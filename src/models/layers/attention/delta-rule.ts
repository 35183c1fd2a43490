// The recurrent state of KDA and of gated DeltaNet.

import type { Backend } from "../../../native/backend.ts";
import { type KdaInputs, type KdaParameters, kdaStateFloats, kdaWidths } from "../../../native/ops/kda.ts";
import type { Tensor } from "../../../native/tensor.ts";
import type { Builder } from "../../builder.ts";
import type { Span } from "../../network.ts";
import { replayable, stretches } from "./recurrence.ts";

export type DeltaRule = (
  backend: Backend,
  out: Tensor,
  x: KdaInputs & { gate: Tensor },
  spans: readonly Span[],
) => void;

export function deltaRule(b: Builder, p: KdaParameters): DeltaRule {
  const slot = b.state(kdaStateFloats(p));
  // Each value of the state is read for the key, updated, and read for the query.
  b.declared.recurrenceCost += 3 * p.heads * p.dim * p.valueDim;
  const keep = replayable(b, slot, kdaWidths(p), (backend, state, x) =>
    backend.deltaAttention(x, p, state, 0, x.q.rows),
  );
  return (backend, out, x, spans) => {
    for (const { state, row, tokens, drafted } of stretches(backend, spans, slot)) {
      if (drafted) keep(backend, drafted, x, row);
      backend.deltaAttention(x, p, state.recurrent[slot], row, tokens, { out, gate: x.gate, keepsState: !!drafted });
    }
  };
}
