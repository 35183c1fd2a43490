// Starts replies on the server and follows them. The server holds each until it has been saved here, so following can
// begin again at any time.

import { call, ServerError } from "./api.ts";
import { showProblem, sleep } from "./dom.ts";
import {
  type Answer,
  type Attachment,
  type Chat,
  chats,
  newId,
  remove,
  save,
  stored,
  type Turn,
  tellTabs,
} from "./store.ts";
import type { ReplyUpdate, RequestStage } from "./wire.ts";

/** How often a reply is saved as it grows, so that a restart of the server loses little. */
const SAVE_MILLISECONDS = 3000;

export const pendingIn = (chat: Chat | undefined): Answer | undefined =>
  chat?.turns.map(({ answer }) => answer).find(({ ending }) => !ending);

/** A document is a part of its own, so that the server takes a snapshot at its end. */
const partOf = (attachment: Attachment): object =>
  attachment.kind === "image"
    ? { type: "image_url", image_url: { url: attachment.url } }
    : { type: "text", text: `File: ${attachment.name}\n\n${attachment.text.trimEnd()}\n\n` };

/** Some templates insist that the roles alternate, so an empty reply in the middle is sent too. */
const messagesOf = (turns: Turn[]): object[] =>
  turns
    .flatMap(({ question, attachments, answer }) => [
      {
        role: "user",
        content: attachments.length > 0 ? [...attachments.map(partOf), { type: "text", text: question }] : question,
      },
      { role: "assistant", content: answer.text, reasoning_content: answer.reasoning || undefined },
    ])
    .slice(0, -1);

/** Tells the server to forget a reply. If this fails, the server evicts it in time anyway. */
const release = (id: string): Promise<unknown> => call("DELETE", `replies/${id}`).catch(() => {});

export class Replies {
  /** The progress of each unfinished answer, by its id. */
  readonly stages = new Map<string, RequestStage | "unreachable" | undefined>();
  /** The answers that are being polled, each with a promise that settles once its request has been sent. */
  private readonly followed = new Map<string, Promise<unknown>>();

  constructor(
    private readonly onChange: () => void,
    private readonly onEnd: (chatId: string, answer: Answer) => void,
  ) {}

  /** Puts a question at this place in a conversation, instead of whatever came from there on. */
  async ask(chat: Chat, at: number, question: string, attachments: Attachment[], effort: string): Promise<void> {
    const [before, answer]: [Answer | undefined, Answer] = [pendingIn(chat), { id: newId(), text: "", reasoning: "" }];
    chat.turns.splice(at, chat.turns.length, { question, attachments, answer });
    chat.changed = Date.now();
    chats.set(chat.id, chat);
    const body = { messages: messagesOf(chat.turns), reasoning_effort: effort || undefined };
    const asked = Promise.all([save(chat), before && this.drop(before.id)])
      .then(() => call("POST", `replies/${answer.id}`, body))
      .catch((error: Error) =>
        this.end(chat, Object.assign(answer, { ending: { reason: "error", error: error.message } })),
      );
    this.followed.set(answer.id, asked);
    this.onChange();
    await asked;
    tellTabs(chat.id);
    await this.follow(chat.id, answer.id);
  }

  /** Follows every reply that has not ended, and that is not being followed yet. */
  resume(): void {
    for (const chat of chats.values()) {
      const answer = pendingIn(chat);
      if (!answer || this.followed.has(answer.id)) continue;
      this.followed.set(answer.id, Promise.resolve());
      void this.follow(chat.id, answer.id);
    }
  }

  async stop(chat: Chat): Promise<void> {
    const answer = pendingIn(chat);
    if (!answer) return;
    await this.followed.get(answer.id);
    await call("POST", `replies/${answer.id}/stop`).catch(
      (error: Error) => answer.ending ?? showProblem(error.message),
    );
  }

  async discard(chat: Chat): Promise<void> {
    const answer = pendingIn(chat);
    await remove(chat.id);
    if (answer) void this.drop(answer.id);
  }

  private async drop(id: string): Promise<void> {
    await this.followed.get(id);
    await release(id);
  }

  private async end(chat: Chat, answer: Answer): Promise<void> {
    if (!chats.has(chat.id)) return;
    if (await save(chat)) void release(answer.id);
    tellTabs(chat.id);
    this.onEnd(chat.id, answer);
    this.onChange();
  }

  private async follow(chatId: string, id: string): Promise<void> {
    // Another tab may replace the conversation at any pause, so the answer is looked up anew after each.
    const current = (): Answer | undefined => [pendingIn(chats.get(chatId))].find((answer) => answer?.id === id);
    let savedAt = performance.now();
    for (let answer = current(); answer; answer = current()) {
      const update = await this.fetchUpdate(chatId, answer);
      if (current() !== answer) continue;
      const chat = chats.get(chatId) as Chat;
      this.stages.set(id, update ? update.stage : "unreachable");
      answer.text += update?.text ?? "";
      answer.reasoning += update?.reasoning ?? "";
      answer.ending = update?.ending;
      if (answer.ending) {
        await this.end(chat, answer);
        break;
      }
      this.onChange();
      if ((update?.text || update?.reasoning) && performance.now() - savedAt > SAVE_MILLISECONDS) {
        savedAt = performance.now();
        await save(chat);
      }
      await sleep(!update || document.hidden ? 1500 : update.stage?.phase === "decode" ? 80 : 250);
    }
    this.stages.delete(id);
    this.followed.delete(id);
  }

  /** Fetches the new part of a reply. Returns undefined if the server is unreachable or failing. */
  private async fetchUpdate(chatId: string, { id, text, reasoning }: Answer): Promise<ReplyUpdate | undefined> {
    try {
      return await call<ReplyUpdate>("GET", `replies/${id}?text=${text.length}&reasoning=${reasoning.length}`);
    } catch (error) {
      if (!(error instanceof ServerError) || error.status >= 500) return undefined;
      // Another tab may have saved it, and let the server forget it.
      const saved = (await stored(chatId))?.turns.find(({ answer }) => answer.id === id)?.answer;
      return {
        text: saved?.text.slice(text.length) ?? "",
        reasoning: saved?.reasoning.slice(reasoning.length) ?? "",
        ending: saved?.ending ?? { reason: "error", error: error.message },
      };
    }
  }
}
