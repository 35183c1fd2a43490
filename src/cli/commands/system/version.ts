// This command does not import the whole library, so that it answers at once.

import { usableTiers } from "../../../native/kernels.ts";
import { buildInfo } from "../../../native/version.ts";
import { command } from "../../command.ts";

export default command({
  description: "Print the version, and the kernel tier in use",
  uses: ["kernels", "json"],

  run(_args, values, out) {
    const { line, ...fields } = buildInfo(values.kernels, out.notice);
    if (values.json) out.json({ ...fields, usable_kernels: usableTiers() });
    else out.line(line);
  },
});
