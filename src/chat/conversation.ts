// A conversation as it is saved: its messages, which any conversion of the model can read, and optionally its state.

import { z } from "zod";
import type { Session } from "../api/model.ts";
import { SavedFile, saveFile } from "../api/saved-file.ts";
import { packedPicture, packPicture } from "../image/picture.ts";
import type { Tokenizer } from "../tokenizer/tokenizer.ts";
import { type Notify, WasteError } from "../util/errors.ts";
import { validate } from "../util/files.ts";
import { range } from "../util/units.ts";
import { THINK_CHOICES, type Think } from "./format.ts";
import type { Message } from "./messages.ts";

export interface Conversation {
  messages: Message[];
  think: Think;
  /** When the conversation began, for templates that show the date. */
  date: Date;
}

const part = z.union([
  z.object({ type: z.literal("text"), text: z.string() }),
  z.object({ type: z.literal("image"), image: packedPicture }),
]);
const schema = z.object({
  model: z.string(),
  vocabulary: z.string(),
  think: z.enum(THINK_CHOICES),
  date: z.coerce.date(),
  messages: z.array(
    z.object({
      role: z.enum(["system", "user", "assistant", "tool"]),
      content: z.union([z.string(), z.array(part)]),
      name: z.string().optional(),
      reasoning: z.string().optional(),
      toolCalls: z.array(z.object({ id: z.string(), name: z.string(), arguments: z.string() })).optional(),
      toolCallId: z.string().optional(),
      generated: z.object({ ids: z.array(z.int().min(0)), thinking: z.boolean() }).optional(),
    }),
  ),
});

/** A fingerprint of the vocabulary. A reply's saved token ids are reused only if it still matches. */
function vocabularyOf(tokenizer: Tokenizer | undefined): string {
  const size = tokenizer?.size ?? 0;
  const sample = range(size).filter((id) => id % 61 === 0 || id >= size - 256);
  return Bun.SHA256.hash(`${size} ${tokenizer?.decode(sample)}`, "hex").slice(0, 16);
}

/** Without `withState` the file holds only the messages, and loading it relies on the prefix cache. */
export async function saveConversation(
  path: string,
  { messages, think, date }: Conversation,
  session: Session,
  withState: boolean = true,
): Promise<void> {
  const { files, tokenizer } = session.model;
  const packed = messages.map(({ content, ...rest }) => ({
    ...rest,
    content:
      typeof content === "string"
        ? content
        : content.map((each) => (each.type === "image" ? { ...each, image: packPicture(each.image) } : each)),
  }));
  const attachment = { model: files.realPath, vocabulary: vocabularyOf(tokenizer), think, date, messages: packed };
  await (withState ? session.save(path, attachment) : saveFile(path, attachment));
}

function readAttachment(path: string): z.output<typeof schema> & { hasState: boolean } {
  using file = new SavedFile(path);
  if (file.attachment === null) throw new WasteError("malformed", `${path} holds a state, and no conversation`);
  return { ...validate(schema, file.attachment, path), hasState: file.hasState };
}

/** The folder of the model that a conversation was held with. */
export const modelOfConversation = (path: string): string => readAttachment(path).model;

/** A state that is damaged, or was saved with other weights or arithmetic, is left out, and its tokens are computed again. */
export async function loadConversation(
  path: string,
  session: Session,
  notify: Notify = () => {},
): Promise<Conversation> {
  const { messages, think, date, vocabulary, hasState } = readAttachment(path);
  const isSame = vocabulary === vocabularyOf(session.model.tokenizer);
  try {
    if (hasState) await session.load(path);
  } catch (error) {
    if (!(error instanceof WasteError) || error.code === "cancelled") throw error;
    notify(`${error.message}: its messages will be computed again`);
  }
  return { messages: isSame ? messages : messages.map(({ generated: _, ...rest }) => rest), think, date };
}
