// The routes under /page, which only the page calls.

import { Reservation } from "../../util/concurrency/semaphore.ts";
import { invalid } from "../errors.ts";
import { chatCompletions } from "../protocols/chat-completions.ts";
import type { Protocol, ServedModel } from "../protocols/protocol.ts";
import type { Queue } from "../queue.ts";
import type { HttpCall, RouteTable } from "../router.ts";
import type { OpenSink } from "../sink.ts";
import type { Uploads } from "../upload.ts";
import { ReplyStore } from "./replies.ts";
import { documentText, engineStatus, modelSummary } from "./reports.ts";

export const PAGE_REPLIES = "/page/replies";

const json = (value: unknown = {}): Response => Response.json(value, { headers: { "Cache-Control": "no-store" } });

function offsetIn({ request }: HttpCall, name: string): number {
  const given = new URL(request.url).searchParams.get(name) ?? "0";
  if (!/^\d{1,9}$/.test(given)) throw invalid(`${name} must be a count of characters`, name);
  return Number(given);
}

const singleChoice: Protocol = (body, served) => {
  const adapter = chatCompletions(body, served);
  if ((adapter.request.choices ?? 1) > 1) throw invalid("a reply of the page has one choice", "n");
  return adapter;
};

export function pageRoutes(
  { model, id: modelId }: ServedModel,
  queue: Queue,
  uploads: Uploads,
  generate: (call: HttpCall, protocol: Protocol, openSink: OpenSink) => Promise<Response>,
): RouteTable {
  const replies = new ReplyStore();
  return {
    "/page/model": { GET: () => json(modelSummary(model, modelId)) },
    "/page/engine": { GET: async ({ apiKeyId }) => json(await engineStatus(model, queue, apiKeyId)) },
    "/page/documents": {
      async POST({ request }) {
        using reservation = new Reservation(model.inputMemory);
        const body = await uploads.read(request, reservation, request.signal);
        return json(await documentText(model, body, reservation, request.signal));
      },
    },
    [`${PAGE_REPLIES}/([0-9a-f]{32})`]: {
      GET: (call, id) => json(replies.get(id).update(offsetIn(call, "text"), offsetIn(call, "reasoning"))),
      POST(call, id) {
        const reply = replies.add(id);
        // The reply has its own AbortController, so that it goes on when the page is closed.
        return generate({ ...call, control: reply.control }, singleChoice, ({ queued }) => reply.sink(queued)).catch(
          (error) => {
            replies.delete(id);
            throw error;
          },
        );
      },
      DELETE: (_, id) => json(replies.delete(id)),
    },
    [`${PAGE_REPLIES}/([0-9a-f]{32})/stop`]: { POST: (_, id) => json(replies.get(id).stop()) },
  };
}
