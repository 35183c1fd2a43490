// Keeps the last few sessions alive. Snapshots would bring their state back too, but not a pass that was left half done.

import type { Model, Session } from "../index.ts";
import { alignedCommonLength } from "../util/prefix.ts";
import type { Turn } from "./turn.ts";

const MOST_IDLE = 3;

interface IdleSession {
  session: Session;
  caller: string;
  /** Its last prompt. */
  prompt: Turn["prompt"];
}

export class Sessions {
  /** The oldest first. */
  private readonly idle: IdleSession[] = [];

  constructor(private readonly model: Model) {}

  /**
   * Of the caller's sessions, the one that this prompt has most in common with, if that is most of what it holds, or
   * else a new one.
   */
  acquire(prompt: Turn["prompt"], caller: string): Disposable & { session: Session } {
    const shared = this.idle.map(({ caller: owner, prompt: { ids, marks } }) => {
      const common = owner === caller ? alignedCommonLength(ids, marks, prompt.ids) : 0;
      return 2 * common > ids.length ? common : 0;
    });
    const best = Math.max(0, ...shared);
    const session =
      best > 0
        ? this.idle.splice(shared.lastIndexOf(best), 1)[0].session
        : this.model.session({ cacheSalt: caller, isShared: true });
    return {
      session,
      [Symbol.dispose]: () => {
        // A kill then loses nothing.
        session.keep().catch(() => {});
        if (this.idle.push({ session, caller, prompt }) > MOST_IDLE)
          this.idle
            .shift()
            ?.session.close()
            .catch(() => {});
      },
    };
  }
}
