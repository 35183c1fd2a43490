// The conversations of the built-in calibration text. Each model sees them in its own chat format.

import type { Message, Tool } from "../../../chat/messages.ts";

export interface CalibrationChat {
  messages: Message[];
  tools?: Tool[];
}

const tool = (name: string, description: string, parameter: string): Tool => ({
  type: "function",
  function: {
    name,
    description,
    parameters: { type: "object", properties: { [parameter]: { type: "string" } }, required: [parameter] },
  },
});

const call = (name: string, values: object, result: string): Message[] => [
  { role: "assistant", content: "", toolCalls: [{ id: "call_0", name, arguments: JSON.stringify(values) }] },
  { role: "tool", name, toolCallId: "call_0", content: result },
];

export const CHATS: CalibrationChat[] = [
  {
    messages: [
      { role: "system", content: "You are a helpful assistant. Keep your answers short." },
      { role: "user", content: "Why does bread go stale faster in the fridge?" },
      {
        role: "assistant",
        content:
          "Staling is mostly starch turning back into crystals, and that happens fastest just above freezing.\n\n- **For a few days:** keep it in a bag on the counter.\n- **For longer:** slice it and freeze it.",
      },
      { role: "user", content: "Thanks! Can I rescue a loaf that's already hard?" },
      { role: "assistant", content: "Yes. Wet the crust and bake it for ten minutes, then eat it the same day." },
    ],
  },
  {
    tools: [tool("get_weather", "Gives the forecast for a city.", "city")],
    messages: [
      { role: "user", content: "Will I need an umbrella in Lisbon tomorrow?" },
      ...call("get_weather", { city: "Lisbon" }, '{"high_c": 17, "rain_chance": 0.8}'),
      { role: "assistant", content: "Probably: there is an 80% chance of rain, with a high of 17 °C." },
    ],
  },
  {
    messages: [
      { role: "user", content: "请帮我把这句话翻译成英文：我们下周再讨论这个方案。" },
      { role: "assistant", content: "可以译为：We will discuss this proposal next week." },
      { role: "user", content: "能不能更客气一点？" },
      {
        role: "assistant",
        reasoning: "The user wants a politer version. A question would soften it.",
        content: "当然可以：Would it be all right if we came back to this next week? 用疑问句，语气会更委婉。",
      },
    ],
  },
  {
    tools: [tool("run_command", "Runs a shell command, and gives its output.", "command")],
    messages: [
      { role: "user", content: "The build is failing. Find out why." },
      ...call("run_command", { command: "make 2>&1 | tail -n 2" }, "main.c:4: fatal error: zlib.h: No such file"),
      { role: "assistant", content: "The zlib headers are missing. Run:\n\n```sh\nsudo apt install zlib1g-dev\n```" },
    ],
  },
];
