// What speculative decoding would gain, from how many experts neighbouring tokens share.

import { range, sum } from "../util/units.ts";
import type { Trace } from "./replay.ts";

/** The largest pass that is forecast: one token and its drafts. */
export const MOST_POSITIONS = 8;

/** For 1, 2 and more tokens in a row: the experts that they use between them, over those of one token. */
export function distinctExperts(trace: Trace): number[] {
  const used = (tokens: Trace): number =>
    sum(tokens[0].map((_, layer) => new Set(tokens.flatMap((token) => token[layer])).size));
  const means = range(Math.min(MOST_POSITIONS, trace.length)).map((more) => {
    const starts = range(trace.length - more);
    return sum(starts.map((start) => used(trace.slice(start, start + more + 1)))) / starts.length;
  });
  return means.map((mean) => mean / means[0]);
}

export interface BlockForecast {
  /** The chance that a draft is right, if those before it are. */
  acceptance: number;
  /** The best number of drafts in a pass, and what it multiplies the rate by. */
  drafts: number;
  gain: number;
}

/** `costs` has the time of a pass with no draft, with one, and so on. */
export function bestBlock(acceptance: number, costs: number[]): BlockForecast {
  const gains = costs.map((cost, drafts) => (sum(range(drafts + 1).map((i) => acceptance ** i)) * costs[0]) / cost);
  const gain = Math.max(...gains);
  return { acceptance, drafts: gains.indexOf(gain), gain };
}
