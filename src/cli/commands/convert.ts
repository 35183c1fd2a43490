import {
  convert,
  EXPERT_CHOICES,
  type ExpertChoice,
  ModelFiles,
  TRUNK_CHOICES,
  type TrunkChoice,
} from "../../index.ts";
import { command } from "../command.ts";
import { choice } from "../flags.ts";
import { ProgressLine } from "../progress.ts";

export default command({
  name: "convert",
  description: "Make a container from a checkpoint",
  args: { source: "A checkpoint's folder, or its name on the Hugging Face hub", out: "The container's folder" },
  flags: {
    experts: choice<ExpertChoice>("Format of the experts (default vq3, or vq5 for a small model)", EXPERT_CHOICES),
    trunk: choice<TrunkChoice>("Format of the trunk (default q4, or q8 for a small model)", TRUNK_CHOICES),
  },
  uses: ["threads", "kernels", "json", "quiet"],

  async run([source, folder], { experts, trunk, threads, kernels, json }, out) {
    using progress = new ProgressLine(out, "converting");
    await convert(source, folder, {
      experts,
      trunk,
      threads,
      kernels,
      onNotice: out.notice,
      onProgress: progress.update,
    });
    const { quantization, formatVersion } = new ModelFiles(folder).info;
    out.notice(`wrote ${folder}: ${quantization}`);
    if (json) out.json({ path: folder, quantization, format_version: formatVersion });
  },
});
