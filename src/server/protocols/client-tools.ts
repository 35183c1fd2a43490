// Schemas for the providers' built-in tools that the client runs. A request gives none, because the providers' own models
// were trained on these tools.

import type { Tool } from "../../index.ts";

type ToolDefinition = Pick<Tool["function"], "description" | "parameters">;

const [STRING, INTEGER, BOOLEAN] = ["string", "integer", "boolean"].map((type) => ({ type }));
const listOf = (items: object): object => ({ type: "array", items });
const oneOf = (names: string): object => ({ type: "string", enum: names.split(" ") });
const define = (description: string, properties: object, ...required: string[]): ToolDefinition => ({
  description,
  parameters: { type: "object", properties, required, additionalProperties: false },
});

/** A custom tool takes free text, which the model sees as a function of one string. */
export function customTool(name: string, description: string | undefined, format: unknown): Tool {
  const { definition, syntax } = { ...Object(format), ...Object(Object(format).grammar) };
  const rule = definition ? `The input must fit this ${syntax} grammar:\n${definition}` : undefined;
  return {
    type: "function",
    function: { name, ...define([description, rule].filter(Boolean).join("\n\n"), { input: STRING }, "input") },
  };
}

const FILE_FIELDS = {
  path: STRING,
  view_range: listOf(INTEGER),
  file_text: STRING,
  old_str: STRING,
  new_str: STRING,
  insert_line: INTEGER,
  insert_text: STRING,
};
const FILE_COMMANDS =
  "view shows a file or lists a folder, create writes file_text, str_replace swaps old_str for new_str, and insert adds insert_text after insert_line.";

/** Anthropic's built-in tools, by their types without the date. */
export const ANTHROPIC_TOOLS: Record<string, (tool: Record<string, unknown>) => ToolDefinition> = {
  bash: () =>
    define("Runs a command in a bash session that keeps its state. restart begins a new session.", {
      command: STRING,
      restart: BOOLEAN,
    }),
  text_editor: ({ type }) =>
    define(
      `Views and edits files. ${FILE_COMMANDS}`,
      {
        command: oneOf(`view create str_replace insert${String(type) < "text_editor_20250429" ? " undo_edit" : ""}`),
        ...FILE_FIELDS,
      },
      "command",
      "path",
    ),
  memory: () =>
    define(
      `Keeps notes in files under /memories. ${FILE_COMMANDS} rename moves old_path to new_path.`,
      {
        command: oneOf("view create str_replace insert delete rename"),
        ...FILE_FIELDS,
        old_path: STRING,
        new_path: STRING,
      },
      "command",
    ),
  wait: ({ max_wait_seconds: most }) =>
    define(
      `Waits until a tool call that is still running has a result, or for timeout_seconds. Call it when there is nothing else to do.${most ? ` A wait lasts at most ${most} seconds.` : ""}`,
      { timeout_seconds: INTEGER },
    ),
  computer: ({ display_width_px: width, display_height_px: height }) =>
    define(
      `Works the mouse and keyboard of a screen of ${width}x${height} pixels. A coordinate is [x, y], and text is what to type or the keys to press.`,
      {
        action: oneOf(
          "screenshot cursor_position key hold_key type mouse_move left_click right_click middle_click double_click triple_click left_click_drag scroll wait",
        ),
        coordinate: listOf(INTEGER),
        start_coordinate: listOf(INTEGER),
        text: STRING,
        scroll_direction: oneOf("up down left right"),
        scroll_amount: INTEGER,
        duration: { type: "number" },
      },
      "action",
    ),
};

/** OpenAI's built-in tools. A call is an item of the type `<name>_call`, whose `field` holds the arguments and these defaults. */
export const OPENAI_TOOLS: Record<string, ToolDefinition & { field: string; defaults: object }> = {
  shell: {
    ...define("Runs shell commands, one after another.", { commands: listOf(STRING), timeout_ms: INTEGER }, "commands"),
    field: "action",
    defaults: { commands: [], timeout_ms: null, max_output_length: null },
  },
  local_shell: {
    ...define(
      "Runs a program, given as its name and its arguments.",
      { command: listOf(STRING), working_directory: STRING, timeout_ms: INTEGER },
      "command",
    ),
    field: "action",
    defaults: { type: "exec", command: [], env: {} },
  },
  apply_patch: {
    ...define(
      'Creates, changes or deletes one file. In the diff, "@@" starts a hunk, and each line starts with "+", "-" or a space. A new file has only "+" lines.',
      { type: oneOf("create_file update_file delete_file"), path: STRING, diff: STRING },
      "type",
      "path",
    ),
    field: "operation",
    defaults: {},
  },
};
