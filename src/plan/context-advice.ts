import type { ModelInfo } from "./info.ts";
import type { MemoryPlan } from "./memory-plan.ts";

/** Tells the user how to get a longer context, when a prompt or a reply does not fit. */
export function contextAdvice({ info, plan }: { info: ModelInfo; plan: MemoryPlan }): string {
  if (plan.maxContext >= info.maxContext)
    return "that is all that the model was trained on, though --ctx can go past it";
  return plan.maxContext === plan.context ? "raise --ctx, or --budget" : "raise --budget";
}
