// The system prompt of `--system`, for the conversations that bring none.

import type { Ask } from "./protocols/protocol.ts";

/** The choices of one request share their input, and still do afterwards. */
export function withSystemPrompt(asks: Ask[], system: string | undefined): Ask[] {
  const inputs = new Map<Ask["input"], Ask["input"]>();
  const completed = (input: Ask["input"]): Ask["input"] =>
    system === undefined || !("messages" in input) || input.messages[0]?.role === "system"
      ? input
      : { ...input, messages: [{ role: "system", content: system }, ...input.messages] };
  return asks.map((ask) => ({ ...ask, input: inputs.getOrInsertComputed(ask.input, completed) }));
}
