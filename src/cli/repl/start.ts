// Opens a model and runs a chat with it.

import { modelOfConversation } from "../../chat/conversation.ts";
import { plainFormat } from "../../chat/formats/role-markup.ts";
import { WasteError } from "../../index.ts";
import { lastConversation } from "../../store/chats.ts";
import { canAsk, offerToPull, pickModel } from "../ask.ts";
import { missingArgument } from "../command.ts";
import { type CommonValues, UsageError } from "../flags.ts";
import { inspectModel, openModel, stateCacheOf } from "../open.ts";
import type { Output } from "../output.ts";
import { readImages } from "../prompt.ts";
import { formatOf, thinkOf } from "../sampling.ts";
import { ReplChat } from "./chat.ts";
import { Editor } from "./editor.ts";
import { PipeReader } from "./line-reader.ts";
import { runLoop } from "./loop.ts";

export async function startChat(
  given: string | undefined,
  values: CommonValues & { continue?: boolean },
  out: Output,
): Promise<void> {
  const newest = values.continue && given === undefined ? lastConversation() : undefined;
  const path = given ?? (newest && modelOfConversation(newest)) ?? (canAsk() ? await pickModel() : undefined);
  if (path === undefined) throw missingArgument("chat", "model");
  await offerToPull(path, values, out);
  const files = inspectModel(path, values, { snapshots: true, inputs: true });
  if (!files.tokenizer)
    throw new WasteError(
      "malformed",
      `${files.stored.path} has no tokenizer${files.container ? ".model or tokenizer.json" : ""}`,
    );
  const format = formatOf(files, values) ?? plainFormat(files.tokenizer);
  if (values.file?.includes("-"))
    throw new UsageError("chat reads its messages from standard input, so --file cannot be -");
  const think = thinkOf(format, values);
  const images = await readImages(files, values.image ?? [], values, out);

  await using model = await openModel(files, values, out, { stateCache: stateCacheOf(values) });
  if (format.name === "plain") out.notice("there is no chat format, so the model continues what you type");
  const chat = new ReplChat(model, format, values, out, think);
  chat.images.push(...images);
  for (const file of values.file ?? []) await chat.attach(file);
  if (values.continue) await chat.resume();
  using reader = canAsk() && process.env.TERM !== "dumb" ? new Editor(chat.isPersistent) : new PipeReader();
  const failures = await runLoop(chat, reader);
  if (values.learn) out.notice(`saved the use counts in ${await model.saveUsage()}`);
  if (failures > 0 && !reader.isTerminal) throw new WasteError("io", `${failures} of the lines failed`);
}
