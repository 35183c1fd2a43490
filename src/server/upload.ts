// Receives a request's body and parses it, within the memory that the plan reserves for inputs. An upload holds only the
// bytes that have arrived, so a slow client takes little from the others.

import type { Reservation } from "../util/concurrency/semaphore.ts";
import { cancellation } from "../util/progress.ts";
import { formatBytes, sum } from "../util/units.ts";
import { BODY_COPIES, KEPT_COPIES, MAX_BODY, parseJsonBody, SMALL_BODY, valueBytes } from "./body.ts";
import { HttpError, invalid } from "./errors.ts";

/** The server's fixed overhead covers this many unfinished uploads of a small body. Further ones use the reserve. */
const MAX_SMALL_UPLOADS = 128;
/** A connection that sends nothing for this long is closed, unless it is the server that keeps it waiting. */
export const IDLE_SECONDS = 60;
const PURPOSE = "parsing the body";

function checkSize(size: number, limit: number): void {
  if (size <= limit) return;
  const advice = limit < MAX_BODY ? ", which is all that the budget has room for: raise --budget" : "";
  throw new HttpError(413, `the body is over the limit of ${formatBytes(limit)}${advice}`, {
    code: "request_too_large",
  });
}

async function parseLarge(bytes: Uint8Array, reservation: Reservation, signal: AbortSignal): Promise<unknown> {
  await reservation.acquire(BODY_COPIES * bytes.length + valueBytes(bytes) - reservation.bytes, PURPOSE, signal);
  return parseJsonBody(bytes);
}

export class Uploads {
  private unfinished = 0;

  /** A timeout of 0 is none. */
  constructor(private readonly setIdleTimeout: (request: Request, seconds: number) => void) {}

  /** `reservation` keeps the parsed body's memory. */
  async read(request: Request, reservation: Reservation, signal: AbortSignal): Promise<unknown> {
    const chunks = await this.receive(request, reservation, signal);
    this.setIdleTimeout(request, 0);
    const length = sum(chunks.map((chunk) => chunk.length));
    if (length <= SMALL_BODY) return parseJsonBody(Buffer.concat(chunks));
    const body = await parseLarge(Buffer.concat(chunks.splice(0)), reservation, signal);
    reservation.release((BODY_COPIES - KEPT_COPIES) * length);
    return body;
  }

  private async receive(request: Request, reservation: Reservation, signal: AbortSignal): Promise<Uint8Array[]> {
    const capacity = reservation.headroom;
    const limit = Math.min(MAX_BODY, capacity / BODY_COPIES);
    const stated = Number(request.headers.get("content-length"));
    checkSize(stated, limit);
    const reader = request.body?.getReader();
    signal.addEventListener("abort", () => void reader?.cancel().catch(() => {}));
    const chunks: Uint8Array[] = [];
    let length = 0;
    this.unfinished++;
    reservation.isUploading = true;
    try {
      while (reader && !signal.aborted) {
        const { value: chunk } = await reader.read().catch(() => Promise.reject(invalid("the body was cut short")));
        if (!chunk) break;
        chunks.push(chunk);
        length += chunk.length;
        checkSize(length, limit);
        if (length <= SMALL_BODY && (length === stated || this.unfinished <= MAX_SMALL_UPLOADS)) continue;
        // The values cannot be counted yet, so one more copy stands for them.
        reservation.expectedPeak = Math.min((BODY_COPIES + 1) * Math.max(stated, length), capacity);
        this.setIdleTimeout(request, 0);
        await reservation.acquire(length - reservation.bytes, PURPOSE, signal);
        this.setIdleTimeout(request, IDLE_SECONDS);
      }
    } finally {
      this.unfinished--;
      reservation.isUploading = false;
      reservation.expectedPeak = 0;
    }
    if (signal.aborted) throw cancellation();
    return chunks;
  }
}
