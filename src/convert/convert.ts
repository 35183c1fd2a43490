// Turns a published checkpoint into a container. If it is stopped at any moment, the same call resumes from its last commit.

import { parseBankBooks } from "../container/codebook-file.ts";
import { CODEBOOK_FILE, type Origin } from "../container/manifest.ts";
import { ContainerWriter } from "../container/writer.ts";
import { WasteError } from "../util/errors.ts";
import { formatBytes, range, sum } from "../util/units.ts";
import { Calibrator } from "./calibrate/calibrator.ts";
import { REFERENCE_FILE, type Reference } from "./calibrate/reference.ts";
import { ExpertEncoder } from "./encode/expert-encoder.ts";
import { checkCancelled, checkSpace, reportProgress, startCompute, writeSideFiles } from "./job/job.ts";
import { OutputFolder } from "./job/journal.ts";
import { layersOf, type WeightPart } from "./job/parts.ts";
import { type PartWork, Pipeline } from "./job/pipeline.ts";
import { type Conversion, type ConvertOptions, prepare } from "./job/prepare.ts";

/** A commit syncs the files and saves the journal. That is slow, so the interval between commits grows up to the maximum. */
const FIRST_COMMIT_MILLISECONDS = 100;
const MAX_COMMIT_MILLISECONDS = 15_000;

/** `from` is a checkpoint's folder or a name on the Hugging Face hub, and `to` is the container's folder. */
export async function convert(from: string, to: string, options: ConvertOptions = {}): Promise<void> {
  using output = new OutputFolder(to);
  // Cancels the read-ahead that is still running if the conversion fails.
  const stop = new AbortController();
  const signal = AbortSignal.any([stop.signal, ...(options.signal ? [options.signal] : [])]);
  try {
    const conversion = await prepare(from, to, output.earlier, { ...options, signal });
    checkSpace(to, conversion.neededBytes);
    await writeContainer(conversion, output, options);
  } finally {
    stop.abort();
  }
}

async function writeContainer(conversion: Conversion, output: OutputFolder, options: ConvertOptions): Promise<void> {
  const { source, network, settings, containerLayout, files, parts, journal, reclaimer } = conversion;
  const { manifest, record } = containerLayout;
  const { onNotice: notify = () => {} } = options;
  await using cpu = await startCompute(options);
  using encoder = new ExpertEncoder(cpu, record, settings.effort, journal.books, !journal.calibration?.tokens);
  output.begin(journal);
  using writer = new ContainerWriter(output.folder, manifest, record);
  using _spool = source.spoolIn?.(output.folder);
  for (const [index, entry] of manifest.trunk.entries()) entry.crc = journal.crcs[index];
  writeSideFiles(writer, files);

  const total = sum(parts.map(({ sourceBytes }) => sourceBytes));
  const tasks = parts.map((part, index): PartWork => ({ part, todo: range(part.steps).slice(journal.done[index]) }));
  let done = sum(parts.map(({ sourceBytes, steps }, index) => (sourceBytes * journal.done[index]) / steps));
  if (done > 0) notify(`resuming from ${formatBytes(done)} of ${formatBytes(total)}`);
  await reportProgress(options, Math.round(done), total);

  let reference: Reference | undefined;
  let synced = true;
  const started = performance.now();
  let due = started + FIRST_COMMIT_MILLISECONDS;
  const commit = (): void => {
    // A failed sync is never retried, since a second fsync can succeed though the data was lost.
    synced = false;
    writer.sync();
    synced = true;
    journal.crcs = manifest.trunk.map(({ crc }) => crc ?? 0);
    output.save(journal);
    reference?.save();
    due = performance.now() + Math.min(MAX_COMMIT_MILLISECONDS, (performance.now() - started) / 2);
  };
  const pipeline = new Pipeline({
    encoder,
    writer,
    notify,
    trains: true,
    tick: () => checkCancelled(options.signal),
    useBooks: ({ bank }) => encoder.use(parseBankBooks(writer.readCodebooks(), bank, record, CODEBOOK_FILE)),
    async advance(part, step) {
      journal.done[parts.indexOf(part)] = step + 1;
      done += part.sourceBytes / part.steps;
      if (performance.now() > due) commit();
      await reportProgress(options, Math.round(done), total);
    },
    async endLayer(layer) {
      if (calibrator) journal.firstPositions = calibrator.firstPositions;
      if (reference?.layer === network.layers.length) journal.measured = reference.error;
      if (reclaimer || performance.now() > due) commit();
      await reclaimer?.collect(output, journal, record, layer);
    },
  });
  using calibrator: Calibrator | undefined = journal.corpus && new Calibrator(pipeline, manifest, journal.corpus);
  if (calibrator && !journal.measured) {
    reference = calibrator.measure(`${journal.layout} ${journal.calibration?.sha256} ${journal.restarts}`);
    if (isOutOfReach(conversion, reference.layer)) {
      notify(
        "the remaining layers will not be compared with the checkpoint's, as that needs parts of the checkpoint that are no longer here",
      );
      reference = calibrator.reference = undefined;
    }
  }

  try {
    await pipeline.run(tasks, calibrator);
  } catch (error) {
    journal.damagedSource = error instanceof WasteError && error.code === "malformed";
    try {
      if (synced) commit();
    } catch {
      // The previous commit remains valid.
    }
    throw error;
  }
  reference = undefined;
  commit();
  output.remove((name) => name === REFERENCE_FILE);
  const { first_positions: _, ...origin } = manifest.origin as Origin;
  const { measured, firstPositions } = journal;
  manifest.origin = {
    ...origin,
    output_error: measured,
    ...(firstPositions.length > 0 && { first_positions: firstPositions }),
  };
  writer.finish();
  output.end();
}

/** Whether measuring the output error from this layer on would need a deleted shard, or a long download again. */
function isOutOfReach({ source, parts, journal }: Conversion, from: number): boolean {
  const gone = layersOf(parts, Object.keys(journal.reclaimed));
  const isDone = ({ layer = -1 }: WeightPart, index: number): boolean => layer > from + 1 && journal.done[index] > 0;
  return [...gone].some((layer) => layer >= from) || (source.revision !== undefined && parts.some(isDone));
}
