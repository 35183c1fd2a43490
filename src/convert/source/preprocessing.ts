// preprocessor_config.json, as Moonshot publishes it or as transformers saves it.

import type { Config } from "../../container/manifest.ts";
import { withoutNulls } from "../../models/config.ts";

/** Returns the settings under Moonshot's names. A setting that the file lacks is left out. */
export function preprocessingIn(file: Config): Config {
  const saved = {
    patch_size: file.patch_size ?? null,
    image_mean: file.image_mean ?? null,
    image_std: file.image_std ?? null,
    in_patch_limit: file.max_patches ?? null,
    patch_limit_on_one_side: Object(file.size).max_height ?? null,
  };
  return withoutNulls(Object(file.media_proc_cfg ?? saved));
}
