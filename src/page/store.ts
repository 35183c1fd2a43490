// The conversations, kept in IndexedDB, which has room for images, and kept in step between tabs.

import { showProblem } from "./dom.ts";
import type { Ending } from "./wire.ts";

export type Attachment =
  { kind: "image"; name: string; url: string } | { kind: "document"; name: string; text: string; tokens: number };

export interface Answer {
  /** The id under which the server stores the reply. */
  id: string;
  text: string;
  reasoning: string;
  /** How the reply ended. Undefined while the server is still generating it. */
  ending?: Ending;
}

export interface Turn {
  question: string;
  attachments: Attachment[];
  answer: Answer;
}

export interface Chat {
  id: string;
  changed: number;
  turns: Turn[];
}

export const chats = new Map<string, Chat>();

/** `randomUUID` is missing from a page that came over plain HTTP. */
export const newId = (): string =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");

const tabs = new BroadcastChannel("waste-chats");
const database = new Promise<IDBDatabase>((resolve, reject) => {
  const opening = indexedDB.open("waste", 1);
  opening.onupgradeneeded = () => opening.result.createObjectStore("chats", { keyPath: "id" });
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

/** Runs one transaction. Returns undefined if the browser refuses, and the page then goes on from memory. */
async function transact<T>(
  mode: IDBTransactionMode,
  act: (store: IDBObjectStore) => IDBRequest<T>,
): Promise<T | undefined> {
  try {
    const transaction = (await database).transaction("chats", mode);
    const request = act(transaction.objectStore("chats"));
    return await new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error);
    });
  } catch (error) {
    showProblem(`This browser cannot keep the conversation: ${(error as Error | null)?.message ?? "no reason given"}`);
    return undefined;
  }
}

export const stored = (id: string): Promise<Chat | undefined> => transact("readonly", (store) => store.get(id));

/** Returns whether the conversation was saved. */
export const save = async (chat: Chat): Promise<boolean> =>
  (await transact("readwrite", (store) => store.put(chat))) !== undefined;

export const tellTabs = (id: string): void => tabs.postMessage(id);

export async function remove(id: string): Promise<void> {
  chats.delete(id);
  await transact("readwrite", (store) => store.delete(id));
  tellTabs(id);
}

/** `onChange` is called when another tab has changed a conversation. */
export async function load(onChange: () => void): Promise<void> {
  for (const chat of (await transact<Chat[]>("readonly", (store) => store.getAll())) ?? []) chats.set(chat.id, chat);
  tabs.onmessage = async ({ data: id }: MessageEvent<string>) => {
    const chat = await stored(id);
    if (chat) chats.set(id, chat);
    else chats.delete(id);
    onChange();
  };
}
