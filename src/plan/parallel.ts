// How many sequences to decode together. They share the trunk and some reads, and each one's state displaces cache.

import { sum } from "../util/units.ts";
import type { ModelInfo } from "./info.ts";
import type { MemoryPlan } from "./memory-plan.ts";

const CHOICES = [1, 2, 4, 8, 16, 32];
const USUAL_POSITIONS = 1024;
/** A byte from the disk takes about this many times as long as one from memory. */
const DISK_COST = 10;

/** The cache's hit rate when it holds this share of the experts, fitted to a routing trace of Kimi-Linear. */
const hitRate = (cachedShare: number): number => Math.min(1, 1.35 * cachedShare ** 0.42);
/** The distinct experts that sequences use, over those that independent choices would. It is fitted to the same trace. */
const overlap = (sequences: number): number => sequences ** -0.135;

export function automaticParallel({ plan, info }: { plan: MemoryPlan; info: ModelInfo }): number {
  const state = plan.state - plan.attentionCache * Math.max(0, 1 - USUAL_POSITIONS / plan.context);
  const routed = info.expertsPerToken / (info.experts || 1);
  const allExperts = plan.workingSet / (routed || 1);

  /** The cost of a token when this many sequences decode together, in bytes of memory traffic. */
  const cost = (sequences: number): number => {
    const cache = Math.min(plan.maxCache, plan.pool - sequences * state);
    if (cache < plan.minimumCache && sequences > 1) return Number.POSITIVE_INFINITY;
    const cached = cache / (allExperts || 1);
    const usedByAny = (chance: number): number => 1 - (1 - Math.min(1, chance)) ** sequences;
    const hits = cached * usedByAny((hitRate(cached) * routed) / (cached || 1));
    const misses = cached >= 1 ? 0 : Math.max(0, usedByAny(routed) * overlap(sequences) - hits);
    return sum([plan.trunk, DISK_COST * (plan.streaming.bytes + misses * allExperts)]) / sequences + plan.workingSet;
  };
  // More sequences make each slower, so they have to gain something.
  return CHOICES.reduce((best, sequences) => (cost(sequences) < 0.97 * cost(best) ? sequences : best));
}
