// How far each accepted request has come, for the terminal and for the page.

import type { Progress } from "../index.ts";
import type { Stage } from "../page/wire.ts";
import { formatDuration } from "../util/units.ts";

/** A rate over less than this is mostly noise. */
const SETTLING_MILLISECONDS = 500;

export class Task {
  private phase: Stage["phase"] = "waiting";
  private progress: Progress = { done: 0, total: 0 };
  private tokens = 0;
  /** The first and the last report of this phase. Work that is taken over does not start at zero. */
  private first: { count: number; at: number } | undefined;
  private last = { count: 0, at: 0 };

  constructor(
    readonly number: number,
    readonly route: string,
    readonly caller: string,
    private readonly others: ReadonlySet<Task>,
  ) {}

  start(promptTokens: number): void {
    this.phase = "reading";
    this.progress = { done: 0, total: promptTokens };
  }

  read(progress: Progress, now: number = performance.now()): void {
    if (this.phase !== "reading" || progress.total !== this.progress.total || progress.done === 0)
      this.first = undefined;
    this.phase = "reading";
    this.progress = progress;
    this.mark(progress.done, now);
  }

  wrote(now: number = performance.now()): void {
    if (this.phase !== "writing") this.first = undefined;
    this.phase = "writing";
    this.mark(++this.tokens, now);
  }

  get stage(): Stage {
    const { phase, tokens, first, last } = this;
    const { done, total } = this.progress;
    const isSettled = first && last.count > first.count && last.at - first.at >= SETTLING_MILLISECONDS;
    const rate = isSettled ? (1000 * (last.count - first.count)) / (last.at - first.at) : undefined;
    const isAhead = (other: Task): boolean => other.phase !== "waiting" || other.number < this.number;
    return {
      phase,
      ahead: phase === "waiting" ? [...this.others].filter(isAhead).length : undefined,
      done: Math.floor(done),
      total,
      secondsLeft: phase === "reading" && rate ? (total - done) / rate : undefined,
      tokens,
      tokensPerSecond: rate,
    };
  }

  private mark(count: number, at: number): void {
    this.last = { count, at };
    this.first ??= this.last;
  }
}

export class Activity {
  readonly tasks = new Set<Task>();
  private count = 0;

  /** The task is listed for as long as `held` lasts. */
  add(route: string, caller: string, held: AsyncDisposableStack): Task {
    const task = new Task(++this.count, route, caller, this.tasks);
    this.tasks.add(task);
    held.defer(() => void this.tasks.delete(task));
    return task;
  }

  /** A few words on each prompt that is being computed. */
  prefills(): string[] {
    return [...this.tasks].flatMap(({ number, stage: { phase, done, total, secondsLeft } }) => {
      if (phase !== "reading") return [];
      const left = secondsLeft === undefined ? "" : `, ${formatDuration(secondsLeft)} left`;
      return `prompt ${number}: ${Math.floor((100 * done) / (total || 1))}% of ${total} tokens${left}`;
    });
  }
}
