import type { OptionNames } from "../util/errors.ts";
import type { ModelInfo } from "./info.ts";
import type { MemoryPlan } from "./memory-plan.ts";

/** Tells the user how to get a longer context, when a prompt or a reply does not fit. */
export function contextAdvice({ info, plan }: { info: ModelInfo; plan: MemoryPlan }): (names: OptionNames) => string {
  if (plan.maxContext >= info.maxContext)
    return ({ context }) => `that is all that the model was trained on, though ${context} can go past it`;
  return ({ context, budget }) =>
    plan.maxContext === plan.context ? `raise ${context}, or ${budget}` : `raise ${budget}`;
}
