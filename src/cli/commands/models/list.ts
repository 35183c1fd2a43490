import { listModels, ModelFiles, type StoredModel, WasteError } from "../../../index.ts";
import { formatBytes } from "../../../util/units.ts";
import { command } from "../../command.ts";

function describe({ name, folder, state, bytes }: StoredModel) {
  const known = { name, path: folder, state: state as string, bytes };
  try {
    const { arch, quantization } =
      state === "ready" ? new ModelFiles(folder).info : { arch: undefined, quantization: undefined };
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
  description: "List the models that have been pulled (also: ls)",
  uses: ["json", "quiet"],

  run(_args, values, out) {
    const models = listModels().map(describe);
    if (values.json) return out.json({ models });
    if (models.length === 0)
      return out.notice("the store is empty: waste plan lists the models that fit, and waste pull NAME gets one");
    out.table(
      models.map(({ name, path, state, bytes, quantization }) => [
        name,
        `${formatBytes(bytes).padStart(10)}  ${quantization ?? ADVICE[state]}  ${path}`,
      ]),
    );
  },
});
