// Downloads a container that someone has shared. Its manifest is written last, once everything else has been checked.

import path from "node:path";
import { UNFINISHED_FILE } from "../../container/container.ts";
import { MANIFEST_FILE } from "../../container/manifest.ts";
import { type DownloadPlan, planDownload } from "../../convert/job/download-plan.ts";
import { checkSpace } from "../../convert/job/job.ts";
import { OutputFolder } from "../../convert/job/journal.ts";
import type { ConvertOptions } from "../../convert/job/prepare.ts";
import { resolveContainer } from "../../convert/resolved-container.ts";
import { writeReceipt } from "../../store/receipt.ts";
import { WasteError } from "../../util/errors.ts";
import { writeAtomically } from "../../util/files.ts";
import type { Progress } from "../../util/progress.ts";
import { formatBytes, sum } from "../../util/units.ts";
import { mayLieIn } from "../small-files.ts";
import type { Damage } from "../verdict.ts";
import { verifyResolved } from "../verify.ts";
import { fetchEach, fetchFile, stopperFor } from "./fetch-file.ts";

export interface DownloadOptions extends ConvertOptions {
  /** Progress, in bytes, of the check that follows the download of a shared container. */
  onCheck?(progress: Progress): void;
}

export async function download(name: string, to: string, options: DownloadOptions): Promise<void> {
  using output = new OutputFolder(to);
  const { stop, signal } = stopperFor(options);
  const plan = await planDownload(name, to, output.earlier, { ...options, signal });
  const { source, journal, held, bytesLeft } = plan;
  checkSpace(to, bytesLeft);
  // Stale files are removed first, since the new journal would claim them as downloaded.
  output.remove((file) => file !== UNFINISHED_FILE && !held.get(file));
  output.save(journal);
  if (bytesLeft < journal.bytes)
    options.onNotice?.(`resuming from ${formatBytes(journal.bytes - bytesLeft)} of ${formatBytes(journal.bytes)}`);
  else options.onNotice?.(`${name} is converted already, so it is downloaded as it is`);

  const earlier = [...journal.downloaded];
  await fetchMissing(plan, output, { ...options, signal }, stop);
  let damage = await findDamage(plan, to, options);
  // Damage is the repository's only if the file has just matched its digest. A file from an earlier run is hashed again,
  // and one without a digest is downloaded again.
  const suspects = [...plan.files.keys()].filter(
    (file) => (earlier.includes(file) || !source.digest?.(file)) && damage.some((found) => mayLieIn(found, file)),
  );
  if (suspects.length > 0) {
    journal.downloaded = journal.downloaded.filter((file) => !suspects.includes(file));
    output.save(journal);
    output.remove((file) => suspects.includes(file) && !source.digest?.(file));
    await fetchMissing(plan, output, { ...options, signal }, stop);
    damage = await findDamage(plan, to, options);
  }
  const fatal = damage.find(({ file }) => file !== "chat format");
  if (fatal) {
    output.save({ ...journal, damagedSource: true });
    const advice = `pull it again once its owner has repaired it, or remove it with waste rm ${name}`;
    throw new WasteError("malformed", `${name} is damaged at its source, as ${fatal.message}: ${advice}`);
  }
  // A broken template is not fatal: the user can edit it, and the model continues text without one.
  for (const { message } of damage) options.onNotice?.(`its chat format does not work: ${message}`);
  writeReceipt(to, { hub: name, revision: source.revision as string });
  writeAtomically(path.join(to, MANIFEST_FILE), plan.manifest);
  output.end();
}

async function fetchMissing(
  { source, files, journal, held }: DownloadPlan,
  output: OutputFolder,
  { signal, onProgress, onNotice: notify = () => {} }: DownloadOptions & { signal: AbortSignal },
  stop: AbortController,
): Promise<void> {
  let done = sum([...held.values()]);
  onProgress?.({ done, total: journal.bytes });
  const queue = [...files.keys()].filter((file) => !journal.downloaded.includes(file));
  await fetchEach(queue, stop, async (file) => {
    const onLength = (length: number): void => {
      done += length - (held.get(file) as number);
      held.set(file, length);
      onProgress?.({ done, total: journal.bytes });
    };
    await fetchFile(source, file, path.join(output.folder, file), { signal, notify, onLength });
    journal.downloaded.push(file);
    output.save(journal);
  });
}

async function findDamage({ resolved }: DownloadPlan, folder: string, options: DownloadOptions): Promise<Damage[]> {
  const here = resolveContainer({ ...resolved.container, folder });
  return (await verifyResolved(here, { signal: options.signal, onProgress: options.onCheck })).damage;
}
