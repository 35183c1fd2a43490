// Chooses what a container must keep of the checkpoint's stream, so that no first token loses its massive activations.

import type { FirstPosition } from "../../container/manifest.ts";
import { encodeStream, isLost, shareKept } from "../../models/forward/first-position.ts";
import { sum } from "../../util/units.ts";

/** One first position after some layer. */
export interface FirstProbe {
  token: number;
  /** The model's own prompts start with this token. */
  startsPrompts: boolean;
  /** Whether the checkpoint has massive activations here. */
  isLarge: boolean;
  /** The container's residual stream. */
  ours: Float32Array;
  /** The checkpoint's residual stream, followed by its cross-layer buffer. */
  truth: Float32Array;
}

/** If this share of the probes get the same massive activations, the tokens that were not tried are taken to get them too. */
const COMMON_SHARE = 0.9;
/** The probes' mean can stand in for a stream if each has at least this share of the other. */
const LEAST_LIKENESS = 0.5;
/** Every prompt depends on its first token, so that one must keep this share of its activations. */
const LEAST_KEPT_BY_PROMPTS = 0.75;

export const hasLostActivations = ({ startsPrompts, isLarge, ours, truth }: FirstProbe): boolean =>
  isLarge && (isLost(ours, truth) || (startsPrompts && shareKept(ours, truth) < LEAST_KEPT_BY_PROMPTS));

/** Nothing if no probe is lost. Otherwise one entry for all the tokens that are alike, and one each for the rest. */
export function firstPositionsFor(layer: number, probes: FirstProbe[]): FirstPosition[] {
  if (!probes.some(hasLostActivations)) return [];
  const large = probes.filter(({ isLarge }) => isLarge);
  const mean = large[0].truth.map((_, i) => sum(large.map(({ truth }) => truth[i])) / large.length);
  const isLikeMean = ({ ours, truth }: FirstProbe): boolean => {
    const [own, typical] = [truth, mean].map((stream) => stream.subarray(0, ours.length));
    return Math.min(shareKept(own, typical), shareKept(typical, own)) >= LEAST_LIKENESS;
  };
  const isCommon = probes.filter(isLikeMean).length >= COMMON_SHARE * probes.length;
  const needsOwn = (probe: FirstProbe): boolean =>
    isCommon && isLost(probe.ours, mean) ? probe.startsPrompts || !isLikeMean(probe) : hasLostActivations(probe);
  const own = new Map(probes.filter(needsOwn).map(({ token, truth }) => [token, truth]));
  return [
    ...[...own].map(([token, truth]) => ({ layer, token, stream: encodeStream(truth) })),
    ...(isCommon ? [{ layer, stream: encodeStream(mean) }] : []),
  ];
}
