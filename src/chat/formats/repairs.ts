// Repairs histories that a template refuses. Agents compact and edit their histories, which may then break a template's
// rules of order. A history is changed only as far as the template needs, and keeps all its text.

import { oneCallEach } from "../calls/history.ts";
import { membersOf } from "../calls/tagged.ts";
import { isObject, tryParse } from "../json.ts";
import { hasImage, type Message, partsOf, preambleLength, type Tool, textOf } from "../messages.ts";
import { pythonJson } from "../python-json.ts";

export interface History {
  messages: readonly Message[];
  tools: readonly Tool[] | undefined;
}

type Repair = (history: History) => History;

/** For a message that a template does not allow to be empty. */
const NO_CONTENT = "(empty)";

const ofMessages =
  (change: (messages: readonly Message[]) => readonly Message[]): Repair =>
  (history) => ({ ...history, messages: change(history.messages) });

function joined(messages: Message[]): Message["content"] {
  return messages.some(hasImage) ? messages.flatMap(partsOf) : messages.map(textOf).filter(Boolean).join("\n\n");
}

function resultAsUser(result: Message): Message {
  const heading: Message = { role: "user", content: `Result of ${result.name || "a tool call"}:` };
  return { role: "user", content: joined([heading, result]) };
}

function withObjectArguments(messages: readonly Message[]): Message[] {
  return messages.map((message) => {
    const toolCalls = message.toolCalls?.map((call) =>
      isObject(tryParse(call.arguments)) ? call : { ...call, arguments: pythonJson(membersOf(call.arguments)) },
    );
    return toolCalls ? { ...message, toolCalls } : message;
  });
}

/** A tool needs only a name, but some templates read more. */
function withWholeTools({ messages, tools }: History): History {
  const whole = (tool: Tool): Tool => {
    const { description, parameters } = tool.function;
    const schema = Object(parameters).properties
      ? parameters
      : { type: "object", ...Object(parameters), properties: {} };
    return { ...tool, function: { ...tool.function, description: description ?? "", parameters: schema } };
  };
  return { messages, tools: tools?.map(whole) };
}

function withUserFirst(messages: readonly Message[]): readonly Message[] {
  const at = preambleLength(messages);
  return messages[at]?.role === "user" ? messages : messages.toSpliced(at, 0, { role: "user", content: "" });
}

/** A result that does not follow its call becomes a user's message, after the results that do. */
export function withoutStrayResults(messages: readonly Message[]): Message[] {
  const all: Message[] = [];
  for (let at = 0; at < messages.length; ) {
    const calls = messages[at].toolCalls ?? [];
    if (messages[at].role !== "tool") all.push(messages[at++]);
    const run: Message[] = [];
    while (messages[at]?.role === "tool") run.push(messages[at++]);
    const answers = ({ toolCallId }: Message): boolean => calls.some(({ id }) => id === toolCallId);
    // Some clients give no ids, or other ones, and rely on the order.
    const isInOrder = run.length <= calls.length && !run.some(answers);
    const isStray = (result: Message): boolean => !isInOrder && !answers(result);
    for (const result of run) if (!isStray(result)) all.push(result);
    for (const result of run) if (isStray(result)) all.push(resultAsUser(result));
  }
  return all;
}

/** Neighbouring messages of one role become one, unless they are results. */
function withTurnsJoined(messages: readonly Message[]): Message[] {
  const runs: Message[][] = [];
  for (const [at, message] of messages.entries()) {
    if (message.role !== "tool" && message.role === messages[at - 1]?.role) runs[runs.length - 1].push(message);
    else runs.push([message]);
  }
  const asOne = (run: Message[]): Message => ({
    role: run[0].role,
    content: joined(run),
    reasoning: run.flatMap(({ reasoning }) => reasoning || []).join("\n\n"),
    toolCalls: run.flatMap(({ toolCalls = [] }) => toolCalls),
  });
  return runs.map((run) => (run.length === 1 ? run[0] : asOne(run)));
}

/** A user may have interrupted the model between a call and its result, or between a result and the reply. */
function withTurnsEnded(messages: readonly Message[]): Message[] {
  return messages.flatMap((message, at): Message[] => {
    const isInterrupted = messages[at + 1]?.role === "user" && (message.role === "tool" || message.toolCalls?.length);
    const results = (message.toolCalls ?? []).map(({ id }): Message => ({ role: "tool", toolCallId: id, content: "" }));
    return isInterrupted ? [message, ...results, { role: "assistant", content: "" }] : [message];
  });
}

function withoutEmptyMessages(messages: readonly Message[]): Message[] {
  return messages.map((message, at) => {
    const isBegunReply = message.role === "assistant" && at === messages.length - 1;
    const isEmpty = !hasImage(message) && !textOf(message).trim() && !message.toolCalls?.length;
    return isEmpty && !isBegunReply ? { ...message, content: NO_CONTENT, generated: undefined } : message;
  });
}

/** For a template that knows only the user and the assistant. */
const withRoleAsUser = (role: "system" | "tool"): Repair =>
  ofMessages((messages) => {
    const asUser = (each: Message): Message => (role === "tool" ? resultAsUser(each) : { ...each, role: "user" });
    return withTurnsJoined(messages.map((each) => (each.role === role ? asUser(each) : each)));
  });

/** In the order in which they are tried. No repair undoes an earlier one. */
const REPAIRS: Repair[] = [
  withWholeTools,
  ofMessages(withObjectArguments),
  ofMessages(withoutStrayResults),
  ofMessages(withUserFirst),
  ofMessages(withTurnsJoined),
  ofMessages(oneCallEach),
  ofMessages(withTurnsEnded),
  ofMessages(withoutEmptyMessages),
  withRoleAsUser("system"),
  withRoleAsUser("tool"),
];

/** Renders a history, with the fewest repairs that stop `render` from throwing. If none help, throws its first error. */
export function renderRepaired<Result>(history: History, render: (history: History) => Result): Result {
  let refusal: unknown;
  // Most repairs change nothing in a given history, so the last attempt is remembered.
  let last: { history: History; result: Result | undefined } | undefined;
  const attempt = (repairs: Repair[]): Result | undefined => {
    const repaired = repairs.reduce((each, repair) => repair(each), history);
    if (last && Bun.deepEquals(last.history, repaired)) return last.result;
    last = { history: repaired, result: undefined };
    try {
      last.result = render(repaired);
    } catch (error) {
      refusal ??= error;
    }
    return last.result;
  };
  for (let count = 0; count <= REPAIRS.length; count++) {
    let needed = REPAIRS.slice(0, count);
    let result = attempt(needed);
    if (result === undefined) continue;
    for (const repair of needed.slice(0, -1).reverse()) {
      const fewer = needed.filter((each) => each !== repair);
      const without = attempt(fewer);
      if (without !== undefined) [needed, result] = [fewer, without];
    }
    return result;
  }
  throw refusal;
}
