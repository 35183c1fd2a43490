import { budgetError, type MemoryPlan } from "../../index.ts";
import { formatBytes } from "../../units.ts";
import { command, PLAN_FLAGS } from "../command.ts";
import { inspectModel } from "../open.ts";

function fields(plan: MemoryPlan): Record<string, number> {
  return {
    ctx: plan.context,
    trunk_bytes: plan.trunk,
    state_bytes: plan.state,
    scratch_bytes: plan.scratch,
    min_expert_cache: plan.minimumCache,
    floor_bytes: plan.floor,
    recommended_bytes: plan.recommended,
    physical_ram_bytes: plan.ram.physical,
    usable_ram_bytes: plan.ram.usable,
    ...(plan.vision > 0 && { vision_bytes: plan.vision }),
    budget_bytes: plan.budget,
    expert_cache_bytes: plan.cache,
    batch: plan.batch,
  };
}

export default command({
  name: "plan",
  description: "Show the memory that a model needs, without loading it",
  args: { model: "A container's folder" },
  uses: [...PLAN_FLAGS, "json"],

  run([path], values, out) {
    const { plan } = inspectModel(path, values);
    const sizes: [string, number][] = [
      ["trunk", plan.trunk],
      [`state at ${plan.context} positions`, plan.state],
      ["scratch and runtime", plan.scratch],
      ["least expert cache", plan.minimumCache],
      ["floor", plan.floor],
      ["recommended", plan.recommended],
      ["usable RAM", plan.ram.usable],
      [values.budget ? "budget" : "automatic budget", plan.budget],
      ["expert cache", Math.max(0, plan.cache)],
    ];
    if (values.json) out.json(fields(plan));
    else out.table(sizes.map(([label, bytes]) => [label, formatBytes(bytes).padStart(10)]));
    if (plan.cache < 0) throw budgetError(plan);
  },
});
