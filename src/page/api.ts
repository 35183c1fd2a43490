// Calls to the server, which ask for the key when it wants one.

import { byId, setText } from "./dom.ts";

/** The server has answered, with an error. */
export class ServerError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

const UNREACHABLE = "The server cannot be reached. Is waste serve running?";
const KEY = "waste-key";
const storedKey = (): string | null => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);
let asking: Promise<void> | undefined;

function askForKey(wasWrong: boolean): Promise<void> {
  asking ??= new Promise((resolve) => {
    const [dialog, input] = [byId<HTMLDialogElement>("key-dialog"), byId<HTMLInputElement>("key")];
    setText(byId("key-hint"), wasWrong ? "That key is wrong." : "It was set with --api-key or WASTE_API_KEY.");
    input.value = "";
    // Nothing works without the key, so Escape does not dismiss the question.
    dialog.onclose = () => asking && !dialog.open && dialog.showModal();
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      for (const storage of [localStorage, sessionStorage]) storage.removeItem(KEY);
      (byId<HTMLInputElement>("remember").checked ? localStorage : sessionStorage).setItem(KEY, input.value.trim());
      asking = undefined;
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return asking;
}

/** The address is relative, so that a proxy may put the page under a path. */
export async function call<T>(method: string, route: string, body?: unknown): Promise<T> {
  for (;;) {
    const key = storedKey();
    const response = await fetch(`page/${route}`, {
      method,
      headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
      body: JSON.stringify(body),
    }).catch(() => Promise.reject(new Error(UNREACHABLE)));
    if (response.ok) return response.json();
    const { error } = await response.json().catch(() => ({}));
    if (response.status !== 401)
      throw new ServerError(response.status, error?.message ?? `the server answered ${response.status}`);
    if (key === storedKey()) await askForKey(key !== null);
  }
}
