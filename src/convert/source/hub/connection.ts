// HTTP requests to the hub and to the hosts that it redirects to, with the token, timeouts and retries. Bun's fetch honours
// the proxy variables.

import fs from "node:fs";
import path from "node:path";
import { awakeTimer } from "../../../util/concurrency/awake-timer.ts";
import { type Notify, reasonOf, WasteError } from "../../../util/errors.ts";
import { homeFolder } from "../../../util/folders.ts";
import { formatDuration } from "../../../util/units.ts";

const MAX_REDIRECTS = 10;
/**
 * Attempts in a row, without a byte of progress, before giving up. They last about three hours. They are counted rather
 * than timed, so that a machine's sleep uses none up.
 */
const MAX_ATTEMPTS = 190;
/** The limit until the hub has answered once. */
const MAX_FIRST_ATTEMPTS = 3;
/** The limit on web pages until a file has arrived, about ten seconds: they may come from a wrong HF_ENDPOINT or a proxy. */
const MAX_FIRST_WEB_PAGES = 7;
const FIRST_BACKOFF_SECONDS = 0.1;
const MAX_BACKOFF_SECONDS = 60;
const MAX_RETRY_AFTER_SECONDS = 900;

/** A response with an error status. */
export class HubError extends Error {
  readonly retryAfterSeconds: number;
  readonly status: number;
  /** The hub's name for the problem, such as GatedRepo. */
  readonly kind: string | null;

  constructor({ status, headers }: Response) {
    super(`the server answered ${status}`);
    const after = headers.get("retry-after") ?? /\bt=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1] ?? "0";
    const wait = /^[\d.]+$/.test(after) ? Number(after) : (Date.parse(after) - Date.now()) / 1000;
    this.retryAfterSeconds = status === 429 || status === 503 ? Math.min(wait || 0, MAX_RETRY_AFTER_SECONDS) : 0;
    this.status = status;
    this.kind = headers.get("x-error-code");
  }

  get isTransient(): boolean {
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

/** Reads the start of a body, and throws if it is a web page. Otherwise it returns the whole body, with that start. */
async function unlessWebPage(body: AsyncGenerator<Uint8Array>): Promise<HubResponse["chunks"]> {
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
export interface HubResponse extends Disposable {
  response: Response;
  /** Where the redirects led. */
  url: string;
  /** The body. Reading it fails if the server stalls. */
  chunks(): AsyncGenerator<Uint8Array>;
}

export class Connection {
  readonly endpoint: string = (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
  private readonly token = findToken();
  private readonly stallSeconds = Math.max(Number(process.env.HF_HUB_DOWNLOAD_TIMEOUT) || 60, 0.1);
  private hasAnswered = false;
  /** `RemoteFile` sets it once a request for a file has succeeded. */
  hasSentFile = false;
  /** No request starts before this time, so that all requests back off together. */
  private backoffUntil = 0;
  private noticedAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly signal: AbortSignal | undefined,
    private readonly notify: Notify,
  ) {
    if (!/^https?:\/\//.test(this.endpoint) || !URL.canParse(this.endpoint))
      throw new WasteError("argument", "HF_ENDPOINT must be an address that starts with https:// or http://");
  }

  /** Follows redirects, and sends the token to the hub's own origin alone. Throws for an error status or a web page. */
  async get(start: string, headers: Record<string, string> = {}): Promise<HubResponse> {
    return (await this.follow(start, headers, () => true)) as HubResponse;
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
  ): Promise<HubResponse | string> {
    const stop = new AbortController();
    const signal = AbortSignal.any([stop.signal, ...(this.signal ? [this.signal] : [])]);
    const inTime = async <T>(work: Promise<T>): Promise<T> => {
      using _limit = awakeTimer(1000 * this.stallSeconds, () => stop.abort(new Error("the server fell silent")));
      return await work;
    };
    for (let hop = 0, url = new URL(start); hop <= MAX_REDIRECTS; hop++) {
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
        throw new HubError(response);
      }
      url = new URL(location, url);
    }
    throw new WasteError("io", `${start} redirects more than ${MAX_REDIRECTS} times`);
  }

  /** Repeats `work` until it succeeds or fails permanently. `work` calls `progressed` to reset the count of failures. */
  async retry<T>(what: string, work: (progressed: () => void) => Promise<T>): Promise<T> {
    for (let failures = 0; ; failures++) {
      try {
        while (performance.now() < this.backoffUntil && !this.signal?.aborted) await Bun.sleep(50);
        return await work(() => {
          failures = 0;
        });
      } catch (error) {
        if (this.signal?.aborted) throw new WasteError("cancelled", "the download was cancelled");
        if (error instanceof WasteError || (error instanceof HubError && !error.isTransient)) throw error;
        if (failures + 1 >= this.maxAttempts(error)) {
          const advice = this.hasAnswered ? ": run the same command again later" : "";
          throw new WasteError(
            "io",
            `cannot get ${what} from ${new URL(this.endpoint).host}: ${reasonOf(error)}${advice}`,
          );
        }
        this.backOff(what, error, failures);
      }
    }
  }

  private maxAttempts(error: unknown): number {
    if (error instanceof WebPage) return this.hasSentFile ? MAX_ATTEMPTS : MAX_FIRST_WEB_PAGES;
    return this.hasAnswered ? MAX_ATTEMPTS : MAX_FIRST_ATTEMPTS;
  }

  private backOff(what: string, error: unknown, failures: number): void {
    const exponential = Math.min(MAX_BACKOFF_SECONDS, FIRST_BACKOFF_SECONDS * 2 ** failures * (1 + Math.random() / 2));
    const seconds = Math.max(exponential, error instanceof HubError ? error.retryAfterSeconds : 0);
    const now = performance.now();
    this.backoffUntil = Math.max(this.backoffUntil, now + 1000 * seconds);
    if (seconds < 3 || now < this.noticedAt + 3000) return;
    this.noticedAt = now;
    this.notify(`${what}: ${reasonOf(error)}, so trying again in ${formatDuration(seconds)}`);
  }
}
