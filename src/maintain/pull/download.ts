// Downloads a container that someone has shared. Its manifest is written last, once everything else has been checked.

import path from "node:path";
import { UNFINISHED_FILE } from "../../container/container.ts";
import { MANIFEST_FILE } from "../../container/manifest.ts";
import { type DownloadPlan, planDownload } from "../../convert/job/download-plan.ts";
import { checkSpace } from "../../convert/job/job.ts";
import { Output } from "../../convert/job/journal.ts";
import type { ConvertOptions } from "../../convert/job/prepare.ts";
import { resolveContainer } from "../../convert/resolved-container.ts";
import { writeReceipt } from "../../store/receipt.ts";
import { WasteError } from "../../util/errors.ts";
import { writeAtomically } from "../../util/files.ts";
import type { Progress } from "../../util/progress.ts";
import { formatBytes, range, sum } from "../../util/units.ts";
import { type Damage, verifyResolved } from "../verify.ts";
import { fetchFile } from "./fetch-file.ts";

/** One connection seldom fills a fast line. */
const FILES_AT_ONCE = 4;

export interface DownloadOptions extends ConvertOptions {
  /** Progress, in bytes, of the check that follows the download of a shared container. */
  onCheck?(progress: Progress): void;
}

export async function download(name: string, to: string, options: DownloadOptions): Promise<void> {
  using output = new Output(to);
  const over = new AbortController();
  const signal = AbortSignal.any([over.signal, ...(options.signal ? [options.signal] : [])]);
  const plan = await planDownload(name, to, output.earlier, { ...options, signal });
  const { source, journal, held, bytesLeft } = plan;
  checkSpace(to, bytesLeft);
  // What is stale goes before the journal can vouch for it.
  output.remove((file) => file !== UNFINISHED_FILE && !held.get(file));
  output.save(journal);
  if (bytesLeft < journal.bytes)
    options.onNotice?.(`going on from ${formatBytes(journal.bytes - bytesLeft)} of ${formatBytes(journal.bytes)}`);
  else options.onNotice?.(`${name} is converted already, so it is downloaded as it is`);

  const earlier = [...journal.downloaded];
  await fetchMissing(plan, output, { ...options, signal }, over);
  let damage = await findDamage(plan, to, options);
  // The repository is to blame only for a file that has just matched its digest. Others get a second look, or a second try.
  const suspects = [...plan.files.keys()].filter(
    (file) => (earlier.includes(file) || !source.digest?.(file)) && damage.some((found) => mayLieIn(found, file)),
  );
  if (suspects.length > 0) {
    journal.downloaded = journal.downloaded.filter((file) => !suspects.includes(file));
    output.save(journal);
    output.remove((file) => suspects.includes(file) && !source.digest?.(file));
    await fetchMissing(plan, output, { ...options, signal }, over);
    damage = await findDamage(plan, to, options);
  }
  const fatal = damage.find(({ file }) => file !== "chat format");
  if (fatal) {
    output.save({ ...journal, damagedSource: true });
    const advice = `pull it again once its owner has mended it, or remove it with waste rm ${name}`;
    throw new WasteError("malformed", `${name} is damaged at its source, as ${fatal.message}: ${advice}`);
  }
  // A template is the user's to edit, and the model continues text without one.
  for (const { message } of damage) options.onNotice?.(`its chat format does not work: ${message}`);
  writeReceipt(to, { hub: name, revision: source.revision as string });
  writeAtomically(path.join(to, MANIFEST_FILE), plan.manifest);
  output.end();
}

/** Damage to the tokenizer or the chat format does not say which of their files it is in. */
const mayLieIn = ({ file }: Damage, name: string): boolean =>
  file === name || (!file.includes(".") && !name.endsWith(".bin"));

/** The first failure stops the other files, and is thrown once none of them is being written. */
async function fetchMissing(
  { source, files, journal, held }: DownloadPlan,
  output: Output,
  { signal, onProgress, onNotice: notify = () => {} }: DownloadOptions & { signal: AbortSignal },
  over: AbortController,
): Promise<void> {
  let done = sum([...held.values()]);
  onProgress?.({ done, total: journal.bytes });
  const queue = [...files.keys()].filter((file) => !journal.downloaded.includes(file));
  const fetchSome = async (): Promise<void> => {
    for (let next = queue.shift(); next !== undefined; next = queue.shift()) {
      const file = next;
      const onLength = (length: number): void => {
        done += length - (held.get(file) as number);
        held.set(file, length);
        onProgress?.({ done, total: journal.bytes });
      };
      await fetchFile(source, file, path.join(output.folder, file), { signal, notify, onLength });
      journal.downloaded.push(file);
      output.save(journal);
    }
  };
  await Promise.all(range(FILES_AT_ONCE).map(() => fetchSome().catch((error) => over.abort(error))));
  over.signal.throwIfAborted();
}

async function findDamage({ resolved }: DownloadPlan, folder: string, options: DownloadOptions): Promise<Damage[]> {
  const here = resolveContainer({ ...resolved.container, folder });
  return (await verifyResolved(here, { signal: options.signal, onProgress: options.onCheck })).damage;
}
