// Reads byte ranges of one file on the hub, and resumes them after a fault.

import { WasteError } from "../../../util/errors.ts";
import { MIB } from "../../../util/units.ts";
import type { ChunkSink } from "../source.ts";
import { type Connection, HubError, type HubResponse, isLabelledHtml, WebPage } from "./connection.ts";

/** Adjacent reads are merged into requests of up to this size. */
const MAX_MERGED_BYTES = 32 * MIB;

/** A long range is requested in parts of this size, which bounds what can pile up in memory ahead of a slow disk. */
const MAX_REQUEST_BYTES = 64 * MIB;

/** After this many download links in a row are refused, the refusal counts as permanent. */
const MAX_REFUSED_LINKS = 10;

interface PendingRead extends PromiseWithResolvers<Uint8Array> {
  position: number;
  length: number;
}

export class RemoteFile {
  /** Where the hub redirects to. All requests share it until it expires, which spares the hub's rate limit. */
  private link: Promise<string> | undefined;
  /** How many links in a row were refused. */
  private refusals = 0;
  private pending: PendingRead[] = [];
  /** The server has answered a range request with the whole file. */
  ignoresRanges = false;

  constructor(
    private readonly connection: Connection,
    readonly name: string,
    private readonly url: string,
    readonly size: number,
  ) {}

  /** Adjacent reads that are made in the same tick become one request. An expert of K3 is six tensors. */
  read(position: number, length: number): Promise<Uint8Array> {
    const read = { position, length, ...Promise.withResolvers<Uint8Array>() };
    if (this.pending.push(read) === 1) queueMicrotask(() => this.dispatch());
    return read.promise;
  }

  /** Gives bytes `from` to `to` in order. If the server sends the whole file, the bytes before `from` are skipped. */
  async stream(from: number, to: number, take: ChunkSink): Promise<void> {
    let next = from;
    const requestPart = async (progressed: () => void): Promise<void> => {
      const partEnd = Math.min(to, next + MAX_REQUEST_BYTES);
      using answer = await this.request(next, partEnd);
      const { headers, status } = answer.response;
      const isPartial = status === 206;
      if (!isPartial && partEnd - next < this.size) this.ignoresRanges = true;
      const range = /^bytes (\d+)-\d+\/(\d+|\*)$/.exec(headers.get("content-range") ?? "");
      const stated = isPartial ? range?.[2] : !headers.has("content-encoding") && headers.get("content-length");
      if (stated && stated !== "*" && Number(stated) !== this.size)
        throw new WasteError("io", `the server has ${stated} bytes of ${this.name}, and lists ${this.size}`);
      let at = isPartial ? Number(range?.[1]) : 0;
      if (!(at <= next)) throw new Error("the server sent another range");
      const end = isPartial ? partEnd : to;
      for await (const chunk of answer.chunks()) {
        const useful = chunk.subarray(Math.max(0, next - at), Math.max(0, end - at));
        at += chunk.length;
        if (useful.length > 0) {
          take(useful, next);
          next += useful.length;
          progressed();
        }
        // A partial response is read to its end, so that its connection can be reused.
        if (next === end && (!isPartial || at > end)) break;
      }
      if (next < end) throw new Error("the connection was dropped");
    };
    while (next < to) await this.connection.retry(this.name, requestPart);
  }

  private async request(from: number, to: number): Promise<HubResponse> {
    const headers = {
      "Accept-Encoding": "identity",
      ...(to - from < this.size && { Range: `bytes=${from}-${to - 1}` }),
    };
    for (let isNew = !this.link; ; isNew = true) {
      // The hub serves small files itself, so asking where one is would fetch it twice.
      const link = headers.Range || this.link ? this.locate() : undefined;
      const url = (await link) ?? this.url;
      try {
        const answer = await this.connection.get(url, headers);
        const { response } = answer;
        const hasOurSize = response.status === 206 || response.headers.get("content-length") === String(this.size);
        if (isLabelledHtml(response) && !hasOurSize) {
          answer[Symbol.dispose]();
          throw new WebPage();
        }
        this.refusals = 0;
        this.connection.hasSentFile = true;
        if (!link) this.link ??= Promise.resolve(answer.url);
        return answer;
      } catch (error) {
        // The link itself may lead to a page about the outage.
        if (error instanceof WebPage && this.link === link) this.link = undefined;
        if (
          !(error instanceof HubError) ||
          error.isTransient ||
          error.kind ||
          (url === this.url && error.status !== 403)
        )
          throw error;
        if (this.link === link) {
          this.link = undefined;
          this.refusals++;
        }
        if (this.refusals > MAX_REFUSED_LINKS) throw error;
        // A link that the hub has only just given out can be stale too.
        if (isNew) throw new Error(`the download link was refused (${error.status})`);
      }
    }
  }

  private locate(): Promise<string> {
    this.link ??= this.connection.locate(this.url).catch((error) => {
      this.link = undefined;
      throw error;
    });
    return this.link;
  }

  private dispatch(): void {
    const runs: PendingRead[][] = [];
    for (const read of this.pending.splice(0).sort((a, b) => a.position - b.position)) {
      const run = runs.at(-1);
      const last = run?.at(-1);
      const touches = last && last.position + last.length === read.position;
      if (run && touches && read.position + read.length - run[0].position <= MAX_MERGED_BYTES) run.push(read);
      else runs.push([read]);
    }
    for (const run of runs) {
      const [from, last] = [run[0].position, run[run.length - 1]];
      const bytes = this.fetch(from, last.position + last.length);
      for (const { position, length, resolve, reject } of run)
        bytes.then((all) => resolve(all.subarray(position - from, position - from + length)), reject);
    }
  }

  private async fetch(from: number, to: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(to - from);
    await this.stream(from, to, (chunk, position) => bytes.set(chunk, position - from));
    return bytes;
  }
}
