// The routes under /page, which only the page calls.

import type { Model } from "../../index.ts";
import { Reservation } from "../../util/concurrency/semaphore.ts";
import type { Activity } from "../activity.ts";
import { HttpError, invalid } from "../errors.ts";
import type { Uploads } from "../upload.ts";
import { type KeptReply, Replies } from "./replies.ts";
import { documentText, engineNews, modelFacts } from "./reports.ts";

export interface PageParts {
  model: Model;
  modelId: string;
  parallel: number;
  uploads: Uploads;
  activity: Activity;
  /** Runs a chat completion into `reply`. It responds once that is accepted or refused. */
  generate(request: Request, reply: KeptReply, onEnd: () => void): Promise<Response>;
  callerOf(request: Request): string;
}

type Handler = (request: Request, id: string) => Response | Promise<Response>;

const json = (value: unknown): Response => Response.json(value, { headers: { "Cache-Control": "no-store" } });

function offsetIn(request: Request, name: string): number {
  const given = new URL(request.url).searchParams.get(name) ?? "0";
  if (!/^\d{1,9}$/.test(given)) throw invalid(`${name} must be a count of characters`, name);
  return Number(given);
}

export function pageRoutes(parts: PageParts): (request: Request, route: string) => ReturnType<Handler> {
  const { model, uploads } = parts;
  const replies = new Replies();
  const readUpload: Handler = async (request) => {
    using reservation = new Reservation(model.inputMemory);
    const body = await uploads.read(request, reservation, request.signal);
    return json(await documentText(model, body, reservation, request.signal));
  };
  const acknowledged =
    (act: (id: string) => void): Handler =>
    (_, id) => {
      act(id);
      return json({});
    };
  const routes: [RegExp, Record<string, Handler>][] = [
    [/^\/page\/model$/, { GET: () => json(modelFacts(model, parts.modelId)) }],
    [
      /^\/page\/engine$/,
      {
        GET: async (request) => json(await engineNews(model, parts.activity, parts.parallel, parts.callerOf(request))),
      },
    ],
    [/^\/page\/documents$/, { POST: readUpload }],
    [
      /^\/page\/replies\/([0-9a-f]{32})$/,
      {
        GET: (request, id) => json(replies.get(id).news(offsetIn(request, "text"), offsetIn(request, "reasoning"))),
        POST: (request, id) => parts.generate(request, replies.add(id), () => replies.settle(id)),
        DELETE: acknowledged((id) => replies.forget(id)),
      },
    ],
    [/^\/page\/replies\/([0-9a-f]{32})\/stop$/, { POST: acknowledged((id) => replies.get(id).stop()) }],
  ];
  return (request, route) => {
    for (const [pattern, methods] of routes) {
      const match = pattern.exec(route);
      if (!match) continue;
      if (Object.hasOwn(methods, request.method)) return methods[request.method](request, match[1]);
      const allowed = Object.keys(methods).join(", ");
      throw new HttpError(405, `this route takes ${allowed}`, { headers: { Allow: allowed } });
    }
    throw new HttpError(404, "there is no such route");
  };
}
