import { RECLAIM_CHOICES } from "../../../convert/job/reclaim.ts";
import { convert, estimateConversion, type ReclaimChoice } from "../../../index.ts";
import { command } from "../../command.ts";
import { CONVERT_FLAGS, convertOptions, reportContainer, reportEstimate, withProgress } from "../../converting.ts";
import { choice } from "../../flags.ts";

export default command({
  description: "Make a container from a checkpoint; run it again to go on after a stop",
  args: { source: "A checkpoint's folder, or its name on the Hugging Face hub", out: "The container's folder" },
  flags: {
    ...CONVERT_FLAGS,
    reclaim: choice<ReclaimChoice>(
      "Delete each local shard once it is converted and checked, or only say when",
      RECLAIM_CHOICES,
    ),
  },
  uses: ["threads", "kernels", "json", "quiet"],
  examples: ["convert ./checkpoint mine.waste --effort best"],

  async run([source, folder], values, out) {
    const options = { ...convertOptions(values, out), reclaim: values.reclaim };
    if (values["dry-run"])
      return reportEstimate(await estimateConversion(source, folder, options), folder, values, out);
    await withProgress("converting", out, (progress) => convert(source, folder, { ...options, ...progress }));
    reportContainer(folder, values, out);
  },
});
