// Requests to the hub and to the hosts that it redirects to: the token, and patience. Bun's fetch honours the proxy
// variables.

import fs from "node:fs";
import path from "node:path";
import { awakeTimer } from "../../../util/concurrency/awake-timer.ts";
import { type Notify, reasonOf, WasteError } from "../../../util/errors.ts";
import { homeFolder } from "../../../util/folders.ts";
import { formatDuration } from "../../../util/units.ts";

const MOST_REDIRECTS = 10;
/**
 * Failures in a row, without a byte of progress, before giving up: those of three hours, or until the hub has answered
 * once, a few. They are counted rather than timed, so a machine's sleep uses none up. Until a file has come, a web
 * page may as well be a wrong HF_ENDPOINT or a proxy's refusal as an outage, so it gets only some ten seconds.
 */
const ATTEMPTS = { atFirst: 3, pagesAtFirst: 7, later: 190 };
const PAUSE_SECONDS = { first: 0.1, most: 60, asked: 900 };

/** An answer other than the one that was wanted. */
export class HttpError extends Error {
  /** Seconds that the server asks for. */
  readonly wait: number;
  readonly status: number;
  /** The hub's name for the problem, such as GatedRepo. */
  readonly kind: string | null;

  constructor({ status, headers }: Response) {
    super(`the server answered ${status}`);
    const after = headers.get("retry-after") ?? /\bt=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1] ?? "0";
    const wait = /^[\d.]+$/.test(after) ? Number(after) : (Date.parse(after) - Date.now()) / 1000;
    this.wait = status === 429 || status === 503 ? Math.min(wait || 0, PAUSE_SECONDS.asked) : 0;
    this.status = status;
    this.kind = headers.get("x-error-code");
  }

  get passing(): boolean {
    return this.status === 408 || this.status === 429 || this.status >= 500;
  }
}

/** What a proxy or a CDN sends with status 200 during an outage. */
export class WebPage extends Error {
  constructor() {
    super("the server does not answer like the hub, and sent a web page");
  }
}

/** How a web page starts, and no file of a model does. Servers label either with any type. */
const PAGE_START = /^\s*<(!doctype\s+html|\?xml\s|!--|(html|head|body|title|meta|script|center|div|h1|p)[\s>])/i;
const PAGE_START_BYTES = 256;

/** Reads the start of a body, and throws if it is a web page. Gives all of the body. */
async function unlessWebPage(body: AsyncGenerator<Uint8Array>): Promise<Answer["chunks"]> {
  let start = Buffer.alloc(0);
  while (start.length < PAGE_START_BYTES) {
    const { done, value } = await body.next();
    if (done) break;
    start = Buffer.concat([start, value]);
  }
  if (PAGE_START.test(new TextDecoder().decode(start.subarray(0, 16 * PAGE_START_BYTES)))) throw new WebPage();
  return async function* () {
    yield start;
    yield* body;
  };
}

export const isLabelledHtml = ({ headers }: Response): boolean => /html/i.test(headers.get("content-type") ?? "");

export const isOffline = (): boolean => /^(1|true|yes|on)$/i.test(process.env.HF_HUB_OFFLINE ?? "");

export const hubHome = (): string =>
  process.env.HF_HOME || path.join(process.env.XDG_CACHE_HOME || path.join(homeFolder(), ".cache"), "huggingface");

/** From the environment, or as `hf auth login` saved it. */
function findToken(): string | undefined {
  const file = process.env.HF_TOKEN_PATH || path.join(hubHome(), "token");
  const token = (process.env.HF_TOKEN || (fs.existsSync(file) ? fs.readFileSync(file, "utf8") : "")).trim();
  if (/[^!-~]/.test(token))
    throw new WasteError("argument", "HF_TOKEN holds a space or another character that no token has");
  return token || undefined;
}

/** Disposing of it closes the connection, unless the body was read to its end. */
export interface Answer extends Disposable {
  response: Response;
  /** Where the redirects led. */
  url: string;
  /** The body. It fails if the server falls silent. */
  chunks(): AsyncGenerator<Uint8Array>;
}

/** In milliseconds. */
export interface Time {
  now(): number;
  sleep(milliseconds: number): Promise<void>;
}

const REAL_TIME: Time = { now: () => performance.now(), sleep: (milliseconds) => Bun.sleep(milliseconds) };

export class Connection {
  readonly endpoint: string = (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
  private readonly token = findToken();
  private readonly stallSeconds = Math.max(Number(process.env.HF_HUB_DOWNLOAD_TIMEOUT) || 60, 0.1);
  private hasAnswered = false;
  /** Set by whoever has had bytes of a file. */
  hasSentFile = false;
  /** No request starts before this time: when one is told to wait, all do. */
  private quietUntil = 0;
  private noticedAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly signal: AbortSignal | undefined,
    private readonly notify: Notify,
    private readonly time: Time = REAL_TIME,
  ) {
    if (!/^https?:\/\//.test(this.endpoint) || !URL.canParse(this.endpoint))
      throw new WasteError("argument", "HF_ENDPOINT must be an address that starts with https:// or http://");
  }

  /** Follows redirects, and sends the token to the hub's own origin alone. Throws for an error status or a web page. */
  async get(start: string, headers: Record<string, string> = {}): Promise<Answer> {
    return (await this.follow(start, headers, () => true)) as Answer;
  }

  /** Where the hub sends a request for a whole file. A link that it gives for a range is signed for that range alone. */
  async locate(start: string): Promise<string> {
    const found = await this.follow(start, {}, (url) => url.origin === new URL(start).origin);
    if (typeof found === "string") return found;
    using answer = found;
    return answer.url;
  }

  /** Gives the first address that `mayAsk` refuses, or else the answer. */
  private async follow(
    start: string,
    headers: Record<string, string>,
    mayAsk: (url: URL) => boolean,
  ): Promise<Answer | string> {
    const stop = new AbortController();
    const signal = AbortSignal.any([stop.signal, ...(this.signal ? [this.signal] : [])]);
    const inTime = async <T>(work: Promise<T>): Promise<T> => {
      using _limit = awakeTimer(1000 * this.stallSeconds, () => stop.abort(new Error("the server fell silent")));
      return await work;
    };
    for (let hop = 0, url = new URL(start); hop <= MOST_REDIRECTS; hop++) {
      if (!/^https?:$/.test(url.protocol)) throw new WasteError("io", `the hub redirects to a ${url.protocol} address`);
      if (!mayAsk(url)) return url.href;
      const trusted = this.token && url.origin === new URL(this.endpoint).origin;
      const sent = { ...headers, ...(trusted && { Authorization: `Bearer ${this.token}` }) };
      const response = await inTime(fetch(url, { headers: sent, redirect: "manual", signal }));
      const body = async function* (): AsyncGenerator<Uint8Array> {
        const reader = response.body?.getReader();
        for (let piece = reader && (await inTime(reader.read())); reader && piece?.value; ) {
          yield piece.value;
          piece = await inTime(reader.read());
        }
      };
      if (response.ok) {
        try {
          // A range may start with any bytes.
          const chunks = response.status === 206 ? body : await unlessWebPage(body());
          this.hasAnswered = true;
          return { response, url: url.href, chunks, [Symbol.dispose]: () => stop.abort() };
        } catch (error) {
          stop.abort();
          throw error;
        }
      }
      await response.body?.cancel();
      const location = response.status >= 300 && response.status < 400 && response.headers.get("location");
      if (!location) {
        this.hasAnswered = true;
        throw new HttpError(response);
      }
      url = new URL(location, url);
    }
    throw new WasteError("io", `${start} redirects more than ${MOST_REDIRECTS} times`);
  }

  /** Tries until `work` succeeds, or fails in a way that will not pass. It calls `progressed` when an attempt gains ground. */
  async persist<T>(what: string, work: (progressed: () => void) => Promise<T>): Promise<T> {
    for (let failures = 0; ; failures++) {
      try {
        while (this.time.now() < this.quietUntil && !this.signal?.aborted) await this.time.sleep(50);
        return await work(() => {
          failures = 0;
        });
      } catch (error) {
        if (this.signal?.aborted) throw new WasteError("cancelled", "the download was cancelled");
        if (error instanceof WasteError || (error instanceof HttpError && !error.passing)) throw error;
        if (failures + 1 >= this.attemptsFor(error)) {
          const advice = this.hasAnswered ? ": run the same command again later" : "";
          throw new WasteError(
            "io",
            `cannot get ${what} from ${new URL(this.endpoint).host}: ${reasonOf(error)}${advice}`,
          );
        }
        this.pause(what, error, failures);
      }
    }
  }

  private attemptsFor(error: unknown): number {
    if (error instanceof WebPage) return this.hasSentFile ? ATTEMPTS.later : ATTEMPTS.pagesAtFirst;
    return this.hasAnswered ? ATTEMPTS.later : ATTEMPTS.atFirst;
  }

  private pause(what: string, error: unknown, failures: number): void {
    const growing = Math.min(PAUSE_SECONDS.most, PAUSE_SECONDS.first * 2 ** failures * (1 + Math.random() / 2));
    const seconds = Math.max(growing, error instanceof HttpError ? error.wait : 0);
    const now = this.time.now();
    this.quietUntil = Math.max(this.quietUntil, now + 1000 * seconds);
    if (seconds < 3 || now < this.noticedAt + 3000) return;
    this.noticedAt = now;
    this.notify(`${what}: ${reasonOf(error)}, so trying again in ${formatDuration(seconds)}`);
  }
}
