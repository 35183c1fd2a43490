// From a request's tools and response format to what its reply is held to.

import { WasteError } from "../../util/errors.ts";
import { countCalls } from "../calls/history.ts";
import type { ChatFormat, RenderOptions } from "../format.ts";
import type { Message } from "../messages.ts";
import { Budget, MAX_REQUEST_STEPS } from "../schemas/budget.ts";
import { enforceable, parametersOf } from "../schemas/enforceable.ts";
import { fits } from "../schemas/schema.ts";
import { parseValue } from "../schemas/values.ts";
import type { Constraints, Thinking, Writer, Writing } from "./writer.ts";

export interface ConstraintOptions extends RenderOptions {
  /** Whether a reply may make several calls. On by default. */
  parallelCalls?: boolean;
  /** The names of the tools that may be called. The prompt shows the others too. */
  allowedTools?: readonly string[];
}

/** Undefined if the model is free to write anything. */
export function constraintsOf(
  messages: readonly Message[],
  options: ConstraintOptions,
  ends: number[],
): Constraints | undefined {
  const {
    tools = [],
    toolChoice = "auto",
    responseFormat,
    parallelCalls: parallel = true,
    allowedTools,
    continues = false,
  } = options;
  const unknown = allowedTools?.find((name) => !tools.some((tool) => tool.function.name === name));
  if (unknown !== undefined) throw new WasteError("argument", `there is no tool named ${unknown}`);
  if (continues && responseFormat)
    throw new WasteError("argument", "a reply that is continued cannot be held to a format");
  const named = typeof toolChoice === "object" ? toolChoice.name : undefined;
  const offered =
    toolChoice === "none"
      ? []
      : tools
          .map((tool) => tool.function)
          .filter(({ name }) => (named === undefined || name === named) && (allowedTools?.includes(name) ?? true));
  const isRequired = toolChoice !== "auto" && toolChoice !== "none";
  if (isRequired && offered.length === 0)
    throw new WasteError(
      "argument",
      named === undefined ? "a tool call is required, and there are no tools" : `there is no tool named ${named}`,
    );
  const limitsCalls =
    tools.length > 0 &&
    (toolChoice !== "auto" || !parallel || offered.length < tools.length || offered.some(({ strict }) => strict));
  if (!limitsCalls && !responseFormat) return undefined;
  if (ends.length === 0)
    throw new WasteError("unsupported", "this model has no token that ends a reply, so its output cannot be enforced");
  const answer = responseFormat && ("schema" in responseFormat ? responseFormat.schema : { type: "object" });
  const budget = new Budget(undefined, MAX_REQUEST_STEPS);
  return {
    calls: isRequired ? "required" : offered.length > 0 ? "optional" : "none",
    tools: offered.map((tool) => ({ name: tool.name, schema: parametersOf(tool, !tool.strict, budget) })),
    parallel: parallel && named === undefined,
    isContinued: continues,
    earlierCalls: countCalls(messages),
    answer: answer === undefined ? undefined : enforceable(answer, "the response's schema", budget),
    ends,
  };
}

/** Lets the model think, for at most `limit` tokens, and then follows the format's script. */
export async function* writeReply(
  w: Writer,
  format: ChatFormat,
  constraints: Constraints,
  thinking: Thinking,
): Writing {
  const { startThinking, endThinking } = format;
  const script = format.script.write(w, constraints, thinking);
  if (format.script.leadsThinking) return yield* script;
  let step = await script.next();
  let isThinking = thinking.isOpen;
  if (!isThinking && thinking.may && startThinking !== undefined && !step.done) {
    // The model chooses between thinking and the script's first token.
    const { insert, allowed } = step.value;
    const token = yield { allowed: w.also(allowed, [startThinking, ...(insert?.slice(0, 1) ?? [])]) };
    isThinking = token === startThinking;
    if (!isThinking) step = await script.next(insert && insert.length > 1 ? yield { insert: insert.slice(1) } : token);
  }
  try {
    if (isThinking) {
      yield* w.text(endThinking.slice(0, 1), thinking.limit);
      yield* w.put(endThinking.slice(1));
    }
    while (!step.done) step = await script.next(yield step.value);
  } finally {
    await script.return();
  }
}

/** The last check, on a reply that ran to its end. */
export function checkReply({ answer, tools }: Constraints, { content, toolCalls = [] }: Message): void {
  const check = (schema: Constraints["answer"], text: string, what: string): void => {
    const value = parseValue(text);
    if (schema && (value === undefined || !fits(schema, value)))
      throw new WasteError("unsupported", `${what} could not be held to its schema`);
  };
  if (toolCalls.length === 0) check(answer, content as string, "the reply");
  for (const call of toolCalls)
    check(tools.find(({ name }) => name === call.name)?.schema, call.arguments, `a call to ${call.name}`);
}
