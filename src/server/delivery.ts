// Sends an answer that may be minutes away, and keeps its connection alive meanwhile.

import type { HttpError } from "./errors.ts";
import type { Exchange, Frame } from "./protocols/protocol.ts";

export interface Delivery {
  response: Promise<Response>;
  send(frames: Frame[]): void;
  succeed(whole: unknown): void;
  fail(error: HttpError): void;
}

/** A whole answer keeps its status open for this many keep-alive periods. Then it has to go out as 200, to keep the client waiting. */
const PATIENCE = 6;

/** For the last bytes to leave before a connection is broken off. */
const LINGER_MILLISECONDS = 50;

const encode = ({ event, data }: Frame): string =>
  data === undefined
    ? ": keep-alive\n\n"
    : `${event ? `event: ${event}\n` : ""}data: ${typeof data === "string" ? data : JSON.stringify(data)}\n\n`;

export function deliver(
  exchange: Exchange,
  milliseconds: number,
  refuse: (error: HttpError) => Response,
  onLeave: () => void,
): Delivery {
  const { promise: response, resolve } = Promise.withResolvers<Response>();
  const { streams } = exchange;
  let controller: ReadableStreamDefaultController<Uint8Array> | undefined;
  let [isOpen, periods, wroteAt] = [true, 0, 0];
  const write = (text: string): void => {
    if (!isOpen || !text) return;
    if (!controller) {
      const cancel = (): void => {
        isOpen = false;
        onLeave();
      };
      const start = (given: typeof controller): void => {
        controller = given;
      };
      const headers = {
        "Content-Type": streams ? "text/event-stream; charset=utf-8" : "application/json",
        "Cache-Control": "no-cache",
        "X-Accel-Buffering": "no",
      };
      resolve(new Response(new ReadableStream({ start, cancel }), { headers }));
    }
    controller?.enqueue(Buffer.from(text));
    wroteAt = performance.now();
  };
  const timer = setInterval(() => {
    if (streams && performance.now() - wroteAt > milliseconds / 2) write(encode(exchange.keepAlive()));
    else if (!streams && ++periods >= PATIENCE) write("\n");
  }, milliseconds);
  const end = (isBroken: boolean = false): void => {
    clearInterval(timer);
    if (isOpen && isBroken) setTimeout(() => controller?.error(), LINGER_MILLISECONDS);
    else if (isOpen) controller?.close();
    isOpen = false;
  };
  if (streams) write(encode({}));
  return {
    response,
    send: (frames) => write(streams ? frames.map(encode).join("") : ""),
    succeed(whole) {
      if (!controller) resolve(Response.json(whole));
      else if (!streams) write(JSON.stringify(whole));
      end();
    },
    fail(error) {
      if (!controller) resolve(refuse(error));
      else if (streams) write(exchange.failure(error).map(encode).join(""));
      // Under status 200 a client takes any JSON for a reply, so this is none, and the transfer is broken off.
      else write(`Error ${error.status}: ${error.message}\n`);
      end(!streams);
    },
  };
}
