// Ranges of one file on the hub.

import { WasteError } from "../../../util/errors.ts";
import { MIB } from "../../../util/units.ts";
import { type Answer, type Connection, HttpError, isLabelledHtml, WebPage } from "./connection.ts";
import type { Spool } from "./spool.ts";

/** The most that neighbouring reads are joined into. */
const MOST_JOINED = 32 * MIB;

/** A long file is asked for in ranges of this size, which bounds what can pile up in memory ahead of a slow disk. */
const MOST_STREAMED = 64 * MIB;

/** Past this many new links that are refused, it is no passing fault. */
const MOST_REFUSALS = 10;

interface Wanted extends PromiseWithResolvers<Uint8Array> {
  position: number;
  length: number;
}

export class RemoteFile {
  /** Where the hub redirects to. All requests share it until it expires, which spares the hub's rate limit. */
  private link: Promise<string> | undefined;
  /** Links in a row that were refused. */
  private refusals = 0;
  private wanted: Wanted[] = [];
  /** The last range that was asked for got the whole file. */
  private ignoresRanges = false;

  constructor(
    private readonly connection: Connection,
    private readonly spool: Spool,
    readonly name: string,
    private readonly url: string,
    readonly size: number,
  ) {}

  /** Reads that are asked for together, and touch, become one request. An expert of K3 is six tensors. */
  read(position: number, length: number): Promise<Uint8Array> {
    const wanted = { position, length, ...Promise.withResolvers<Uint8Array>() };
    if (this.wanted.push(wanted) === 1) queueMicrotask(() => this.dispatch());
    return wanted.promise;
  }

  /** Gives bytes `from` to `to` in order, through any faults. If the server ignores the range, `whole` may say to stop. */
  async stream(from: number, to: number, take: (chunk: Uint8Array) => void, whole?: () => boolean): Promise<boolean> {
    let next = from;
    return this.connection.persist(this.name, async (progressed) => {
      using answer = await this.request(next, to);
      const { response, chunks } = answer;
      const range = /^bytes (\d+)-\d+\/(\d+|\*)$/.exec(response.headers.get("content-range") ?? "");
      const isPartial = response.status === 206;
      if (to - next < this.size) this.ignoresRanges = !isPartial;
      const stated = isPartial
        ? range?.[2]
        : !response.headers.has("content-encoding") && response.headers.get("content-length");
      let at = isPartial ? Number(range?.[1]) : 0;
      const wrongSize = stated && stated !== "*" && Number(stated) !== this.size;
      if (wrongSize || !(at <= next) || (!isPartial && to - next < this.size && whole?.())) {
        if (wrongSize)
          throw new WasteError("io", `the server has ${stated} bytes of ${this.name}, and lists ${this.size}`);
        if (isPartial) throw new Error("the server sent another range");
        return false;
      }
      for await (const chunk of chunks()) {
        const useful = chunk.subarray(Math.max(0, next - at), Math.max(0, to - at));
        at += chunk.length;
        if (useful.length > 0) {
          take(useful);
          next += useful.length;
          progressed();
        }
        // A partial answer is read to its end, so that its connection can be used again.
        if (next === to && (!isPartial || at > to)) break;
      }
      if (next < to) throw new Error("the connection was dropped");
      return true;
    });
  }

  /** Gives the rest of the file. A server that ignores ranges sends all of it, once. */
  async streamFrom(from: number, take: (chunk: Uint8Array) => void): Promise<void> {
    let next = from;
    const counted = (chunk: Uint8Array): void => {
      take(chunk);
      next += chunk.length;
    };
    while (next < this.size) {
      const to = Math.min(this.size, next + MOST_STREAMED);
      if (!(await this.stream(next, to, counted, () => to < this.size))) await this.stream(next, this.size, counted);
    }
  }

  private async request(from: number, to: number): Promise<Answer> {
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
        if (!(error instanceof HttpError) || error.passing || error.kind || (url === this.url && error.status !== 403))
          throw error;
        if (this.link === link) {
          this.link = undefined;
          this.refusals++;
        }
        if (this.refusals > MOST_REFUSALS) throw error;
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
    const runs: Wanted[][] = [];
    for (const wanted of this.wanted.splice(0).sort((a, b) => a.position - b.position)) {
      const run = runs.at(-1);
      const last = run?.at(-1);
      const touches = last && last.position + last.length === wanted.position;
      if (run && touches && wanted.position + wanted.length - run[0].position <= MOST_JOINED) run.push(wanted);
      else runs.push([wanted]);
    }
    for (const run of runs) {
      const [from, last] = [run[0].position, run[run.length - 1]];
      const bytes = this.fetch(from, last.position + last.length);
      for (const { position, length, resolve, reject } of run)
        bytes.then((all) => resolve(all.subarray(position - from, position - from + length)), reject);
    }
  }

  private async fetch(from: number, to: number): Promise<Uint8Array> {
    if (from === to) return new Uint8Array(0);
    if (!this.spool.holds(this) && !(this.ignoresRanges && this.spool.isOpen)) {
      const bytes = new Uint8Array(to - from);
      let filled = 0;
      const take = (chunk: Uint8Array): void => {
        bytes.set(chunk, filled);
        filled += chunk.length;
      };
      if (await this.stream(from, to, take, () => this.spool.isOpen)) return bytes;
    }
    return this.spool.read(this, from, to - from);
  }
}
