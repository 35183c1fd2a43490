import fs from "node:fs";
import { findModel, WasteError } from "../../../index.ts";
import { command } from "../../command.ts";
import { stopModels } from "../../serving/running.ts";

export default command({
  description: "End a served model's requests, save its state, and unload it; the server goes on",
  args: { "model?": "A name that waste ps shows, or the model's path (default: every model)" },
  uses: ["json", "quiet"],
  examples: ["stop k3"],

  async run([name], values, out) {
    const place = name === undefined ? undefined : (findModel(name)?.path ?? name);
    const path = place !== undefined && fs.existsSync(place) ? fs.realpathSync(place) : undefined;
    const stopped = await stopModels(
      (each) => name === undefined || each.id === name || each.path === path,
      out.notice,
    );
    if (name !== undefined && stopped.length === 0)
      throw new WasteError("io", `no server has ${name} loaded: see waste ps`);
    if (values.json) out.json({ stopped });
    else out.notice(stopped.length > 0 ? `unloaded ${stopped.join(", ")}` : "no model was loaded");
  },
});
