// Takes sequences to the tokens that callers want, in passes that they share. While the main lane is in a long pass, or an
// image is in the tower, replies take their turns in a side lane.

import type { Picture } from "../image/picture.ts";
import type { Decoder } from "../models/forward/decoder.ts";
import { largest } from "../native/ops/rowwise.ts";
import { stateBytes } from "../plan/memory-plan.ts";
import { WasteError } from "../util/errors.ts";
import type { Progress } from "../util/progress.ts";
import { commonLength, formatBytes, range } from "../util/units.ts";
import { CARRIED_ROWS, Lane } from "./lane.ts";
import type { MemoryBudget } from "./memory-budget.ts";
import type { BatchEntry, LogitsListener, Pass, PassParts } from "./pass.ts";
import type { Speculation } from "./speculation/speculation.ts";
import type { Sequence } from "./state/sequence.ts";
import type { State } from "./state/state.ts";
import type { ImageEmbeddingCache } from "./weights/image-embedding-cache.ts";

export interface Goal {
  sequence: Sequence;
  target: readonly number[];
  /** For a prompt: the lengths at which it is worth a snapshot, besides its end and intervals. */
  marks?: readonly number[];
  /** No later prompt will start with all of this one. */
  isOneOff?: boolean;
  images?: readonly Picture[];
  /** Gets the logits of every position, so nothing is reused. */
  listener?: LogitsListener;
  /** The target is known to start with what the sequence held at the end of its last goal. */
  continues?: boolean;
  /** Gives up to `most` tokens that may follow the target. */
  draft?(most: number): number[];
  done(error?: unknown): void;
}

export interface Request extends Goal {
  /** The tokens that did not have to be computed. Undefined until the sequence has been placed. */
  reused?: number;
  stops: number[];
}

export interface SchedulerParts extends PassParts {
  memory: MemoryBudget;
  imageCache: ImageEmbeddingCache;
  sideDecoder: Decoder;
  speculation: Speculation;
}

/** A long prompt gets a snapshot at intervals of at least this, and at most MOST_INTERVALS of them. */
export const SNAPSHOT_INTERVAL = 512;
const MOST_INTERVALS = 8;
/** The time that the side lane may take for each unit of the main lane's, and how much of it can be saved up. */
const [SIDE_SHARE, MOST_CREDIT_MILLISECONDS] = [1 / 8, 200];

/** How long a reply keeps its memory from others while its reader is not asking for a token. */
const READER_MILLISECONDS = 1000;

/** The tokens of its target that a request's sequence lacks, whatever a snapshot may have. */
const missingFrom = ({ sequence, target, continues, reused }: Request): number =>
  target.length - (continues || reused !== undefined ? sequence.tokens.length : sequence.commonLength(target));

const isReply = (request: Request): boolean =>
  request.sequence.tokens.length > 0 && missingFrom(request) <= (request.continues ? CARRIED_ROWS : 1);

export class Scheduler {
  readonly requests: Request[] = [];
  /** Positions computed, apart from drafts. */
  tokens = 0;
  /** Whether every request is now waiting for memory that is about to be free. */
  isWaiting = false;
  private readonly main: Lane;
  private readonly side: Lane;
  /** The milliseconds that the side lane has earned. A pass of its runs to the end, and may leave it in debt. */
  private credit = 0;
  /** The image that is going through the tower, which it does between passes. */
  private encoding: { picture: Picture; steps: Generator<number, void, void>; done: number } | undefined;

  constructor(
    private readonly parts: SchedulerParts,
    private readonly now: () => number = () => performance.now(),
  ) {
    const free = (sequence: Sequence): void => this.release(sequence);
    this.main = new Lane(parts, free);
    this.side = new Lane({ ...parts, decoder: parts.sideDecoder }, free);
  }

  /** A sequence has one goal at a time. */
  add(goal: Goal): Request {
    const { target, marks } = goal;
    const interval = Math.max(SNAPSHOT_INTERVAL, 2 ** Math.ceil(Math.log2(target.length / MOST_INTERVALS)));
    const intervals = range(Math.floor(target.length / interval)).map((index) => (index + 1) * interval);
    // A prompt that is asked only once needs a snapshot of its end only against a kill, which a short one can bear.
    const end = goal.isOneOff && intervals.length === 0 ? [] : [target.length];
    const stops = marks && this.parts.snapshots.isOn ? [...new Set([...marks, ...intervals, ...end])] : [];
    const request: Request = { ...goal, stops: stops.sort((a, b) => a - b) };
    const pass = this.laneOf(goal.sequence)?.pass;
    if (pass && !goal.listener && pass.leadsTo(goal.sequence, target)) {
      const { segment, listener } = pass.members.get(goal.sequence) ?? {};
      if (!segment?.isLeaving && !listener) request.reused = goal.sequence.tokens.length;
      if (marks && request.reused !== undefined) goal.sequence.addBoundaries([...marks, target.length]);
    }
    this.requests.push(request);
    return request;
  }

  /** Ends a request, whether it is met or not. */
  end(request: Request, error?: unknown): void {
    const index = this.requests.indexOf(request);
    if (index < 0) return;
    this.requests.splice(index, 1);
    request.sequence.servedAt = this.now();
    request.done(error);
  }

  /** The positions that a request has had computed, and all that it needs. */
  progress({ sequence, target, reused }: Request): Progress {
    if (reused === undefined) return { done: 0, total: target.length };
    const running = (this.pending(sequence)?.length ?? 0) * (this.laneOf(sequence)?.parts.decoder.progress ?? 0);
    return {
      done: sequence.tokens.length - reused + running,
      total: target.length - reused,
      image: this.encoding?.done,
    };
  }

  /** The tokens of an unfinished pass that a sequence is in. */
  pending(sequence: Sequence): readonly number[] | undefined {
    return this.laneOf(sequence)?.pass?.members.get(sequence)?.tokens;
  }

  /** Does a short stretch of work. There must be a request. */
  step(): void {
    const { main, side, encoding } = this;
    const [inMain, inSide, started] = [this.served(main), this.served(side), this.now()];
    this.isWaiting = false;
    const isLong = encoding !== undefined || (inMain.length > 0 && this.isLong(main.pass?.members.values() ?? []));
    if (inSide.length > 0 || (isLong && this.credit > 0 && this.startSidePass())) {
      this.stepLane(side, this.served(side));
      this.credit -= this.now() - started;
      return;
    }
    if (encoding) this.stepImage(encoding);
    else if (inMain.length > 0) this.stepLane(main, inMain);
    else {
      this.dropPass();
      this.startPass();
    }
    this.credit = isLong ? Math.min(MOST_CREDIT_MILLISECONDS, this.credit + SIDE_SHARE * (this.now() - started)) : 0;
  }

  /** Frees a sequence's memory. If others are in a pass with it, that waits for the pass to end. */
  release(sequence: Sequence): void {
    (this.laneOf(sequence) ?? this.parts.memory).release(sequence);
  }

  /** Frees these bytes of the budget, at the cost of images and sequences that are not in use. False if it cannot. */
  makeRoom(bytes: number, busy: readonly Sequence[] = this.inUse()): boolean {
    const { memory, imageCache } = this.parts;
    const isIdle = (sequence: Sequence): boolean => !busy.includes(sequence) && !this.pending(sequence);
    const onEvict = (sequence: Sequence): void => {
      for (const request of this.requests) if (request.sequence === sequence) request.reused = undefined;
    };
    return (
      bytes <= 0 ||
      imageCache.trim(
        this.requests.flatMap(({ images = [] }) => images),
        () => memory.claim(bytes, isIdle, onEvict),
      )
    );
  }

  /** Whether no other sequence is being computed, or is about to be. */
  isAlone(sequence: Sequence): boolean {
    return this.inUse().every((other) => other === sequence);
  }

  /** Gives up the unfinished passes. */
  dropPass(): void {
    this.main.drop();
    this.side.drop();
  }

  /** Those that are between two tokens of a reply. */
  private aboutToAsk(): Sequence[] {
    const isDue = ({ isReplying, servedAt }: Sequence): boolean =>
      isReplying && this.now() - servedAt < READER_MILLISECONDS;
    return this.parts.memory
      .holders()
      .filter((held) => isDue(held) && !this.requests.some(({ sequence }) => sequence === held));
  }

  private inUse(): Sequence[] {
    return [...this.requests.map(({ sequence }) => sequence), ...this.aboutToAsk()];
  }

  private laneOf(sequence: Sequence): Lane | undefined {
    return [this.main, this.side].find((lane) => lane.has(sequence));
  }

  private served(lane: Lane): Request[] {
    return this.requests.filter(({ sequence, reused }) => reused !== undefined && lane.has(sequence));
  }

  /** Whether a reply should not have to wait for these. One token for each sequence is a pass of replies. */
  private isLong(entries: Iterable<BatchEntry>): boolean {
    let rows = 0;
    for (const { tokens } of entries) rows += tokens.length - 1;
    return rows >= 2 * CARRIED_ROWS;
  }

  private stepLane(lane: Lane, served: Request[]): void {
    const { finished, failure } = lane.step(served);
    if (finished) this.finishPass(finished, served);
    if (failure) for (const request of served) this.end(request, failure);
  }

  /** An image that nobody wants any more is given up. */
  private stepImage(encoding: NonNullable<Scheduler["encoding"]>): void {
    const waiting = this.requests.filter(({ images }) =>
      images?.some(({ keys }) => keys[0] === encoding.picture.keys[0]),
    );
    try {
      const step = waiting.length > 0 ? encoding.steps.next() : encoding.steps.return();
      encoding.done = step.value ?? 1;
      if (!step.done) return;
    } catch (error) {
      for (const request of waiting) this.end(request, error);
    }
    this.encoding = undefined;
    this.parts.memory.settle();
  }

  /**
   * A request waits for memory as long as another can go on, since taking it would throw that one's work away. When none
   * can, and none is about to be freed, the first takes what it needs.
   */
  private startPass(): void {
    const replies = this.requests.filter(isReply);
    const order = [...replies, ...this.requests.filter((other) => !replies.includes(other))];
    this.fillPass(order, replies, false);
    // One that needed no pass has ended, and may already have put its next token's request in its place.
    if (this.main.pass || this.encoding || order.some((request) => !this.requests.includes(request))) return;
    this.isWaiting = this.aboutToAsk().length > 0;
    if (!this.isWaiting) this.fillPass(order.slice(0, 1), replies, true);
  }

  /** Replies go first, so that prompts leave them rows and memory. They are left out of a long pass, for the side lane. */
  private fillPass(order: Request[], replies: Request[], isLastResort: boolean): void {
    const entries: BatchEntry[] = [];
    const taken: Request[] = [];
    let rows = this.parts.decoder.sizes.batch;
    for (const request of order) {
      const entry = rows > 0 ? this.entryFor(request, taken, rows, isLastResort) : undefined;
      if (!entry) continue;
      const picture = this.parts.imageCache.missing(entry.tokens, request.images ?? []);
      if (picture && this.startImage(request, picture, isLastResort)) return;
      if (picture) continue;
      entries.push(entry);
      taken.push(request);
      rows -= entry.tokens.length;
    }
    const prompts = entries.filter(({ tokens }, i) => !replies.includes(taken[i]) || tokens.length > CARRIED_ROWS);
    const [only] = taken;
    if (only?.continues && this.isAlone(only.sequence)) this.parts.speculation.addDrafts(entries[0], only);
    this.main.start(this.isLong(prompts) ? prompts : entries);
  }

  /** False if the request has to wait, or has been ended. */
  private startImage(request: Request, picture: Picture, isLastResort: boolean): boolean {
    const { imageCache, memory } = this.parts;
    try {
      const needed = imageCache.bytesFor(picture);
      if (this.makeRoom(needed, isLastResort ? [request.sequence] : undefined))
        this.encoding = { picture, steps: imageCache.encode(picture), done: 0 };
      else if (isLastResort || needed > memory.capacity)
        throw new WasteError(
          "budget",
          `the budget has no room for the ${formatBytes(needed)} that an image of ${picture.keys.length} tokens takes: raise --budget, or lower --image-tokens`,
        );
    } catch (error) {
      this.end(request, error);
    }
    const hasStarted = this.encoding !== undefined;
    // Its first step takes the memory.
    if (this.encoding) this.stepImage(this.encoding);
    return hasStarted;
  }

  /** Takes the requests that need only a few more tokens, and gives whether there are any. */
  private startSidePass(): boolean {
    const entries: BatchEntry[] = [];
    let rows = this.parts.sideDecoder.sizes.batch;
    for (const request of this.requests.filter((request) => !this.main.has(request.sequence))) {
      if (!isReply(request) && missingFrom(request) > rows) continue;
      if (entries.length === 0) this.side.drop();
      const others = this.requests.filter((other) => other !== request);
      const entry = rows > 0 ? this.entryFor(request, others, rows, false) : undefined;
      // A sequence may have had to start again.
      if (!entry || missingFrom(request) > CARRIED_ROWS) continue;
      if (this.parts.imageCache.missing(entry.tokens, request.images ?? [])) continue;
      entries.push(entry);
      rows -= entry.tokens.length;
    }
    this.side.start(entries);
    return entries.length > 0;
  }

  /** A request's part of a pass, in at most these rows. Undefined if it has to wait, or has been ended. */
  private entryFor(request: Request, ahead: Request[], rows: number, isLastResort: boolean): BatchEntry | undefined {
    const { sequence, target, listener } = request;
    try {
      // One that has taken over an unfinished pass has only the room that the pass had.
      const isPlaced = request.reused !== undefined && target.length <= (sequence.state?.positions ?? 0);
      if (!isPlaced && !this.place(request, ahead, isLastResort)) return undefined;
    } catch (error) {
      this.end(request, error);
      return undefined;
    }
    const from = sequence.tokens.length;
    if (from === target.length) {
      this.arrive(request);
      return undefined;
    }
    const tokens = target.slice(from, from + rows);
    return {
      sequence,
      tokens,
      listener,
      stops: request.stops.filter((stop) => stop > from && stop < from + tokens.length),
    };
  }

  /** False if the request has to wait: for memory, or for one ahead of it to leave a snapshot of a start that they share. */
  private place(request: Request, ahead: Request[], isLastResort: boolean): boolean {
    const { sequence, target, listener } = request;
    const continues = (request.continues || request.reused !== undefined) && sequence.tokens.length > 0;
    const own = continues ? target.length : sequence.commonLength(target);
    const willShare = (other: Request): boolean => {
      if (other.sequence.scope.cacheSalt !== sequence.scope.cacheSalt) return false;
      const common = other.stops.length > 0 && own < target.length ? commonLength(other.target, target) : 0;
      return other.stops.some(
        (stop) => stop <= common && stop > Math.max(own, other.sequence.tokens.length) + CARRIED_ROWS,
      );
    };
    if (!listener && ahead.some(willShare)) return false;
    const { memory } = this.parts;
    const growth = memory.growth(sequence, target.length);
    if (growth > 0 && !this.makeRoom(growth, isLastResort ? [sequence] : undefined)) {
      if (!isLastResort) return false;
      const needed = formatBytes(stateBytes(this.parts.network, target.length, this.parts.cpu.exact));
      throw new WasteError("budget", `the budget has no room for the ${needed} that ${target.length} tokens take`);
    }
    if (continues) sequence.reserve(target.length);
    else sequence.reuseLongestPrefix(target, !listener);
    if (request.marks) sequence.addBoundaries([...request.marks, target.length]);
    if (!continues || growth > 0) memory.settle();
    request.reused ??= sequence.tokens.length;
    return true;
  }

  private finishPass(pass: Pass, served: Request[]): void {
    for (const member of pass.members.values()) {
      this.tokens += member.tokens.length;
      if (member.drafts) this.parts.speculation.timePass(member);
    }
    for (const request of served) {
      const { sequence, target, stops } = request;
      const { logits, overflowError } = sequence.state as State;
      if (overflowError || Number.isNaN(largest(this.parts.cpu, logits))) {
        sequence.rewind(0);
        this.end(
          request,
          overflowError ??
            new WasteError("malformed", "the model gave logits that are not finite: its weights are damaged"),
        );
        continue;
      }
      if (stops.some((stop) => stop >= sequence.tokens.length)) {
        const { interim } = sequence;
        const key = sequence.keep();
        sequence.interim = stops.includes(sequence.tokens.length) ? undefined : key;
        if (interim) this.parts.snapshots.remove(interim);
      }
      if (sequence.tokens.length === target.length) this.arrive(request);
    }
  }

  private arrive(request: Request): void {
    if (request.stops.includes(request.target.length)) request.sequence.keep();
    this.end(request);
  }
}
