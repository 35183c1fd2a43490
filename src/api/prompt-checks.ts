// Refuses prompts that a model cannot take, before any work is spent on them.

import type { Picture } from "../image/picture.ts";
import { contextAdvice } from "../plan/context-advice.ts";
import type { ModelInfo } from "../plan/info.ts";
import type { MemoryPlan } from "../plan/memory-plan.ts";
import { checkTokens } from "../util/checks.ts";
import { Overflow, WasteError } from "../util/errors.ts";

export type Planned = { info: ModelInfo; plan: MemoryPlan };

/** Refuses a prompt that is empty, has a foreign id, or leaves fewer than `room` positions of the context. */
export function checkPrompt(
  { info, plan }: Planned,
  tokens: readonly number[],
  room: number,
  images: readonly Picture[] = [],
): void {
  if (tokens.length === 0) throw new WasteError("argument", "the prompt is empty");
  const keys = new Set(images.flatMap((image) => image.keys));
  checkTokens(keys.size > 0 ? tokens.filter((token) => !keys.has(token)) : tokens, info.vocab);
  if (tokens.length + room > plan.maxContext) {
    const problem = tokens.length > plan.maxContext ? "does not fit" : "leaves no room for a reply in";
    const what = `the prompt of ${tokens.length} tokens ${problem} the context of ${plan.maxContext}`;
    throw new Overflow(what, contextAdvice({ info, plan }), tokens.length, plan.maxContext - room);
  }
}

/** No real text has 24 characters in its average token. */
export const mostCharacters = (tokens: number): number => 24 * tokens + 2 ** 16;

/** Refuses a text that is far too long, before the time and memory are spent to encode it. */
export function checkTextLength(model: Planned, characters: number): void {
  const { maxContext } = model.plan;
  if (characters > mostCharacters(maxContext))
    throw new Overflow(
      `the prompt of ${characters} characters or more does not fit the context of ${maxContext}`,
      contextAdvice(model),
      Math.ceil(characters / 4),
      maxContext - 1,
    );
}
