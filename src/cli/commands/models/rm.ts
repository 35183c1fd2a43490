import { findModel, removeModel, WasteError } from "../../../index.ts";
import { realPath } from "../../../util/files.ts";
import { formatBytes } from "../../../util/units.ts";
import { agrees, canAsk } from "../../ask.ts";
import { command } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { stopModels } from "../../serving/running.ts";

export default command({
  description: "Delete a model that has been pulled, or forget the name of one that was added",
  args: { name: "Its name, as waste list shows it" },
  flags: { yes: toggle("Do not ask first", "y") },
  uses: ["quiet"],
  examples: ["rm kimi-linear"],

  async run([name], values, out) {
    const model = findModel(name);
    if (!model) throw new WasteError("io", `the store has no model named ${name}: see waste list`);
    if (model.isAdded) {
      removeModel(model);
      return out.notice(`forgot the name ${model.name}, and left ${model.path} as it is`);
    }
    const what = `${model.name} (${formatBytes(model.bytes)} in ${model.folder})`;
    if (!values.yes && canAsk() && !(await agrees(`Delete ${what}?`)))
      throw new WasteError("cancelled", "nothing was deleted");
    // A file's space is not freed while a server has it open.
    const place = realPath(model.path);
    if ((await stopModels(({ path }) => path === place, out.notice)).length > 0) out.notice(`unloaded ${model.name}`);
    removeModel(model);
    out.notice(model.state === "missing" ? `forgot ${model.name}, whose folder is not there` : `deleted ${what}`);
  },
});
