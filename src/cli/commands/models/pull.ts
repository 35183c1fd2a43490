import { estimateConversion, listModels, pull } from "../../../index.ts";
import { pullTarget } from "../../../maintain/pull/pull.ts";
import { command } from "../../command.ts";
import { CONVERT_FLAGS, convertOptions, reportContainer, reportEstimate, withProgress } from "../../converting.ts";
import { text } from "../../flags.ts";

export default command({
  description: "Get a model from the Hugging Face hub, converting it if need be; run it again to go on after a stop",
  args: { name: "Its name on the hub, such as moonshotai/Kimi-K3 or k3; or OWNER/REPO:TAG for GGUF" },
  flags: { ...CONVERT_FLAGS, out: text("DIR", "A new folder for the model, such as one on another drive") },
  uses: ["threads", "kernels", "json", "quiet"],
  examples: ["pull unsloth/Qwen3-30B-A3B-GGUF:Q4_K_M", "pull k3 --dry-run", "pull k3 --out /mnt/nvme/k3"],

  async run([given], values, out) {
    const options = { ...convertOptions(values, out), out: values.out };
    const { name, folder, done } = pullTarget(given, options);
    if (done) return reportContainer(done, values, out, `${name} is already in ${folder}`);
    if (values["dry-run"])
      return reportEstimate(await estimateConversion(name, folder, { ...options, hub: true }), folder, values, out);
    const place = await withProgress("pulling", out, (progress) => pull(name, { ...options, ...progress }));
    // The hub's files settle a GGUF model's tag.
    const pulled = listModels().find(({ path, isAdded }) => path === place && !isAdded) ?? { name, folder };
    reportContainer(place, values, out, `pulled ${pulled.name} into ${pulled.folder}`);
  },
});
