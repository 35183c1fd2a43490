import { findOtherModels, listModels, ModelFiles, type StoredModel, WasteError } from "../../../index.ts";
import { formatBytes } from "../../../util/units.ts";
import { command } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { oneLine, shellWord } from "../../output.ts";

function describe({ name, path, state, bytes, isAdded }: StoredModel) {
  const known = { name, path, state: state as string, bytes, added: isAdded };
  try {
    const { arch, quantization } =
      state === "ready" ? new ModelFiles(path).info : { arch: undefined, quantization: undefined };
    return { ...known, arch, quantization };
  } catch (error) {
    if (!(error instanceof WasteError)) throw error;
    return { ...known, state: "damaged", arch: undefined, quantization: undefined };
  }
}

const ADVICE: Record<string, string> = {
  unfinished: "unfinished: waste pull goes on with it",
  missing: "missing: is its drive connected?",
  damaged: "damaged: see waste verify",
};

export default command({
  description: "List the models in the store, and the GGUF files of other programs that waste can run (also: ls)",
  flags: { store: toggle("List only the models in the store") },
  uses: ["json", "quiet"],

  run(_args, values, out) {
    const models = listModels().map(describe);
    const found = values.store ? undefined : findOtherModels();
    if (values.json) return out.json({ models, found });
    if (models.length === 0)
      out.notice("the store is empty: waste plan lists the models that fit, and waste pull NAME gets one");
    out.table(
      models.map(({ name, path, state, bytes, quantization }) => [
        name,
        `${formatBytes(bytes).padStart(10)}  ${quantization ?? ADVICE[state]}  ${path}`,
      ]),
    );
    if (found?.length)
      out.notice("other programs have these GGUF files: give a path to waste run, or name it with waste add");
    // The lines are indented, so that the first word of a line is always a name in the store.
    for (const { program, name, path, bytes, quantization } of found ?? [])
      out.line(`  ${oneLine(name)} (${program}, ${formatBytes(bytes)}, ${quantization})\n    ${shellWord(path)}`);
  },
});
