// The items of a batch, wherever they come from, and the request that each stands for.

import { isObject } from "../chat/json.ts";
import { exactMember, valueKey } from "../chat/schemas/values.ts";
import type { Model } from "../index.ts";
import type { Reservation } from "../util/concurrency/semaphore.ts";
import { WasteError } from "../util/errors.ts";

/** The digest of an item that was too large to read. */
export const UNREAD = "0".repeat(16);

/** What a batch remembers of a line or a file. Its content is read again when its turn comes. */
export interface BatchItem {
  /** The line's own id, or else its number; or the file's name. */
  id: string;
  /** Names the item in messages. */
  where: string;
  /** A hash of the content and the options, by which a stored result is known to be this item's. */
  digest: string;
  /** The item is in OpenAI's batch format, and so is its result. */
  isOpenAi?: boolean;
  /** The item's size in the input. */
  bytes: number;
  /** The input memory that parsing it takes. */
  parseBytes: number;
  /** Throws if the item is malformed. */
  read(model: Model, reservation: Reservation): ItemRequest | Promise<ItemRequest>;
}

/** The measured peak memory of a BatchItem with a short id, including the garbage collector's slack. */
export const ITEM_BYTES = 1000;

/** The input file was edited during the run, which is no fault of any one item. */
export class InputChanged extends WasteError {
  constructor(path: string) {
    super("io", `${path} has changed since it was first read: run the same command again`);
  }
}

export interface ItemRequest {
  url: string;
  body: unknown;
}

export interface ItemOptions {
  /** The instruction that goes after each file's text. */
  prompt?: string;
  /** The system prompt. It is here only to be part of the digests. */
  system?: string;
  /** A `prompt` is continued, with no chat format. */
  raw?: boolean;
  /** The JSON Schema for items that have no response format of their own. */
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
