// The items of a batch, wherever they come from, and the request that each stands for.

import { isObject } from "../chat/json.ts";
import { exactMember, valueKey } from "../chat/schemas/values.ts";
import type { Model } from "../index.ts";
import { BODY_COPIES, KEPT_COPIES } from "../server/body.ts";
import type { Reservation } from "../util/concurrency/semaphore.ts";
import { WasteError } from "../util/errors.ts";
import { formatBytes } from "../util/units.ts";
import type { Ledger } from "./ledger.ts";

/** The input memory that an item takes until it ends, and what it takes on top of that while it is parsed. */
export interface ItemMemory {
  kept: number;
  parsing: number;
}

export const itemMemory = (bytes: number, values: number = 0): ItemMemory => ({
  kept: KEPT_COPIES * bytes + values,
  parsing: (BODY_COPIES - KEPT_COPIES) * bytes,
});

/** The digest of an item that was too large to read. */
export const UNREAD = "0".repeat(16);

export interface Items extends Disposable {
  readonly count: number;
  readonly ledger: Ledger;
  /** The files that are no items. */
  readonly skipped?: number;
  /** The bytes that it takes to keep track of them. */
  readonly memory: number;
  /** Reads them all once, to fill the ledger. One that takes more than `room` is left unread, and will fail. */
  scan(options: ItemOptions, room: number): void;
  /** Undefined for a small item, which the batch's fixed overhead covers. */
  memoryFor(index: number): ItemMemory | undefined;
  item(index: number): Item;
}

export interface Item {
  index: number;
  /** The line's own id, or else its number; or the file's name. */
  id: string;
  /** For messages. */
  where: string;
  /** Changes when the item does. */
  digest: string;
  /** It is in OpenAI's batch format, and so is its result. */
  isOpenAi: boolean;
  /** Gives its request, once. Throws if it is malformed. */
  take(model: Model, reservation: Reservation): ItemRequest | Promise<ItemRequest>;
}

export interface ItemRequest {
  url: string;
  body: unknown;
}

export interface ItemOptions {
  /** Goes after each file's text. */
  prompt?: string;
  /** It is a part of each item's digest, so that results under another system message are not taken for its own. */
  system?: string;
  /** A `prompt` is continued, with no chat format. */
  raw?: boolean;
  /** For an item that has no response format. */
  schema?: unknown;
}

const CHAT = "/v1/chat/completions";
const hashOf = (...parts: unknown[]): string => Bun.SHA256.hash(JSON.stringify(parts), "hex").slice(0, 16);
const exactDigests = new WeakMap<object, string | undefined>();

/** `JSON.stringify` rounds a number that has more digits than a double. The digest is changed only for a schema that has one. */
export function withExactNumbers(digest: string, schema: unknown): string {
  if (!isObject(schema)) return digest;
  const exactDigest = exactDigests.getOrInsertComputed(schema, () => {
    const [exact, rounded] = [schema, structuredClone(schema)].map((each) => valueKey(exactMember([each], "0")));
    return exact === rounded ? undefined : hashOf(exact);
  });
  return exactDigest ? hashOf(digest, exactDigest) : digest;
}

export const digestOf = (content: unknown, options: ItemOptions): string =>
  withExactNumbers(hashOf(content, options), options.schema);

/** Beside a prompt, a `body` is one of the user's own fields. */
export const isOpenAi = (line: object): boolean => "body" in line && !("prompt" in line || "messages" in line);

export function requestOf(line: Record<string, unknown>, { raw, schema }: ItemOptions): ItemRequest {
  const format = schema !== undefined && {
    response_format: { type: "json_schema", json_schema: { name: "reply", schema } },
  };
  if (isOpenAi(line)) {
    const url = String(line.url ?? CHAT);
    if (format && url !== CHAT) throw new WasteError("argument", `--schema is only for the url ${CHAT}`);
    return { url, body: format ? { ...format, ...Object(line.body) } : line.body };
  }
  if (raw && !("messages" in line)) return { url: "/v1/completions", body: line };
  const { messages = typeof line.prompt === "string" ? [{ role: "user", content: line.prompt }] : undefined } = line;
  if (!Array.isArray(messages))
    throw new WasteError("argument", 'it has no "prompt" string, "messages" list or "body"');
  return { url: CHAT, body: { ...format, ...line, messages } };
}

export const tooLarge = (bytes: number): WasteError =>
  new WasteError("budget", `it has ${formatBytes(bytes)}, which the budget has no room for: raise --budget`);
