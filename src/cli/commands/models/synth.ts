import { synth } from "../../../index.ts";
import { SYNTH_MODELS } from "../../../synth/synth.ts";
import { command } from "../../command.ts";
import { integer, toggle } from "../../flags.ts";
import { ProgressLine } from "../../progress.ts";

export default command({
  description: "Write a container of noise at a real model's dimensions",
  args: { model: `One of ${SYNTH_MODELS.join(", ")}`, out: "The container's folder" },
  flags: {
    layers: integer("Keep only the first layers", 1),
    experts: integer("Experts in each layer", 1),
    vocab: integer("Tokens in the vocabulary", 512),
    vision: toggle("Include K3's image tower"),
    sparse: toggle("Take only a few GiB of real disk; such a model is no measure of disk speed"),
  },
  uses: ["threads", "kernels", "seed", "quiet"],
  examples: ["synth kimi-linear noise.waste --experts 32"],

  async run([model, folder], { layers, experts, vocab, sparse, vision, threads, kernels, seed }, out) {
    using progress = new ProgressLine(out, "writing noise");
    const options = { layers, experts, vocab, sparse, vision, threads, kernels, seed: Number(seed ?? 0) };
    await synth(model, folder, { ...options, onNotice: out.notice, onProgress: progress.update });
    out.notice(`wrote ${folder}: random weights at the dimensions of ${model}`);
  },
});
