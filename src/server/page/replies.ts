// The page's replies. They belong to no connection: each is stored here as it is generated, and the page polls for it.

import type { Ending, ReplyUpdate } from "../../page/wire.ts";
import { sum } from "../../util/units.ts";
import { HttpError } from "../errors.ts";
import type { QueuedRequest } from "../queue.ts";
import type { ReplySink } from "../sink.ts";

/** The most finished replies that are stored. Unfinished ones are bounded by the queue. */
export const MAX_REPLIES = 256;
/** The most characters in all finished replies. */
export const MAX_CHARACTERS = 2 ** 21;

class StoredReply {
  readonly control = new AbortController();
  ending: Ending | undefined;
  private queued: QueuedRequest | undefined;
  private readonly written = { text: "", reasoning: "" };
  private isStopped = false;

  constructor(private readonly onEnd: () => void) {}

  get characters(): number {
    return this.written.text.length + this.written.reasoning.length;
  }

  sink(queued: QueuedRequest): ReplySink {
    this.queued = queued;
    const end = (ending: Ending): void => {
      this.ending = ending;
      this.onEnd();
    };
    return {
      response: Response.json({}, { status: 202 }),
      write: (event) => {
        if (event.type === "text" || event.type === "reasoning") this.written[event.type] += event.text;
      },
      finish([{ finishReason, usage }]) {
        const reason = finishReason === "tool_calls" ? "stop" : finishReason;
        end({ reason, ...usage, tokensPerSecond: queued.stage.tokensPerSecond });
      },
      fail: ({ message }) => end(this.isStopped ? { reason: "stopped" } : { reason: "error", error: message }),
    };
  }

  stop(): void {
    this.isStopped = true;
    this.control.abort();
  }

  /** `text` and `reasoning` are the numbers of characters that the page has already. */
  update(text: number, reasoning: number): ReplyUpdate {
    const { written, ending, queued } = this;
    const stage = ending ? undefined : queued?.stage;
    return { text: written.text.slice(text), reasoning: written.reasoning.slice(reasoning), stage, ending };
  }
}

export class ReplyStore {
  /** The oldest first. The page makes up each id, and nothing lists them, so one caller cannot read another's reply. */
  private readonly replies = new Map<string, StoredReply>();

  add(id: string): StoredReply {
    if (this.replies.has(id)) throw new HttpError(409, "there is a reply with this id already");
    return this.replies.getOrInsert(id, new StoredReply(() => this.makeRoomFor(id)));
  }

  get(id: string): StoredReply {
    const reply = this.replies.get(id);
    if (!reply) throw new HttpError(404, "the server does not have this reply: it may have been restarted");
    return reply;
  }

  /** Stops the reply too. */
  delete(id: string): void {
    this.replies.get(id)?.stop();
    this.replies.delete(id);
  }

  /** Evicts the replies that finished first, until the one that has just finished fits. That one stays in any case. */
  private makeRoomFor(id: string): void {
    const reply = this.replies.get(id);
    if (!reply) return;
    this.replies.delete(id);
    const finished = [...this.replies].filter(([, { ending }]) => ending);
    let count = finished.length + 1;
    let characters = reply.characters + sum(finished.map(([, each]) => each.characters));
    for (const [oldestId, oldest] of finished) {
      if (count-- <= MAX_REPLIES && characters <= MAX_CHARACTERS) break;
      characters -= oldest.characters;
      this.replies.delete(oldestId);
    }
    this.replies.set(id, reply);
  }
}
