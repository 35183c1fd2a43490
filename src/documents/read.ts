// The text of a document: a text file, a PDF or a DOCX.

import { awakeTimer } from "../util/concurrency/awake-timer.ts";
import { Reservation, type Semaphore } from "../util/concurrency/semaphore.ts";
import { type Notify, type OptionNames, reasonOf, WasteError } from "../util/errors.ts";
import { encodingOf } from "../util/files.ts";
import { documentText } from "../util/text-input.ts";
import { formatBytes, GIB, MIB } from "../util/units.ts";
import { Thread } from "../util/workers.ts";
import type { DocumentApi, Pages } from "./document-worker.ts";

export type DocumentKind = "pdf" | "docx";

type Plan = Record<"budget" | "total" | "pool" | "cache" | "state", number>;

export interface DocumentOptions {
  /** A loaded model. Reading a PDF or DOCX then waits for room in its input reserve, and stays within its budget. */
  model?: { plan: Plan; inputMemory: Semaphore };
  /** The input memory that the caller already holds, if it holds any. */
  reservation?: Reservation;
  keepLineEnds?: boolean;
  onNotice?: Notify;
  signal?: AbortSignal;
}

/** A small file can unpack to any size, so its reader is stopped when the process has grown by this much. */
const MAX_GROWTH_BYTES = GIB;
const TIME_LIMIT_SECONDS = 120;
/** A reader that has outgrown its reservation is stopped when the process comes this close to the budget. */
const BUDGET_MARGIN = 32 * MIB;
/** Measured: the thread and its libraries, and the copies of the file that they make. */
const usualMemory = (fileBytes: number): number => 128 * MIB + 4 * fileBytes;

/** An automatic budget is only what the process starts with: it may grow by what the pool has to spare. */
const ceilingOf = ({ budget, total, pool, cache, state }: Plan): number =>
  budget === total ? total + pool - cache - state : budget;

/** Recognises a PDF by its signature, and a DOCX by a member's name, which a zip stores uncompressed. */
export function documentKind(bytes: Uint8Array): DocumentKind | undefined {
  const all = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const start = all.toString("latin1", encodingOf(bytes).markBytes, 1024);
  // Web servers often put a blank line or a byte order mark first.
  if (/^\s*%PDF-/.test(start)) return "pdf";
  return start.startsWith("PK\x03\x04") && all.includes("word/document") ? "docx" : undefined;
}

/** Extracts the text on a new thread, which leaves a server free to answer, and gives all its memory back when it ends. */
async function extract(kind: DocumentKind, bytes: Uint8Array, name: string, options: DocumentOptions): Promise<Pages> {
  const { model, signal } = options;
  using own = model && new Reservation(model.inputMemory);
  const reservation = options.reservation ?? own;
  // Most documents take less than the estimate, so one is tried even if the reserve is smaller than that.
  const reserved = Math.min(usualMemory(bytes.length), reservation?.headroom ?? 0);
  using _reading = await reservation?.acquire(reserved, `reading ${name}`, signal);
  const [before, budget] = [process.memoryUsage.rss(), model ? ceilingOf(model.plan) : Infinity];
  using thread = new Thread<DocumentApi>("document");
  const watch = setInterval(() => {
    const resident = process.memoryUsage.rss();
    const grown = resident - before;
    if (signal?.aborted) thread.terminate(new WasteError("cancelled", `stopped reading ${name}`));
    else if (grown > MAX_GROWTH_BYTES)
      thread.terminate(new Error(`it takes over ${formatBytes(MAX_GROWTH_BYTES)} of memory, so split it`));
    else if (grown > reserved && resident > budget - BUDGET_MARGIN) {
      const problem = `cannot read ${name} within a budget of ${formatBytes(budget)}`;
      const advice = (names: OptionNames): string => `raise ${names.budget}, or split it`;
      thread.terminate(new WasteError("argument", problem, { advice, isTransient: true }));
    }
  }, 20);
  using _limit = awakeTimer(1000 * TIME_LIMIT_SECONDS, () =>
    thread.terminate(new Error(`it takes over ${TIME_LIMIT_SECONDS} s, so split it`)),
  );
  try {
    return await thread.call(kind, [bytes]);
  } catch (error) {
    if (error instanceof WasteError) throw error;
    throw new WasteError("argument", `${name} cannot be read as a ${kind.toUpperCase()}: ${reasonOf(error)}`);
  } finally {
    clearInterval(watch);
  }
}

/** `name` is for messages. */
export async function readDocument(bytes: Uint8Array, name: string, options: DocumentOptions = {}): Promise<string> {
  const kind = documentKind(bytes);
  if (!kind) return documentText(bytes, name, options.keepLineEnds);
  const result = await extract(kind, bytes, name, options);
  const pages = result.pages.map((page) => page.trim());
  if (result.lacksFont) {
    const font = "a font that waste cannot read: copy it into a text file";
    if (!pages.some(Boolean)) throw new WasteError("argument", `${name} has its text in ${font}`);
    options.onNotice?.(`some text of ${name} is left out, as it is in ${font}`);
  }
  const advice = "if it is a scan, run it through OCR first, or give its pages as images";
  if (!pages.some(Boolean)) throw new WasteError("argument", `${name} has no text: ${advice}`);
  const blank = pages.filter((page) => page === "").length;
  if (blank > 0) options.onNotice?.(`${name} has no text on ${blank} of its ${pages.length} pages: ${advice}`);
  return pages.filter(Boolean).join("\n\n");
}
