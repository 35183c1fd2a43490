// Plans the download of a shared container, and refuses an impossible one, before any byte is written.

import path from "node:path";
import { WasteError } from "../../util/errors.ts";
import { sizeOf } from "../../util/files.ts";
import { sum } from "../../util/units.ts";
import { hubSource } from "../source/hub/source.ts";
import { openShared, type SharedContainer } from "../source/shared-container.ts";
import { hasWork, type Journal, newJournal, refuseTakeover } from "./journal.ts";
import type { ConvertOptions } from "./prepare.ts";

export interface DownloadPlan extends SharedContainer {
  journal: Journal & { downloaded: string[] };
  /** For each file, how many of its bytes an earlier attempt left. */
  held: Map<string, number>;
  /** The bytes left to download, which is also the disk space that is needed. */
  bytesLeft: number;
}

export function refuseConversionOptions(name: string, { experts, trunk, effort, calibrate }: ConvertOptions): void {
  const given = Object.entries({ experts, trunk, effort, [calibrate ? "calibrate" : "no-calibrate"]: calibrate });
  const flags = given.flatMap(([flag, value]) => (value === undefined ? [] : `--${flag}`));
  if (flags.length > 0)
    throw new WasteError(
      "argument",
      `${name} is converted already, so ${flags.join(" and ")} cannot apply: pull it as it is, or pull the checkpoint that it was made from`,
    );
}

/** `earlier` is the journal that the folder `to` has, if any. Files that another revision has not changed are kept. */
export async function planDownload(
  name: string,
  to: string,
  earlier: Journal | undefined,
  options: ConvertOptions,
): Promise<DownloadPlan> {
  if (hasWork(earlier) && (!earlier.downloaded || earlier.source !== name)) throw refuseTakeover(to, earlier);
  refuseConversionOptions(name, options);
  const begun = earlier?.downloaded && earlier;
  // A commit that was found damaged is no longer pinned, since its owner may have uploaded a repair.
  const pinned = begun?.damagedSource ? undefined : begun?.revision;
  const shared = await openShared(await hubSource(name, { ...options, revision: options.revision ?? pinned }));
  const { source, files } = shared;
  const stamps = Object.fromEntries(
    [...files.keys()].map((file) => [file, source.digest?.(file) || source.stamp(file)]),
  );
  const held = new Map(
    [...files].map(([file, size]) => {
      const length = begun?.stamps[file] === stamps[file] ? sizeOf(path.join(to, file)) : 0;
      return [file, length <= size ? length : 0];
    }),
  );
  const downloaded = begun?.downloaded?.filter((file) => held.get(file) && held.get(file) === files.get(file)) ?? [];
  const bytes = sum([...files.values()]);
  const journal = { ...newJournal({ source: name, revision: source.revision, bytes, stamps }), downloaded };
  return { ...shared, journal, held, bytesLeft: bytes - sum([...held.values()]) };
}
