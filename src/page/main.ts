// The page: which conversation is open, the list of them, and the panels.

import { call, ServerError } from "./api.ts";
import { Composer } from "./composer.ts";
import { byId, el, type Icon, icon, iconButton, setText, showProblem, sleep } from "./dom.ts";
import { watchEngine } from "./engine.ts";
import { pendingIn, Replies } from "./replies.ts";
import { type Attachment, type Chat, chats, load, newId } from "./store.ts";
import { ThreadView } from "./thread.ts";
import type { ModelSummary } from "./wire.ts";
import { count, endingWords } from "./words.ts";

const root = document.documentElement;
const thinking = byId<HTMLSelectElement>("thinking");
const isWide = (): boolean => matchMedia("(min-width: 1100px)").matches;
const openChat = (): Chat | undefined => chats.get(location.hash.slice(1));
const titleOf = ({ turns: [{ question, attachments }] }: Chat): string => question.slice(0, 80) || attachments[0].name;

async function fetchModel(): Promise<ModelSummary> {
  for (let hasFailed = false; ; hasFailed = true) {
    try {
      const model = await call<ModelSummary>("GET", "model");
      byId("model").replaceChildren(model.id, el("small", {}, `${count(model.context)} tokens of context`));
      thinking.hidden = !model.thinks;
      if (hasFailed) showProblem("");
      return model;
    } catch (error) {
      showProblem((error as Error).message);
      await sleep(error instanceof ServerError ? 10_000 : 2000);
    }
  }
}

const replies = new Replies(show, (chatId, { text, ending }) => {
  if (chatId === openChat()?.id && ending) setText(byId("spoken"), `${text} ${endingWords(ending)}`);
});
const thread = new ThreadView((at, question) => ask(at, question, openChat()?.turns[at].attachments ?? []));
const composer = new Composer(fetchModel(), (question, files) => ask(openChat()?.turns.length ?? 0, question, files));

function ask(at: number, question: string, attachments: Attachment[]): void {
  const chat = openChat() ?? { id: newId(), changed: 0, turns: [] };
  history.replaceState(null, "", `#${chat.id}`);
  showProblem("");
  void replies.ask(chat, at, question, attachments, thinking.hidden ? "" : thinking.value);
  composer.focus();
}

async function discard(id: string): Promise<void> {
  const chat = chats.get(id);
  if (!chat || !confirm(`Delete “${titleOf(chat)}”?`)) return;
  await replies.discard(chat);
  show();
  byId("new-chat").focus();
}

let listed = "";

/** Draws the list of conversations, but only if it has changed, since redrawing loses the keyboard's focus. */
function showList(): void {
  const rows = [...chats.values()]
    .sort((a, b) => b.changed - a.changed)
    .map((chat) => ({
      id: chat.id,
      title: titleOf(chat),
      isBusy: Boolean(pendingIn(chat)),
      isOpen: chat === openChat(),
    }));
  if (listed === JSON.stringify(rows)) return;
  listed = JSON.stringify(rows);
  const items = rows.map(({ id, title, isBusy, isOpen }) =>
    el(
      "li",
      { className: isBusy ? "busy" : "" },
      el("a", { href: `#${id}`, ariaCurrent: isOpen ? "page" : null, onclick: () => setDrawer(false) }, title),
      iconButton("close", `Delete ${title}`, () => discard(id)),
    ),
  );
  byId("chat-list").replaceChildren(...items);
}

function show(): void {
  const chat = openChat();
  localStorage.setItem("waste-open", chat?.id ?? "");
  document.title = chat ? `${titleOf(chat)} · waste` : "waste";
  showList();
  composer.show(Boolean(pendingIn(chat)));
  thread.show(chat?.turns ?? [], replies.stages);
}

/** On a narrow screen, the list of conversations covers the page. */
function setDrawer(isOpen: boolean): void {
  if (root.classList.contains("drawer") === isOpen) return;
  root.classList.toggle("drawer", isOpen);
  byId(isOpen ? "new-chat" : "open-chats").focus();
}

function setEngine(isOpen: boolean): void {
  byId("engine").hidden = !isOpen;
  byId("open-engine").ariaExpanded = String(isOpen);
  localStorage.setItem("waste-engine", isOpen ? "open" : "");
}

function toggleEngine(): void {
  const isOpen = Boolean(byId("engine").hidden);
  setEngine(isOpen);
  byId(isOpen ? "close-engine" : "open-engine").focus();
}

function stop(): void {
  const chat = openChat();
  if (chat) void replies.stop(chat);
}

/** A choice that agrees with the system's goes back to following it. */
function switchTheme(): void {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === other ? "" : other;
  localStorage.setItem("waste-theme", root.dataset.theme);
}

const CLICKS: Record<string, () => void> = {
  "new-chat": () => {
    location.hash = "";
    setDrawer(false);
    composer.focus();
  },
  "open-chats": () => setDrawer(true),
  "close-chats": () => setDrawer(false),
  "open-engine": toggleEngine,
  "close-engine": toggleEngine,
  theme: switchTheme,
  stop,
};

for (const element of document.querySelectorAll<HTMLElement>("[data-icon]"))
  element.prepend(icon(element.dataset.icon as Icon));
for (const [id, onclick] of Object.entries(CLICKS)) byId(id).onclick = onclick;
addEventListener("keydown", ({ key, defaultPrevented, isComposing, target }) => {
  if (key !== "Escape" || defaultPrevented || isComposing) return;
  if (root.classList.contains("drawer")) setDrawer(false);
  else if (byId("engine").contains(target as Node)) toggleEngine();
  else if (byId("composer").contains(target as Node)) stop();
});
addEventListener("hashchange", () => {
  show();
  composer.focus();
});
root.dataset.theme = localStorage.getItem("waste-theme") ?? "";
thinking.value = localStorage.getItem("waste-thinking") ?? "";
thinking.onchange = () => localStorage.setItem("waste-thinking", thinking.value);
setEngine(isWide() && Boolean(localStorage.getItem("waste-engine")));
void watchEngine();

const last = localStorage.getItem("waste-open");
if (last && !location.hash) history.replaceState(null, "", `#${last}`);
const refresh = (): void => {
  replies.resume();
  show();
};
await load(refresh);
refresh();
composer.focus();
