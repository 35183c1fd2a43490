// Finds the user's running servers, and lets a command use a server's model in place of a copy of its own.

import { type CacheScope, Model, type ModelFiles, type PlanOptions, VERSION, WasteError } from "../../index.ts";
import type { ControlService, Offer, ServerReport } from "../../server/control/service.ts";
import { Connection, serverSockets } from "../../server/control/socket.ts";
import type { Call } from "../../util/concurrency/calls.ts";
import type { Notify } from "../../util/errors.ts";
import { type CommonValues, spellingOf } from "../flags.ts";
import { inspectModel, openModel } from "../open.ts";
import type { Output } from "../output.ts";
import { ARITHMETIC_FLAGS, arithmeticOf, indexStats } from "./servable.ts";

/** A server that is suspended, or hangs, is given up on after this long. */
const ANSWER_MILLISECONDS = 5000;
/** Between two replies the server may unload the model, so the connection ends once it has been unused for this long. */
const IDLE_MILLISECONDS = 1000;

/** Flags about loading a model, which a server has settled already. */
const LOADING_FLAGS =
  "budget ctx batch threads cpus kernels no-verify mirror gpu gpu-memory draft trace learn state-cache";

export interface RunningServer extends ServerReport {
  socket: string;
}

/** Makes one call on a connection of its own. Undefined if the server is gone. */
export async function askServer<T>(
  socket: string,
  ask: (connection: Connection<ControlService>) => Promise<T>,
  milliseconds?: number,
): Promise<T | undefined> {
  using connection = await Connection.open<ControlService>(socket);
  const timer =
    milliseconds && setTimeout(() => connection?.abandon(new WasteError("io", "it does not answer")), milliseconds);
  return await (connection && ask(connection))?.finally(() => clearTimeout(timer));
}

export async function runningServers(notify: Notify): Promise<RunningServer[]> {
  const found = serverSockets().map(async (socket) => {
    const report = await askServer(socket, (server) => server.call("report", []), ANSWER_MILLISECONDS).catch(
      ({ message }) => notify(`a running server cannot be used: ${message}`),
    );
    return report ? [{ ...report, socket }] : [];
  });
  return (await Promise.all(found)).flat();
}

/** Has every server end the requests of the models that match, and unload them. Gives their names. */
export async function stopModels(
  matches: (model: { id: string; path: string }) => boolean,
  notify: Notify,
): Promise<string[]> {
  const stopped: string[] = [];
  for (const { socket, models, awaited = [] } of await runningServers(notify)) {
    const paths = [...models, ...awaited].filter(matches).map(({ path }) => path);
    stopped.push(...((await askServer(socket, (server) => server.call("stop", [paths]))) ?? []));
  }
  return stopped;
}

export type Offered = Offer & { path: string; server: RunningServer };

/** The first server that serves the model at a real path. Without a path, it is each server's default model. */
export async function findOffer(path: string | undefined, notify: Notify): Promise<Offered | undefined> {
  const servers = await runningServers(notify);
  const hasLoaded = ({ models }: RunningServer): number => Number(models.some((model) => model.path === path));
  for (const server of servers.sort((a, b) => hasLoaded(b) - hasLoaded(a))) {
    if (server.version !== VERSION) {
      if (hasLoaded(server)) notify(`the server at ${server.url} has this model, but is waste ${server.version}`);
      continue;
    }
    const offer = await askServer(server.socket, (each) => each.call("offer", [path]));
    if (offer) return { ...offer, server };
  }
  return undefined;
}

/** A model's engine in a server. It holds the model there only while it is in use. */
class ServerEngine {
  closed = false;
  private connection: Promise<Connection<ControlService>> | undefined;
  private calls = 0;
  private isReplying = false;
  private timer: Timer | undefined;

  constructor(
    private offer: Offered,
    private readonly scope: CacheScope,
    private readonly notify: Notify,
  ) {}

  async connect(signal?: AbortSignal): Promise<{ kernels: string; directIo: boolean }> {
    const { path, id, context, changed } = this.offer;
    const opening = this.openConnection();
    const slow = setTimeout(() => this.notify(`waiting for the server to load ${id}`), 2000);
    const attached = opening
      .then((opened) => opened.call("attach", [path, changed, this.scope], { signal }))
      .finally(() => clearTimeout(slow));
    this.connection = attached.then(() => opening);
    this.connection.catch(() => this.disconnect());
    const loaded = await attached;
    if (loaded.context < context)
      this.notify(`beside its other models, the server has a context of only ${loaded.context} for ${id}`);
    this.watchIdle();
    return loaded;
  }

  async call(method: string, args: unknown[], options: Partial<Call<never>> = {}): Promise<never> {
    if (this.closed) throw new WasteError("argument", "the model is closed");
    // The server closed the sessions when the last connection ended.
    if (!this.connection && ["closeSession", "endReply", "saveSnapshot"].includes(method)) return undefined as never;
    const onProgress = (event: unknown): void => {
      if (Object(event).token?.finishReason) this.isReplying = false;
      options.onProgress?.(event as never);
    };
    // Shared memory does not reach another process, so the engine there waits for this one after each token.
    const sent =
      method === "generate" ? args.with(2, { ...(args[2] as object), tokensConsumed: new Int32Array(1) }) : args;
    this.calls++;
    try {
      if ((await this.connection?.catch(() => undefined))?.failure) this.disconnect();
      if (!this.connection) await this.connect(options.signal);
      if (method === "generate" || method === "endReply") this.isReplying = method === "generate";
      return (await (await this.connection)?.call("engine", [method, sent], { ...options, onProgress })) as never;
    } finally {
      this.calls--;
      this.watchIdle();
    }
  }

  async close(): Promise<void> {
    this.closed = true;
    this.disconnect();
  }

  /** A server that has been restarted has another socket. */
  private async openConnection(): Promise<Connection<ControlService>> {
    const { server, ...before } = this.offer;
    const opened = await Connection.open<ControlService>(server.socket);
    if (opened) return opened;
    const now = await findOffer(before.path, this.notify);
    if (!now || !Bun.deepEquals([now.arithmetic, now.changed], [before.arithmetic, before.changed]))
      throw new WasteError(
        "io",
        `the server at ${server.url} has ended: start it again, or in a chat use /model ${before.path}`,
      );
    this.offer = { ...before, server: now.server };
    return this.openConnection();
  }

  private watchIdle(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.calls === 0 && !this.isReplying && this.disconnect(), IDLE_MILLISECONDS).unref();
  }

  private disconnect(): void {
    this.connection?.then((opened) => opened[Symbol.dispose]()).catch(() => {});
    [this.connection, this.isReplying] = [undefined, false];
  }
}

/** Why a command cannot use a server's model. `flags` are those of the command line, and `values` include the settings. */
function obstacle(
  { arithmetic, path, changed }: Offered,
  flags: CommonValues,
  values: CommonValues,
): string | undefined {
  if (indexStats(path).mtime.getTime() !== changed.getTime()) return "its files have been replaced since";
  const own = arithmeticOf(values);
  const differing = ARITHMETIC_FLAGS.find((name) => own[name] !== arithmetic[name]);
  if (differing) return `its ${spellingOf(differing)} differs from this command's`;
  if (values["no-state-cache"]) return "--no-state-cache cannot keep a server's snapshots off the disk";
  const given = LOADING_FLAGS.split(" ").find((name) => name in flags && flags[name as "ctx"] !== undefined);
  return given && `${spellingOf(given)} cannot change how it is loaded`;
}

export interface ModelChoice {
  files: ModelFiles;
  isServers: boolean;
  open(more?: Parameters<typeof openModel>[3]): Promise<Model>;
}

/** Plans a model for a command: as a running server has it if that can be used, and otherwise for this process to load. */
export async function chooseModel(
  path: string,
  flags: CommonValues,
  values: CommonValues,
  out: Output,
  more: PlanOptions = {},
): Promise<ModelChoice> {
  const own = inspectModel(path, values, more);
  const offer = flags["no-server"] ? undefined : await findOffer(own.realPath, out.notice);
  const problem = offer && obstacle(offer, flags, values);
  if (offer && problem)
    out.notice(`the server at ${offer.server.url} has this model, but ${problem}, so a second copy is loaded`);
  if (!offer || problem)
    return { files: own, isServers: false, open: (options) => openModel(own, values, out, options) };
  // Only the context and the input reserve of this plan are used.
  const files = inspectModel(
    path,
    { ...values, ctx: offer.context, draft: undefined },
    { ...more, budget: Number.MAX_SAFE_INTEGER },
  );
  const open: ModelChoice["open"] = async (options) => {
    out.notice(`using ${offer.id} of the server at ${offer.server.url}`);
    const engine = new ServerEngine(offer, { takesNoSnapshots: options?.stateCache === false }, out.notice);
    const { kernels, directIo } = await engine.connect();
    return Model.attach(files, engine, kernels, directIo, offer.speculates && !values["no-speculate"]);
  };
  return { files, isServers: true, open };
}
