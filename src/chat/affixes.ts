// A container's chat.json: markup to put before and after each role's text.

import { z } from "zod";
import { WasteError } from "../errors.ts";
import { parseJson, validate } from "../files.ts";
import type { Tokenizer } from "../tokenizer/tokenizer.ts";
import type { ChatFormat } from "./format.ts";

const pair = z.tuple([z.string(), z.string()]).optional();
const schema = z.object({ system: pair, user: pair, assistant: pair, open: z.string().optional() });

/** Undefined if the file sets nothing. */
export function affixFormat(bytes: Uint8Array, source: string, tokenizer: Tokenizer): ChatFormat | undefined {
  const affixes = validate(schema, parseJson(bytes, source), source);
  const markup = Object.values(affixes).flat();
  if (markup.length === 0) return undefined;
  const unknown = markup
    .join("\n")
    .match(/<\|\w+\|>/g)
    ?.find((spelling) => tokenizer.controlId(spelling) === undefined);
  if (unknown) throw new WasteError("malformed", `${source} uses ${unknown}, which is no control token of this model`);
  const closing = affixes.assistant?.[1] ?? "";
  const [first] = tokenizer.splitMarkup(closing);
  return {
    // A suffix that starts with a control token is matched by id, so that a reply may spell it.
    stopTokens: typeof first === "number" ? [first] : [],
    stop: typeof first === "string" ? [closing] : [],
    prompt(messages) {
      const turns = messages.flatMap(({ role, content }) => {
        if (role === "system" && !affixes.system) throw new WasteError("argument", `${source} has no system turn`);
        const [before, after] = affixes[role] ?? ["", ""];
        return [tokenizer.encodeMarkup(before), tokenizer.encode(content), tokenizer.encodeMarkup(after)];
      });
      return [...turns, tokenizer.encodeMarkup(affixes.open ?? "")].flat();
    },
  };
}
