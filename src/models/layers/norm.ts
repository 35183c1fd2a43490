// RMS norms with a gain.

import type { Builder } from "../builder.ts";
import type { Projection } from "../network.ts";

export interface NormStyle {
  eps: number;
  /** The checkpoint stores each gain less 1. */
  isCentred?: boolean;
}

/** The result may write over its input. */
export function norm(b: Builder, name: string, width: number, { eps, isCentred }: NormStyle): Projection {
  const gain = isCentred
    ? b.floats(`${name}.weight`, [width], { noise: { mean: 0, spread: 0.05 } })
    : b.gain(name, width);
  return (backend, out, x) => backend.rmsnorm(out, x, gain, eps, isCentred ? 1 : 0);
}
