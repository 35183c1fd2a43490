// The open conversation's messages.

import { attachmentChip } from "./composer.ts";
import { button, byId, copyButton, el, fitHeight, isSendKey, setText } from "./dom.ts";
import { Markdown } from "./markdown.ts";
import type { Replies } from "./replies.ts";
import type { Answer, Turn } from "./store.ts";
import type { RequestStage } from "./wire.ts";
import { endingWords, stageWords } from "./words.ts";

/** A reader who is within this many pixels of the end is kept there. */
const NEAR_END = 60;

function questionView({ question, attachments }: Turn, ask: (question: string) => void): HTMLElement {
  const area = el("textarea", { ariaLabel: "Edited message", oninput: () => fitHeight(area) });
  const setEditing = (isEditing: boolean): void => {
    [shown.hidden, editor.hidden] = [isEditing, !isEditing];
    area.value = question;
    fitHeight(area);
    (isEditing ? area : edit).focus();
  };
  const send = (): void => {
    if (area.value.trim() || attachments.length > 0) ask(area.value.trim());
  };
  area.onkeydown = (event) => {
    if (event.key !== "Escape" && !isSendKey(event)) return;
    event.preventDefault();
    if (event.key === "Escape") setEditing(false);
    else send();
  };
  const edit = button("edit", "Edit", () => setEditing(true));
  const shown = el("div", { className: "shown" }, el("p", { className: "bubble" }, question), el("footer", {}, edit));
  const tools = el(
    "div",
    { className: "tools" },
    el("span", { className: "quiet" }, "This replaces all that follows."),
    button("close", "Cancel", () => setEditing(false)),
    Object.assign(button("send", "Send again", send), { className: "primary" }),
  );
  const editor = el("div", { className: "box", hidden: true }, area, tools);
  const chips = el("ul", { className: "attachments" }, ...attachments.map(attachmentChip));
  return el("article", { className: "question", ariaLabel: "You" }, chips, shown, editor);
}

class TurnView {
  readonly element: HTMLElement;
  private readonly text = new Markdown();
  private readonly reasoning = new Markdown();
  private readonly summary = el("summary");
  private readonly thinking = el("details", {}, this.summary, this.reasoning.element);
  private readonly bar = el("progress", { ariaLabel: "Prompt read" });
  private readonly status = el("span", { className: "status" });
  private readonly copy = copyButton(() => this.answer.text);
  private readonly retry: HTMLElement;
  private readonly reply: HTMLElement;
  private answer: Answer;

  constructor(turn: Turn, ask: (question: string) => void) {
    this.answer = turn.answer;
    this.retry = button("retry", "Retry", () => ask(turn.question));
    const footer = el("footer", {}, this.copy, this.retry, this.status);
    const parts = [this.thinking, this.text.element, this.bar, footer];
    this.reply = el("article", { className: "answer", ariaLabel: "The model" }, ...parts);
    this.element = el("div", {}, questionView(turn, ask), this.reply);
    this.thinking.ontoggle = () => this.reasoning.show(this.answer.reasoning);
  }

  show(answer: Answer, stage: RequestStage | "unreachable" | undefined, isLast: boolean): void {
    const { text, reasoning, ending } = answer;
    this.answer = answer;
    this.text.show(text);
    if (this.thinking.open) this.reasoning.show(reasoning);
    this.thinking.hidden = !reasoning.trim();
    setText(this.summary, ending || text ? "Thoughts" : "Thinking…");
    const known = ending || stage === "unreachable" ? undefined : stage;
    this.bar.hidden = known?.phase !== "prefill";
    this.bar.value = known?.total ? known.done / known.total : 0;
    const unknown = stage === "unreachable" ? "The server cannot be reached. Trying again…" : "Waiting";
    setText(this.status, ending ? endingWords(ending) : known ? stageWords(known) : unknown);
    this.reply.ariaBusy = String(!ending);
    this.reply.classList.toggle("failed", ending?.reason === "error");
    this.copy.hidden = !ending || !text;
    this.retry.hidden = !ending || !isLast;
  }
}

export class ThreadView {
  /** The view of each turn, by its answer's id. */
  private views = new Map<string, TurnView>();

  constructor(private readonly ask: (at: number, question: string) => void) {}

  show(turns: Turn[], stages: Replies["stages"]): void {
    const scroller = byId("scroller");
    let follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END;
    const views = new Map<string, TurnView>();
    for (const [at, turn] of turns.entries()) {
      const { id } = turn.answer;
      const view = this.views.get(id) ?? new TurnView(turn, (question) => this.ask(at, question));
      if (!this.views.delete(id)) {
        byId("thread").append(view.element);
        follows = true;
      }
      view.show(turn.answer, stages.get(id), at === turns.length - 1);
      views.set(id, view);
    }
    for (const { element } of this.views.values()) element.remove();
    this.views = views;
    byId("welcome").hidden = turns.length > 0;
    if (follows) scroller.scrollTop = scroller.scrollHeight;
  }
}
