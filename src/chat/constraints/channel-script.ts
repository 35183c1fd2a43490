// A constrained reply in Harmony: perhaps a message of analysis, and then the answer or one call.

import { CALL, CHANNEL, CONSTRAIN, END, MESSAGE, START } from "../parsers/channel-parser.ts";
import type { Script } from "./writer.ts";

export const NEXT_MESSAGE = `${END}${START}assistant`;

export const channelScript: Script = async function* (w, { calls, answer, tools, ends, isContinued }, { may, limit }) {
  const markup = (text: string): number[] => w.encode([{ markup: text }]);
  const header = (channel: string): number[] => markup(CHANNEL + channel + MESSAGE);
  const next = markup(NEXT_MESSAGE);
  // The model names the recipient after the channel, and its template before it.
  const callHeaders = tools.flatMap(({ name }) => [
    w.encode([
      { markup: CHANNEL },
      { text: `commentary to=functions.${name} ` },
      { markup: `${CONSTRAIN}json${MESSAGE}` },
    ]),
    w.encode([{ text: ` to=functions.${name}` }, { markup: `${CHANNEL}commentary json${MESSAGE}` }]),
  ]);
  let channels = [
    ...(may && limit !== 0 ? ["analysis"] : []),
    ...(tools.length > 0 && !answer ? ["commentary"] : []),
    ...(calls === "required" ? [] : ["final"]),
  ];
  if (isContinued) {
    if (calls !== "required") return void (yield* w.text(ends));
    yield* w.put(next);
    channels = [];
  }
  for (;;) {
    const choice = yield* w.choose([...callHeaders, ...channels.map(header)]);
    if (choice < callHeaders.length) return void (yield* w.value(tools[choice >> 1].schema, markup(CALL)));
    const channel = channels[choice - callHeaders.length];
    if (channel === "final") return void (yield* answer ? w.value(answer, [ends[0]]) : w.text(ends));
    yield* w.text(next.slice(0, 1), channel === "analysis" ? limit : undefined);
    yield* w.put(next.slice(1));
    channels = channels.slice(channels.indexOf(channel) + 1);
  }
};
