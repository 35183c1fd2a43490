// Works out how much of an interrupted conversion is still valid.

import path from "node:path";
import { parseBankBooks } from "../../container/codebook-file.ts";
import { CODEBOOK_FILE, TRUNK_FILE } from "../../container/manifest.ts";
import type { RecordLayout } from "../../container/record.ts";
import { entryBytes, matrixShape } from "../../tensors/stored-model.ts";
import type { Notify } from "../../util/errors.ts";
import { readSmallFile, sizeOf } from "../../util/files.ts";
import { range } from "../../util/units.ts";
import { TRAINING_EXPERTS } from "../encode/expert-encoder.ts";
import { hasWork, type Journal, refuseTakeover } from "./journal.ts";
import { layersOf, pieces, type WeightPart } from "./parts.ts";

export interface Resumption {
  folder: string;
  earlier: Journal | undefined;
  /** The journal of this attempt, with nothing done yet. */
  journal: Journal;
  parts: WeightPart[];
  record: RecordLayout;
  notify: Notify;
}

/** Returns the journal to start from. A part whose source has changed, or whose output is gone, is done again. */
export function resume({ folder, earlier, journal, parts, record, notify }: Resumption): Journal {
  if (!hasWork(earlier)) return journal;
  const changed = new Set(Object.keys(journal.stamps).filter((name) => journal.stamps[name] !== earlier.stamps[name]));
  const sameSource = earlier.source === journal.source || changed.size === 0 || earlier.damagedSource;
  const sameJob = earlier.layout === journal.layout && Bun.deepEquals(earlier.settings, journal.settings);
  if (!sameSource || !sameJob || (earlier.revision !== journal.revision && !earlier.damagedSource))
    throw refuseTakeover(folder, earlier);

  const claimed = parts.map(({ steps }, index) => Math.min(steps, earlier.done[index] ?? 0));
  // A calibrated part cannot be made again without the rest of its layer.
  const isCalibrated = (earlier.calibration?.tokens ?? 0) > 0;
  const gone = layersOf(parts, isCalibrated ? Object.keys(earlier.reclaimed) : []);
  const firstStale = parts.map((part, index) =>
    range(changed.size > 0 && !gone.has(part.layer ?? -1) ? claimed[index] : 0).find((step) =>
      part.shards(step).some((shard) => changed.has(shard)),
    ),
  );
  const kept = gone.intersection(layersOf(parts, [...changed]));
  if (kept.size > 0)
    notify(
      `a shard has changed, but layer ${[...kept].join(", ")} stays as it is, since --reclaim has deleted the rest of it`,
    );
  // Calibration carries a change on to the layers after it. The embedding is the first part.
  const staleLayer = Math.min(
    ...parts.flatMap(({ layer }, index) => (firstStale[index] === undefined ? [] : (layer ?? (index === 0 ? 0 : [])))),
  );
  const follows = ({ layer = -1 }: WeightPart): boolean => isCalibrated && layer >= staleLayer && !gone.has(layer);
  const done = parts.map((part, index) => {
    if (follows(part)) return 0;
    const present = stepsPresent(folder, part, claimed[index], record);
    const steps = Math.min(present, firstStale[index] ?? present);
    // A tensor's checksum runs from its start, and a bank's codebooks come from its first experts.
    return steps === claimed[index] || ("bank" in part && steps >= TRAINING_EXPERTS) ? steps : 0;
  });
  if (done.some((steps, index) => steps < claimed[index])) {
    const why = changed.size > 0 ? `${[...changed][0]} has changed` : `files in ${folder} are missing or cut short`;
    notify(`${why}, so some of the earlier work is being done again`);
  }
  // A container's codebooks are all of one kind, so that a repair can train them again.
  const books = parts.some((part, index) => "bank" in part && done[index] > 0) ? earlier.books : journal.books;
  if (books !== journal.books)
    notify(
      `resuming with the free codebooks that it began with; a new conversion gets paired ones, which decode faster`,
    );
  const { calibration, corpus, crcs, reclaimed } = earlier;
  if (!calibration)
    notify("resuming without calibration, as it began; a new conversion gets better answers from the same bits");
  const measuring = Number.isFinite(staleLayer)
    ? { restarts: earlier.restarts + 1 }
    : { restarts: earlier.restarts, measured: earlier.measured };
  const firstPositions = earlier.firstPositions.filter(({ layer }) => layer < staleLayer || gone.has(layer));
  return { ...journal, ...measuring, books, done, crcs, reclaimed, calibration, corpus, firstPositions };
}

function stepsPresent(folder: string, part: WeightPart, claimed: number, record: RecordLayout): number {
  if (claimed === 0) return 0;
  if ("entry" in part) {
    const { entry } = part;
    const { row, scales } = entryBytes(entry);
    const [from, rows] = pieces(entry)[claimed - 1];
    const [start, each] =
      scales > 0 ? [entry.scaleOffset, scales / matrixShape(entry.shape).rows] : [entry.offset, row];
    return sizeOf(path.join(folder, TRUNK_FILE)) >= start + (from + rows) * each ? claimed : 0;
  }
  try {
    parseBankBooks(readSmallFile(path.join(folder, CODEBOOK_FILE)), part.bank, record, CODEBOOK_FILE);
  } catch {
    return 0;
  }
  return Math.min(claimed, Math.floor(sizeOf(path.join(folder, part.bank.file)) / record.bytes));
}
