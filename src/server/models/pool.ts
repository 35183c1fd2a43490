// Loads models on demand, within one budget. Requests get their models in the order in which they came. A model that is in
// the way of the oldest takes no new requests, and is unloaded once it is idle, so none waits for ever.

import type { Model, Statistics } from "../../index.ts";
import { collectNow } from "../../util/concurrency/collector.ts";
import { newCoreTurns } from "../../util/concurrency/core-turns.ts";
import { messageWithFlags, type Notify } from "../../util/errors.ts";
import { cancellation } from "../../util/progress.ts";
import { clamp, formatBytes, sum } from "../../util/units.ts";
import { HttpError } from "../errors.ts";
import type { RequestSettings } from "../prepare.ts";
import type { Servable } from "./catalog.ts";
import { Sessions } from "./sessions.ts";

/** A model is not unloaded for one with less than this share of its weights, while it is in use or within its grace. */
export const SMALL_SHARE = 1 / 4;
/** A model's grace after its last request is this many times as long as it took to load, within these bounds. */
const GRACE_LOADS = 20;
const MIN_GRACE_MILLISECONDS = 5000;
const MAX_GRACE_MILLISECONDS = 300_000;
/** A small model's request waits for at most this many graces. */
const PATIENCE_GRACES = 2;
/** The longest delay that a timer takes. */
const MAX_TIMER_MILLISECONDS = 2 ** 31 - 1;

/** Keeps a model loaded until it is disposed of. */
export interface Lease extends Disposable {
  model: Model;
  id: string;
  settings: RequestSettings;
  sessions: Sessions;
}

export interface LeaseOptions {
  /** Replaces the model's own, as of this request. */
  keepAliveSeconds?: number;
  /** The request needs the context that clients are told of, so the model may not be squeezed in beside a large one. */
  needsWholeShare?: boolean;
}

interface Waiter {
  servable: Servable;
  since: number;
  /** The least share that will do. */
  leastBytes: number;
  /** Aborting it ends the request. */
  control: AbortController;
  grant(resident: Resident): void;
}

class Resident {
  readonly users = new Set<AbortController>();
  readonly loading: Promise<Awaited<ReturnType<Servable["load"]>> & { sessions: Sessions }>;
  /** Undefined while it loads, and again once it is being unloaded. */
  model: Model | undefined;
  /** It takes no new requests, and is unloaded when its last one ends. */
  isStopping = false;
  unloading: Promise<void> | undefined;
  readonly gone = Promise.withResolvers<void>();
  usedAt = performance.now();
  grace = MAX_GRACE_MILLISECONDS;
  keepAliveSeconds: number;

  constructor(
    readonly servable: Servable,
    readonly bytes: number,
    coreTurns: Int32Array,
  ) {
    const started = performance.now();
    this.keepAliveSeconds = servable.keepAliveSeconds;
    this.loading = Promise.try(() => servable.load(bytes, coreTurns)).then((loaded) => {
      this.model = loaded.model;
      this.grace = clamp(GRACE_LOADS * (performance.now() - started), MIN_GRACE_MILLISECONDS, MAX_GRACE_MILLISECONDS);
      return { ...loaded, sessions: new Sessions(loaded.model) };
    });
  }

  /** The time at which it is unloaded, on the clock of `performance`. */
  get expiry(): number {
    return this.users.size > 0 ? Infinity : this.isStopping ? 0 : this.usedAt + 1000 * this.keepAliveSeconds;
  }

  /** The time until which it does not make room for a waiter. */
  sparedUntil({ servable, since }: Waiter): number {
    const isMuchSmaller = servable.info.parameters < SMALL_SHARE * this.servable.info.parameters;
    if (!isMuchSmaller || this.isStopping) return 0;
    return Math.min(this.users.size > 0 ? Infinity : this.usedAt + this.grace, since + PATIENCE_GRACES * this.grace);
  }
}

export interface LoadedModel {
  servable: Servable;
  model: Model | undefined;
  bytes: number;
  requests: number;
  /** The time until it is unloaded, if it gets no more requests. */
  secondsLeft: number;
}

export class ModelPool implements AsyncDisposable {
  private readonly residents = new Set<Resident>();
  /** The oldest first. */
  private readonly waiters = new Set<Waiter>();
  private readonly coreTurns = newCoreTurns();
  private inTheWay = new Set<Resident>();
  private timer: Timer | undefined;

  /** `onUnload` gets a model's last totals. */
  constructor(
    private readonly room: number,
    private readonly log: Notify,
    private readonly onUnload: (totals: Statistics) => void,
  ) {}

  get loaded(): LoadedModel[] {
    return [...this.residents]
      .filter(({ unloading }) => !unloading)
      .map(({ servable, model, bytes, users, expiry, keepAliveSeconds }) => ({
        servable,
        model,
        bytes,
        requests: users.size,
        secondsLeft: users.size > 0 ? keepAliveSeconds : Math.max(0, expiry - performance.now()) / 1000,
      }));
  }

  /** The models that requests are waiting for, one for each request. */
  get awaited(): Servable[] {
    return [...this.waiters].map(({ servable }) => servable);
  }

  /** Whether another model is waiting for the memory of the one that this request holds. */
  holdsUpOthers(control: AbortController): boolean {
    return this.inTheWay.values().some(({ users }) => users.has(control));
  }

  /** Waits for a model's turn, and for it to load. */
  async acquire(servable: Servable, control: AbortController, options: LeaseOptions = {}): Promise<Lease> {
    const { keepAliveSeconds, needsWholeShare } = options;
    if (servable.problem) throw servable.problem;
    const { signal } = control;
    const granted = Promise.withResolvers<Resident>();
    const leastBytes = needsWholeShare ? servable.bytes : 0;
    const waiter = { servable, since: performance.now(), leastBytes, control, grant: granted.resolve };
    const aborted = Promise.withResolvers<never>();
    const onAbort = (): void => aborted.reject(cancellation());
    if (signal.aborted) throw cancellation();
    signal.addEventListener("abort", onAbort);
    const release = (): void => {
      this.waiters.delete(waiter);
      for (const resident of this.residents) if (resident.users.delete(control)) resident.usedAt = performance.now();
      this.schedule();
    };
    try {
      this.waiters.add(waiter);
      this.schedule();
      const resident = await Promise.race([granted.promise, aborted.promise]);
      resident.keepAliveSeconds = keepAliveSeconds ?? servable.keepAliveSeconds;
      const { model, settings, sessions } = await Promise.race([resident.loading, aborted.promise]);
      return { model, settings, sessions, id: servable.id, [Symbol.dispose]: release };
    } catch (error) {
      release();
      throw error;
    } finally {
      signal.removeEventListener("abort", onAbort);
    }
  }

  /** Unloads the models that match, and gives their ids. Their running requests are ended, or else waited for. */
  async stop(matches: (servable: Servable) => boolean, endsRequests: boolean): Promise<string[]> {
    const stopped = [...this.residents].filter(({ servable }) => matches(servable));
    for (const resident of stopped) resident.isStopping = true;
    const waiting = endsRequests ? [...this.waiters].filter(({ servable }) => matches(servable)) : [];
    const controls = [...waiting.map(({ control }) => control), ...stopped.flatMap(({ users }) => [...users])];
    if (endsRequests) for (const control of controls) control.abort(new HttpError(503, "the model was stopped"));
    this.schedule();
    await Promise.all(stopped.map(({ gone }) => gone.promise));
    return [...new Set([...stopped, ...waiting].map(({ servable }) => servable.id))];
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop(() => true, true);
    clearTimeout(this.timer);
  }

  private get free(): number {
    return this.room - sum([...this.residents].map(({ bytes }) => bytes));
  }

  private residentOf({ version }: Servable): Resident | undefined {
    return [...this.residents].find(({ servable }) => servable.version === version);
  }

  /** Is called whenever a request has come or gone, a model has, or a time has run out. */
  private schedule(): void {
    const now = performance.now();
    const inTheWay = new Set<Resident>();
    this.inTheWay = inTheWay;
    let wakeAt = Infinity;
    for (const waiter of this.waiters) {
      const resident = this.residentOf(waiter.servable);
      if (resident) this.useIfFree(resident, waiter, inTheWay);
      // A later request does not take the memory that an earlier one is waiting for.
      else if (inTheWay.size === 0) wakeAt = Math.min(wakeAt, this.loadOrMakeRoom(waiter, inTheWay, now));
    }
    for (const resident of this.residents) {
      if (resident.unloading) continue;
      if (resident.expiry <= now || (inTheWay.has(resident) && resident.users.size === 0)) this.unload(resident);
      else wakeAt = Math.min(wakeAt, resident.expiry);
    }
    clearTimeout(this.timer);
    if (wakeAt < Infinity)
      this.timer = setTimeout(() => this.schedule(), Math.min(wakeAt - now + 1, MAX_TIMER_MILLISECONDS)).unref();
  }

  private useIfFree(resident: Resident, waiter: Waiter, inTheWay: Set<Resident>): void {
    if (inTheWay.has(resident) || resident.isStopping) return;
    // A model that was squeezed in beside a large one gets its whole share once there is room.
    const lacking = waiter.servable.bytes - resident.bytes;
    if (resident.bytes < waiter.leastBytes) inTheWay.add(resident);
    else if (lacking > 0 && lacking <= this.free && resident.users.size === 0) this.unload(resident);
    else this.grant(waiter, resident);
  }

  private grant(waiter: Waiter, resident: Resident): void {
    this.waiters.delete(waiter);
    resident.users.add(waiter.control);
    waiter.grant(resident);
  }

  /** Returns the time at which to look again, if the waiter is held up by models that are spared. */
  private loadOrMakeRoom(waiter: Waiter, inTheWay: Set<Resident>, now: number): number {
    const { servable } = waiter;
    const spared = [...this.residents].filter((resident) => resident.sparedUntil(waiter) > now);
    const bytes = Math.min(servable.bytes, this.room - sum(spared.map((resident) => resident.bytes)));
    if (bytes < Math.max(servable.leastBytes, waiter.leastBytes))
      return Math.min(...spared.map((resident) => resident.sparedUntil(waiter)));
    const rank = ({ isStopping, users }: Resident): number => (isStopping ? 0 : users.size === 0 ? 1 : 2);
    const others = [...this.residents]
      .filter((resident) => !spared.includes(resident))
      .sort((a, b) => rank(a) - rank(b) || a.usedAt - b.usedAt);
    let free = this.free;
    for (const resident of others) {
      if (free >= bytes) break;
      inTheWay.add(resident);
      free += resident.bytes;
    }
    // A small model need not go if a larger one has to.
    for (const resident of [...inTheWay].reverse())
      if (free - resident.bytes >= bytes && inTheWay.delete(resident)) free -= resident.bytes;
    if (inTheWay.size === 0) this.load(servable, bytes);
    return Infinity;
  }

  /** All who wait for the model get it now, so that one load serves them all. */
  private load(servable: Servable, bytes: number): void {
    const resident = new Resident(servable, bytes, this.coreTurns);
    this.residents.add(resident);
    for (const waiter of this.waiters)
      if (waiter.servable.version === servable.version && bytes >= waiter.leastBytes) this.grant(waiter, resident);
    resident.loading.then(
      () => this.log(`loaded ${servable.id}, in ${formatBytes(bytes)}`),
      () => this.unload(resident),
    );
  }

  private unload(resident: Resident): void {
    const { id } = resident.servable;
    const close = async (): Promise<void> => {
      const loaded = await resident.loading.catch(() => undefined);
      if (!loaded) return;
      const totals = await loaded.model.statistics().catch(() => undefined);
      resident.model = undefined;
      if (totals) this.onUnload(totals);
      await loaded.close();
      this.log(`unloaded ${id}`);
    };
    resident.isStopping = true;
    resident.unloading ??= close()
      .catch((error) => this.log(`${id} did not close cleanly: ${messageWithFlags(error)}`))
      .finally(() => {
        this.residents.delete(resident);
        // Its tokenizer and its tables are garbage now, and the next model is planned without them.
        collectNow();
        resident.gone.resolve();
        this.schedule();
      });
  }
}
