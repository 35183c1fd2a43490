// Where a reply is written as it is generated, and the sink that sends it to an HTTP client. A reply may be minutes
// away, so that sink keeps the connection alive meanwhile.

import { errorResponse, type HttpError, openAiError } from "./errors.ts";
import type { PreparedRequest } from "./prepare.ts";
import type { ChoiceEvent, ChoiceOutcome, ProtocolAdapter, SseFrame } from "./protocols/protocol.ts";
import type { QueuedRequest } from "./queue.ts";
import type { HttpCall } from "./router.ts";

/** A request that has passed every check, and is in the queue. */
export interface Accepted {
  adapter: ProtocolAdapter;
  prepared: PreparedRequest;
  queued: QueuedRequest;
}

export interface ReplySink {
  response: Response | Promise<Response>;
  write(event: ChoiceEvent, choice: number): void;
  finish(outcomes: ChoiceOutcome[]): void;
  fail(error: HttpError): void;
}

export type OpenSink = (accepted: Accepted) => ReplySink;

/** A response that is not streamed withholds its status for this many keep-alive periods. Then it goes out as 200. */
const SILENT_PERIODS = 6;
/** The time for the last bytes to leave before a connection is broken off. */
const LINGER_MILLISECONDS = 50;

const encode = ({ event, data }: SseFrame): string =>
  data === undefined
    ? ": keep-alive\n\n"
    : `${event ? `event: ${event}\n` : ""}data: ${typeof data === "string" ? data : JSON.stringify(data)}\n\n`;

export function httpSink(call: HttpCall, { adapter, prepared }: Accepted, keepAliveMilliseconds: number): ReplySink {
  const { streams, keepAlive = () => ({}), failure = (error) => [{ data: openAiError(error) }] } = adapter;
  const { promise: response, resolve } = Promise.withResolvers<Response>();
  const headers = {
    "Content-Type": streams ? "text/event-stream; charset=utf-8" : "application/json",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
  };
  /** The response's body stream, which is undefined until the status has been sent. */
  let body: ReadableStreamDefaultController<Uint8Array> | undefined;
  let isOpen = true;
  let periods = 0;
  let wroteAt = 0;
  const source: Bun.UnderlyingSource<Uint8Array> = {
    start(controller) {
      body = controller;
    },
    cancel() {
      isOpen = false;
      call.control.abort();
    },
  };
  const write = (text: string): void => {
    if (!isOpen || !text) return;
    if (!body) resolve(new Response(new ReadableStream(source), { headers }));
    body?.enqueue(Buffer.from(text));
    wroteAt = performance.now();
  };
  const send = (frames: SseFrame[]): void => write(streams ? frames.map(encode).join("") : "");
  send([{}, ...(adapter.start?.(prepared.prompt.ids.length) ?? [])]);
  const timer = setInterval(() => {
    if (streams && performance.now() - wroteAt > keepAliveMilliseconds / 2) send([keepAlive()]);
    else if (!streams && ++periods >= SILENT_PERIODS) write("\n");
  }, keepAliveMilliseconds);
  const end = (isBroken: boolean): void => {
    clearInterval(timer);
    if (isOpen && isBroken) setTimeout(() => body?.error(), LINGER_MILLISECONDS);
    else if (isOpen) body?.close();
    isOpen = false;
  };
  return {
    response,
    write: (event, choice) => send(adapter.event(event, choice)),
    finish(outcomes) {
      send(adapter.end(outcomes));
      if (!body) resolve(Response.json(adapter.whole(outcomes)));
      else if (!streams) write(JSON.stringify(adapter.whole(outcomes)));
      end(false);
    },
    fail(error) {
      if (!body) resolve(errorResponse(call.request, call.path, error));
      else if (streams) send(failure(error));
      // Under status 200 a client would take any JSON for a reply, so this is plain text, and the transfer is broken off.
      else write(`Error ${error.status}: ${error.message}\n`);
      end(!streams);
    },
  };
}
