import { repair, type Verdict, verify, WasteError, type WeightError, weightError } from "../../../index.ts";
import { receiptFor } from "../../../maintain/verify-gguf.ts";
import { locateModel } from "../../../store/models.ts";
import { formatBytes } from "../../../util/units.ts";
import { command } from "../../command.ts";
import { withProgress } from "../../converting.ts";
import { refuseFlags, text, toggle } from "../../flags.ts";
import type { Output } from "../../output.ts";
import { ProgressLine } from "../../progress.ts";

const MAX_LISTED = 40;
const percent = (share: number): string => `${(100 * share).toFixed(2)}%`;

function print(
  { tensors, records, files, bytes, hasChecksums, damage }: Verdict,
  errors: WeightError[] | undefined,
  out: Output,
): void {
  for (const { message } of damage.slice(0, MAX_LISTED)) out.line(message);
  if (damage.length > MAX_LISTED) out.line(`and ${damage.length - MAX_LISTED} more, which --json lists`);
  const parts = files
    ? `${files} GGUF ${files === 1 ? "file" : "files"}${hasChecksums ? " against SHA-256" : ""}`
    : `${tensors} tensors and ${records} records`;
  out.line(`checked ${parts}, ${formatBytes(bytes)}: ${damage.length || "none"} damaged`);
  if (files && !hasChecksums)
    out.line(
      "this GGUF model has no checksums, so a changed bit cannot be found: only its header, its length, and signs of zeroed or infinite weights were checked",
    );
  else if (!hasChecksums) out.notice("the trunk has no checksums, so only --source can show a changed bit in it");
  for (const { part, format, mean, max, compared, weights } of errors ?? []) {
    const sample = compared < weights ? `, in a sample of ${percent(compared / weights)}` : "";
    out.line(`weight error, ${part} ${format}: mean ${percent(mean)}, worst matrix ${percent(max)}${sample}`);
  }
}

export default command({
  description: "Check every file and record of a model",
  args: { model: "A model's name, folder or GGUF file" },
  flags: {
    source: text("SRC", "The checkpoint's folder or hub name: report the weight error, or repair from it"),
    calibrate: text("FILE", "For a repair: the text that the model was calibrated on, if that was a file"),
    repair: toggle("Convert or download what is damaged again; a pulled model needs no --source"),
  },
  uses: ["threads", "kernels", "json", "quiet"],
  examples: ["verify k3 --repair"],

  async run([model], values, out) {
    if (!values.repair) refuseFlags(values, ["calibrate"], "is for --repair");
    if (!values.repair && values.source === undefined)
      refuseFlags(values, ["threads", "kernels"], "is for --repair or --source");
    const { source, threads, kernels } = values;
    const options = { source, threads, kernels, onNotice: out.notice };
    const check = (): Promise<Verdict> => withProgress("checking", out, (progress) => verify(model, progress));
    let verdict = await check();
    const found = verdict.damage;
    if (values.repair && found.length > 0) {
      for (const { message } of found.slice(0, MAX_LISTED)) out.notice(`repairing: ${message}`);
      using progress = new ProgressLine(out, "repairing");
      await repair(model, found, { ...options, calibrate: values.calibrate, onProgress: progress.update });
      verdict = await check();
    }
    const { damage, hasChecksums, ...counts } = verdict;
    const repaired = Math.max(0, found.length - damage.length);
    using progress = new ProgressLine(out, "comparing");
    const compares = source !== undefined && !values.repair && damage.length === 0;
    const errors = compares ? await weightError(model, { ...options, onProgress: progress.update }) : undefined;
    if (values.json)
      out.json({ ok: damage.length === 0, ...counts, checksums: hasChecksums, damage, repaired, weight_error: errors });
    else print(verdict, errors, out);
    if (repaired > 0) out.notice(`repaired ${repaired}`);
    const advice =
      verdict.files && !receiptFor(locateModel(model, { mayBeDamaged: true }))
        ? "download it again"
        : "run waste verify with --repair";
    if (damage.length > 0)
      throw new WasteError(
        "malformed",
        `${model} is damaged${values.repair ? ", even after the repair" : `: ${advice}`}`,
      );
  },
});
