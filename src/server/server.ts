// The HTTP server: routes, and the life of a request.

import { type Model, type Progress, VERSION, WasteError } from "../index.ts";
import { Reservation } from "../util/concurrency/semaphore.ts";
import { Overflow, reasonOf } from "../util/errors.ts";
import { sum } from "../util/units.ts";
import { Activity, type Task } from "./activity.ts";
import { MAX_BODY } from "./body.ts";
import { type Delivery, deliver } from "./delivery.ts";
import { anthropicError, HttpError, httpErrorOf, invalid, openAiError, withoutPaths } from "./errors.ts";
import { type Access, authenticate, checkCaller } from "./guards.ts";
import { Metrics } from "./metrics.ts";
import { modelCard } from "./model-card.ts";
import { pageResponse, wantsPage } from "./page/html.ts";
import type { KeptReply } from "./page/replies.ts";
import { pageRoutes } from "./page/routes.ts";
import { type Outcome, type Protocol, unixTime } from "./protocols/protocol.ts";
import { PROTOCOLS } from "./protocols/routes.ts";
import { Queue } from "./queue.ts";
import { Sessions } from "./sessions.ts";
import { withSystemPrompt } from "./system-prompt.ts";
import { type TurnSettings, turnFor } from "./turn.ts";
import { IDLE_SECONDS, Uploads } from "./upload.ts";

const METRICS_TYPE = { headers: { "Content-Type": "text/plain; version=0.0.4" } };

export interface ServerOptions extends Access, TurnSettings {
  port: number;
  modelId: string;
  /** For a conversation that has no system message. */
  system?: string;
  /** Requests that run at once, and that may wait. */
  parallel: number;
  queue: number;
  keepAliveMilliseconds?: number;
  /** Gets a line for each request, which holds no prompt and no reply. */
  log?(line: string): void;
}

const COUNT_ROUTE = "/v1/messages/count_tokens";
const PAGE_ROUTE = "/page/replies";
const ROUTES: Record<string, Protocol> = { ...PROTOCOLS, [COUNT_ROUTE]: PROTOCOLS["/v1/messages"] };
const CLIENT_LEFT = 499;
/** The most characters of a path, and of a reason, in the log. */
const MOST_LOGGED = 300;

type Refuse = (error: HttpError) => Response;

const refuser =
  (shape: (error: HttpError) => object): Refuse =>
  (error) =>
    Response.json(shape(error), { status: error.status, headers: error.details.headers });

/** For the log and the metrics. */
function together(outcomes: Outcome[]): Outcome {
  const total = (key: keyof Outcome["usage"]): number => sum(outcomes.map(({ usage }) => usage[key]));
  const usage = {
    promptTokens: total("promptTokens"),
    reusedTokens: total("reusedTokens"),
    tokens: total("tokens"),
    reasoningTokens: total("reasoningTokens"),
  };
  return { ...outcomes[0], usage, milliseconds: sum(outcomes.map(({ milliseconds }) => milliseconds)) };
}

function listen(
  options: Bun.Serve.HostnamePortServeOptions<undefined> & { fetch(request: Request): Response | Promise<Response> },
): Bun.Server<undefined> {
  try {
    return Bun.serve({ ...options, development: false, reusePort: false });
  } catch (error) {
    throw new WasteError("io", `cannot listen on ${options.hostname}:${options.port}: ${reasonOf(error)}`);
  }
}

export class Server implements AsyncDisposable {
  readonly activity = new Activity();
  private readonly http: Bun.Server<undefined>;
  private readonly queue: Queue;
  private readonly uploads = new Uploads((request, seconds) => this.http.timeout(request, seconds));
  private readonly sessions: Sessions;
  private readonly answerPage: ReturnType<typeof pageRoutes>;
  private readonly metrics = new Metrics();
  private readonly active = new Map<AbortController, Promise<void>>();
  private readonly started = unixTime();
  private isStopping = false;

  constructor(
    private readonly model: Model,
    private readonly options: ServerOptions,
  ) {
    const { host, port } = options;
    this.queue = new Queue(options.parallel, options.queue);
    this.sessions = new Sessions(model);
    this.answerPage = pageRoutes({
      model,
      modelId: options.modelId,
      parallel: options.parallel,
      uploads: this.uploads,
      activity: this.activity,
      generate: (request, reply, onEnd) => this.accept(request, PAGE_ROUTE, refuser(openAiError), reply, onEnd),
      callerOf: (request) => authenticate(request, options),
    });
    // Bun's own limit on bodies answers in no protocol's shape, so it lies past ours.
    this.http = listen({
      hostname: host,
      port,
      idleTimeout: IDLE_SECONDS,
      maxRequestBodySize: 64 * MAX_BODY,
      fetch: (request) => this.answer(request),
    });
  }

  static async checkPort(hostname: string, port: number): Promise<void> {
    await listen({ hostname, port, fetch: () => new Response(null, { status: 503 }) }).stop(true);
  }

  get url(): string {
    return this.http.url.origin;
  }

  /** Ends every request with an error. Closing the model afterwards saves what the sessions hold. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.isStopping = true;
    for (const control of this.active.keys()) control.abort();
    await Promise.all(this.active.values());
    await Promise.race([this.http.stop(), Bun.sleep(500)]);
    await this.http.stop(true);
  }

  private async answer(request: Request): Promise<Response> {
    const route = (URL.parse(request.url)?.pathname ?? "").replace(/(.)\/$/, "$1");
    const shape =
      route.startsWith("/v1/messages") || request.headers.has("anthropic-version") ? anthropicError : openAiError;
    const refuse = refuser(shape);
    let headers: Record<string, string> = {};
    let response: Response;
    try {
      headers = checkCaller(request, this.options);
      response =
        request.method === "OPTIONS" ? new Response(null, { status: 204 }) : await this.route(request, route, refuse);
    } catch (error) {
      const failure = httpErrorOf(error);
      response = refuse(withoutPaths(failure, [], ""));
      this.record(route, failure.status, undefined, failure.message);
    }
    for (const [name, value] of Object.entries(headers)) response.headers.set(name, value);
    return response;
  }

  private async route(request: Request, route: string, refuse: Refuse): Promise<Response> {
    if (wantsPage(request, route)) return pageResponse();
    if (route !== "/health") authenticate(request, this.options);
    if (this.isStopping) throw new HttpError(503, "the server is shutting down");
    if (route.startsWith("/page/")) return this.answerPage(request, route);
    const isPost = Object.hasOwn(ROUTES, route);
    const page = this.pages.find(([pattern]) => pattern.test(route))?.[1];
    if (!isPost && !page) throw new HttpError(404, "there is no such route");
    const allowed = isPost ? "POST" : "GET, HEAD";
    if (!allowed.split(", ").includes(request.method))
      throw new HttpError(405, `this route takes ${allowed}`, { headers: { Allow: allowed } });
    return page ? page(route, this.options.modelId) : this.accept(request, route, refuse);
  }

  /** The routes that take GET. `id` is the model's. */
  private readonly pages: [RegExp, (route: string, id: string) => Response | Promise<Response>][] = [
    [
      /^\/health$/,
      (_, model) => Response.json({ status: "ok", model, engine: VERSION, uptime_s: unixTime() - this.started }),
    ],
    [
      /^\/metrics$/,
      async () => new Response(this.metrics.text(await this.model.statistics(), this.queue), METRICS_TYPE),
    ],
    [
      /^\/v1\/models$/,
      (_, id) =>
        Response.json({ object: "list", data: [this.describeModel()], has_more: false, first_id: id, last_id: id }),
    ],
    [/^\/v1\/models\/./, (route, id) => this.modelNamed(route.slice("/v1/models/".length), id)],
  ];

  private modelNamed(name: string, id: string): Response {
    if ([id, encodeURIComponent(id), encodeURI(id)].includes(name)) return Response.json(this.describeModel());
    throw new HttpError(404, `the only model here is ${id}`, { code: "model_not_found" });
  }

  private describeModel(): object {
    return modelCard(this.model, this.options.modelId, this.started);
  }

  /** The response is given as soon as its status is known, and the work goes on behind it. */
  private accept(
    request: Request,
    route: string,
    refuse: Refuse,
    kept?: KeptReply,
    onEnd?: () => void,
  ): Promise<Response> {
    const { promise, resolve } = Promise.withResolvers<Response>();
    const control = kept?.control ?? new AbortController();
    const work = this.serve(request, route, control, refuse, resolve, kept).finally(() => {
      onEnd?.();
      this.active.delete(control);
    });
    this.active.set(control, work);
    return promise;
  }

  private async serve(
    request: Request,
    route: string,
    control: AbortController,
    refuse: Refuse,
    respond: (response: Response | Promise<Response>) => void,
    kept: KeptReply | undefined,
  ): Promise<void> {
    const { model, options, queue } = this;
    const { signal } = control;
    const leave = (): void => control.abort();
    request.signal.addEventListener("abort", leave);
    let delivery: Delivery | undefined;
    let task: Task | undefined;
    try {
      await using held = new AsyncDisposableStack();
      const onArrival = (): void => {
        if (kept) request.signal.removeEventListener("abort", leave);
      };
      const onProgress = (progress: Progress): void => task?.read(progress);
      queue.checkRoom();
      // A body that is still arriving has no place in the queue.
      const reservation = held.use(new Reservation(model.inputMemory));
      const body = await this.uploads.read(request, reservation, signal, onArrival);
      const ticket = held.use(queue.admit());
      const exchange = ROUTES[kept ? "/v1/chat/completions" : route](body, { model, id: options.modelId });
      if (kept && exchange.asks.length > 1) throw invalid("a reply of the page has one choice", "n");
      const asks = withSystemPrompt(exchange.asks, options.system);
      const turn = await turnFor(model, asks, { ...options, reservation }, { signal, onProgress });
      if (route === COUNT_ROUTE) {
        this.record(route, 200);
        return respond(Response.json({ input_tokens: turn.prompt.ids.length }));
      }
      const caller = authenticate(request, options);
      task = this.activity.add(route, caller, held);
      if (kept) kept.task = task;
      else delivery = deliver(exchange, options.keepAliveMilliseconds ?? 5000, refuse, leave);
      respond(delivery?.response ?? Response.json({}, { status: 202 }));
      delivery?.send(exchange.start(turn.prompt.ids.length));
      await ticket.turn(signal);
      task.start(turn.prompt.ids.length);
      const { session } = held.use(this.sessions.acquire(turn.prompt, caller));
      const outcomes = await turn.run(session, (event, choice) => {
        if (event.type === "token") task?.wrote();
        kept?.take(event);
        delivery?.send(exchange.event(event, choice));
      });
      kept?.succeed(outcomes[0]);
      delivery?.send(exchange.end(outcomes));
      delivery?.succeed(exchange.whole(outcomes));
      this.record(route, 200, together(outcomes));
    } catch (error) {
      if (route === COUNT_ROUTE && error instanceof Overflow) {
        this.record(route, 200);
        return respond(Response.json({ input_tokens: error.tokens }));
      }
      const failure = httpErrorOf(error, task !== undefined);
      const told = withoutPaths(failure, [model.files.container.folder, ...model.plan.mirrors], options.modelId);
      kept?.fail(told);
      if (delivery) delivery.fail(told);
      else respond(refuse(told));
      if (signal.aborted && !this.isStopping) this.record(route, CLIENT_LEFT, undefined, "the client left");
      else this.record(route, failure.status, undefined, failure.message);
    }
  }

  private record(route: string, status: number, outcome?: Outcome, reason?: string): void {
    const isOurs = Object.hasOwn(ROUTES, route) || route === PAGE_ROUTE;
    const { usage, milliseconds = 0 } = outcome ?? {};
    const cost =
      usage &&
      `prompt ${usage.promptTokens - usage.reusedTokens} new + ${usage.reusedTokens} reused, ${usage.tokens} tokens, ${(milliseconds / 1000).toFixed(2)} s`;
    this.metrics.count(isOurs ? route : "other", status, outcome);
    // The id of a page's reply is all that it takes to read that reply.
    const path = route.replace(/^(\/page\/replies)\/.*/, "$1").slice(0, MOST_LOGGED);
    this.options.log?.(
      [new Date().toISOString(), status, path, cost, reason?.slice(0, MOST_LOGGED)].filter(Boolean).join(" "),
    );
  }
}
