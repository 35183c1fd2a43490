// A chat in progress: its conversation, what is queued for the next message, and its turns.

import fs from "node:fs";
import {
  type ChatFormat,
  type Conversation,
  chat,
  checkTextLength,
  loadConversation,
  type Message,
  type Model,
  type Picture,
  type Reply,
  type Session,
  saveConversation,
  type Think,
  WasteError,
} from "../../index.ts";
import { conversationFile, makeFolderFor } from "../../store/chats.ts";
import { sum } from "../../util/units.ts";
import type { CommonValues } from "../flags.ts";
import { type Document, joinDocuments, readDocuments } from "../input.ts";
import { prefillProgress } from "../open.ts";
import type { Output } from "../output.ts";
import { userMessage } from "../prompt.ts";
import { ReplyStats } from "../reports/reply-stats.ts";
import { replyDefaults, thinkOf } from "../sampling.ts";
import { MarkdownView } from "./markdown.ts";
import { screenOf } from "./terminal.ts";

export class Chat {
  readonly session: Session;
  /** If it ends with the user's message, that one has no reply yet. */
  conversation: Conversation;
  readonly images: Picture[] = [];
  readonly documents: Document[] = [];
  readonly totals = { tokens: 0, passes: 0, seconds: 0 };
  /** The length of the last prompt and its reply. It is unknown between loading a conversation and its next turn. */
  contextUsed: number | undefined = 0;
  /** Whether the conversation and the history may go to disk. */
  readonly isKept: boolean;
  private control: AbortController | undefined;
  /** The reply that the session's state ends with. */
  private held: Message | undefined;

  constructor(
    readonly model: Model,
    readonly format: ChatFormat,
    readonly values: CommonValues,
    readonly out: Output,
    think: Think,
  ) {
    this.session = model.session();
    this.isKept = !values["no-state-cache"];
    this.conversation = {
      messages: values.system === undefined ? [] : [{ role: "system", content: values.system }],
      think,
      date: new Date(),
    };
  }

  async attach(file: string): Promise<void> {
    this.control = new AbortController();
    const { out, model } = this;
    const read = await readDocuments([file], { out, model, signal: this.control.signal });
    checkTextLength(model, sum([...this.documents, ...read].map(({ text }) => text.length)));
    for (const document of read) this.documents.push(document);
    const tokens = model.tokenizer?.encode(joinDocuments(read)).length;
    out.remark(`[${file}: ${tokens} tokens, which go before your next message]`);
  }

  async load(file: string): Promise<void> {
    const loaded = await loadConversation(file, this.session, this.out.notice);
    this.held = this.contextUsed = undefined;
    this.conversation = { ...loaded, think: this.format.endThinking.length > 0 ? loaded.think : "off" };
    const last = loaded.messages.at(-1);
    this.out.notice(
      `loaded ${loaded.messages.length} messages${last?.role === "user" ? ": /retry answers the last" : ""}`,
    );
  }

  async save(file: string): Promise<void> {
    await this.catchUp();
    await saveConversation(file, this.conversation, this.session);
    this.out.notice(`saved ${this.conversation.messages.length} messages`);
  }

  /** Flags that were given win over what the conversation had. */
  async resume(): Promise<void> {
    const file = conversationFile(this.model.files.realPath);
    if (!fs.existsSync(file))
      return this.out.notice("there is no conversation to continue with this model, so this is a new one");
    await this.load(file);
    const { conversation, values } = this;
    if (values.think !== undefined || conversation.think === "off") conversation.think = thinkOf(this.format, values);
    if (this.values.system !== undefined) this.setSystem(this.values.system);
    const last = this.conversation.messages.at(-1);
    if (process.stdout.isTTY && last?.role === "assistant") this.view()?.push(String(last.content));
  }

  setSystem(text: string | undefined): void {
    const rest = this.conversation.messages.filter(({ role }) => role !== "system");
    this.conversation.messages = text === undefined ? rest : [{ role: "system", content: text }, ...rest];
  }

  /** A message that got no reply gives way to this one. */
  async say(text: string): Promise<void> {
    const { messages } = this.conversation;
    const documents = joinDocuments(this.documents);
    const message = userMessage([documents, text].filter(Boolean).join("\n\n"), this.images);
    const next = [...(messages.at(-1)?.role === "user" ? messages.slice(0, -1) : messages), message];
    const documentEnd = (text && documents.length) || undefined;
    const onAccepted = (): void => {
      this.documents.length = this.images.length = 0;
    };
    await this.answer(next, onAccepted, documentEnd);
  }

  /** Nothing changes if the messages are refused. */
  async answer(messages: Message[], onAccepted?: () => void, documentEnd?: number): Promise<void> {
    const { conversation, model, out } = this;
    using progress = prefillProgress(out);
    this.control = new AbortController();
    const { think, date } = conversation;
    const options = {
      ...replyDefaults(model.files, this.values, this.format, think),
      format: this.format,
      date,
      documentEnd,
      signal: this.control.signal,
      onProgress: progress.update,
    };
    const reply = chat(this.session, messages, options);
    const earlier = conversation.messages;
    conversation.messages = messages;
    onAccepted?.();
    this.held = undefined;
    // Until a retry has written something, the old reply is the one to continue from.
    if (earlier.length <= messages.length) await this.keep();
    const stats = new ReplyStats(model, reply.prompt.ids.length, await model.statistics());
    try {
      await this.show(reply, stats, () => progress.clear());
    } catch (error) {
      if (!(error instanceof WasteError && error.code === "cancelled")) throw error;
    } finally {
      progress.clear();
      // A retry that wrote nothing does not cost the old reply.
      if (stats.tokens.length > 0) {
        this.held = reply.message;
        conversation.messages = [...messages, this.held];
      } else if (earlier.length > messages.length) conversation.messages = earlier;
      await this.keep();
    }
    this.report(reply, stats);
    if (this.isKept) await this.session.keep();
  }

  interrupt(): void {
    this.control?.abort();
  }

  /** For --continue. */
  async keep(): Promise<void> {
    try {
      if (this.isKept)
        await saveConversation(
          makeFolderFor(conversationFile(this.model.files.realPath)),
          this.conversation,
          this.session,
          false,
        );
    } catch (error) {
      this.out.notice(`--continue will not find this conversation: ${(error as Error).message}`);
    }
  }

  /** For a change of settings, which must not let a chat with no messages yet replace the last conversation. */
  async keepIfBegun(): Promise<void> {
    if (this.conversation.messages.some(({ role }) => role === "user")) await this.keep();
  }

  /** After --continue or /undo the conversation's state is in a snapshot, and the session holds another. */
  private async catchUp(): Promise<void> {
    const { messages, think, date } = this.conversation;
    const last = messages.at(-1);
    if (!last?.generated || last === this.held) return;
    using progress = prefillProgress(this.out);
    this.control = new AbortController();
    try {
      const { ids, marks, images, thinking } = this.format.prompt(messages.slice(0, -1), { think, date });
      if (thinking !== last.generated.thinking) return;
      const options = { marks, images, signal: this.control.signal, onProgress: progress.update };
      await this.session.eval([...ids, ...last.generated.ids], options);
      this.held = last;
    } catch (error) {
      if (!(error instanceof WasteError)) throw error;
      this.out.notice(`${error.message}: the messages are saved without all of their state`);
    }
  }

  private view(): MarkdownView | undefined {
    const { stdout, env } = process;
    if (!stdout.isTTY || env.TERM === "dumb" || this.format.name === "plain") return undefined;
    return new MarkdownView(
      screenOf(stdout, (text) => this.out.drawn(text)),
      !env.NO_COLOR,
    );
  }

  private async show(reply: Reply, stats: ReplyStats, onToken: () => void): Promise<void> {
    const { out, values } = this;
    const prints = !values.json && !values.quiet;
    const view = this.view();
    try {
      for await (const event of reply) {
        if (event.type === "token") {
          onToken();
          stats.add(event.token);
        } else if (prints && event.type === "reasoning") out.aside(event.text);
        else if (prints && event.type === "text") view ? view.push(event.text) : out.prose(event.text);
      }
    } finally {
      if (prints && !view && stats.tokens.length > 0) out.text("\n");
    }
  }

  private report(reply: Reply, stats: ReplyStats): void {
    const { out, totals } = this;
    const { length } = stats.tokens;
    if (length === 0) {
      out.notice("stopped: /retry goes on from here, and a new message takes this one's place");
      return;
    }
    const cut = reply.finishReason ? stats.cutNotice(reply.finishReason, "/set n") : "stopped";
    if (cut) out.notice(cut);
    out.remark(stats.line(true));
    Object.assign(totals, {
      tokens: totals.tokens + length,
      passes: totals.passes + length - 1,
      seconds: totals.seconds + stats.decode.seconds,
    });
    this.contextUsed = reply.prompt.ids.length + length;
    const { content: text, reasoning } = reply.message;
    if (this.values.json)
      out.json({ text, reasoning, finish_reason: reply.finishReason ?? "cancelled", ...stats.json() });
  }
}
