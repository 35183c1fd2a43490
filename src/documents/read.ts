// The text of a document: a text file, a PDF or a DOCX.

import { awakeTimer } from "../util/concurrency/awake-timer.ts";
import { Reservation, type Semaphore } from "../util/concurrency/semaphore.ts";
import { type Notify, WasteError } from "../util/errors.ts";
import { encodingOf } from "../util/files.ts";
import { documentText } from "../util/text-input.ts";
import { formatBytes, GIB, MIB } from "../util/units.ts";
import { startWorker } from "../util/workers.ts";

export type DocumentKind = "pdf" | "docx";
export interface Extraction {
  kind: DocumentKind;
  bytes: Uint8Array;
}
export interface Pages {
  /** A DOCX is one page. */
  pages: string[];
  /** Some text was left out, because its font is damaged or has an unknown encoding. */
  lacksFont?: boolean;
}
export type Extracted = Pages | { failure: string };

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
const MOST_MEMORY = GIB;
const MOST_SECONDS = 120;
/** A reader that has outgrown its reservation is stopped when the process comes this close to the budget. */
const BUDGET_MARGIN = 32 * MIB;
/** Measured: the thread and its libraries, and the copies of the file that they make. */
const usualMemory = (fileBytes: number): number => 128 * MIB + 4 * fileBytes;

/** An automatic budget is only what the process starts with: it may grow by what the pool has to spare. */
const ceilingOf = ({ budget, total, pool, cache, state }: Plan): number =>
  budget === total ? total + pool - cache - state : budget;

/** Undefined for anything else. A zip lists its members' names in the clear. */
export function documentKind(bytes: Uint8Array): DocumentKind | undefined {
  const all = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const start = all.toString("latin1", encodingOf(bytes).markBytes, 1024);
  // Web servers often put a blank line or a byte order mark first.
  if (/^\s*%PDF-/.test(start)) return "pdf";
  return start.startsWith("PK\x03\x04") && all.includes("word/document") ? "docx" : undefined;
}

/** On a thread of its own, which gives all its memory back, and leaves a server free to answer. */
async function extract(job: Extraction, name: string, options: DocumentOptions): Promise<Extracted> {
  const { model, signal } = options;
  using own = model && new Reservation(model.inputMemory);
  const reservation = options.reservation ?? own;
  // Most documents take less than the estimate, so one is tried even if the reserve is smaller than that.
  const reserved = Math.min(usualMemory(job.bytes.length), reservation?.headroom ?? 0);
  using _reading = await reservation?.acquire(reserved, `reading ${name}`, signal);
  const { promise, resolve, reject } = Promise.withResolvers<Extracted>();
  const [before, budget] = [process.memoryUsage.rss(), model ? ceilingOf(model.plan) : Infinity];
  const thread = startWorker("document", ({ message }) => resolve({ failure: message }));
  const watch = setInterval(() => {
    const resident = process.memoryUsage.rss();
    const grown = resident - before;
    if (signal?.aborted) reject(new WasteError("cancelled", `stopped reading ${name}`));
    else if (grown > MOST_MEMORY)
      resolve({ failure: `it takes over ${formatBytes(MOST_MEMORY)} of memory, so split it` });
    else if (grown > reserved && resident > budget - BUDGET_MARGIN) {
      const advice = "raise --budget, or split it";
      reject(new WasteError("argument", `cannot read ${name} within a budget of ${formatBytes(budget)}: ${advice}`));
    }
  }, 20);
  using _limit = awakeTimer(1000 * MOST_SECONDS, () =>
    resolve({ failure: `it takes over ${MOST_SECONDS} s, so split it` }),
  );
  thread.onmessage = ({ data }) => resolve(data);
  thread.postMessage(job);
  return await promise.finally(() => {
    clearInterval(watch);
    thread.terminate();
  });
}

/** `name` is for messages. */
export async function readDocument(bytes: Uint8Array, name: string, options: DocumentOptions = {}): Promise<string> {
  const kind = documentKind(bytes);
  if (!kind) return documentText(bytes, name, options.keepLineEnds);
  const result = await extract({ kind, bytes }, name, options);
  if ("failure" in result)
    throw new WasteError("argument", `${name} cannot be read as a ${kind.toUpperCase()}: ${result.failure}`);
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
