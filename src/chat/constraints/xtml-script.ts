// A constrained reply from K3. A call's arguments are elements, so their markers are put in and only the values are sampled.

import { close, END, open } from "../formats/xtml-segments.ts";
import { type ObjectForm, type Shape, type StringForm, typeOfForm } from "../schemas/schema.ts";
import { ObjectProgress } from "./containers.ts";
import type { Constraints, Script, ScriptWriter, Writing } from "./writer.ts";

async function* constrainedValue(w: ScriptWriter, type: string, shape: Shape): Writing {
  const closing = w.encode(close("argument"));
  const texts =
    type === "string" ? (shape.forms as StringForm[]).flatMap(({ only }) => only ?? [undefined]) : [undefined];
  if (texts.every((text) => text !== undefined))
    yield* w.choose(texts.map((text) => [...w.encode([{ text }]), ...closing]));
  else yield* w.value(shape, closing, { style: type === "string" ? "bare" : "json" });
}

/**
 * The listed members may come as elements, in any order. If those cannot give every value of the schema, the arguments may be
 * one `json` element instead, and if there is more to heed than a list of members, they must be.
 */
async function* constrainedArguments(w: ScriptWriter, tool: Shape): Writing {
  const [form, ...others] = tool.forms as ObjectForm[];
  const isList =
    others.length === 0 && form.demands === 0 && (form.others.length === 0 || form.min <= form.required.length);
  const json = w.encode(open("json", { type: "object" }));
  for (let progress = ObjectProgress.start(form, []); ; ) {
    const options = (isList ? progress.names() : []).flatMap((key) =>
      progress
        .children(key)
        .flatMap(({ shape, after }) =>
          [...Map.groupBy(shape.forms, typeOfForm)].map(([type, forms]) => ({ key, type, shape: { forms }, after })),
        ),
    );
    const headers = [
      ...options.map(({ key, type }) => w.encode(open("argument", { key, type }))),
      ...(isList && progress.mayEnd ? [w.encode(close("call"))] : []),
      ...(progress.written.length === 0 && (!isList || form.others.length > 0) ? [json] : []),
    ];
    const choice: number = yield* w.choose(headers);
    if (headers[choice] === json) return void (yield* w.value(tool, w.encode([...close("json"), ...close("call")])));
    if (choice === options.length) return;
    yield* constrainedValue(w, options[choice].type, options[choice].shape);
    progress = options[choice].after();
  }
}

async function* constrainedCalls(w: ScriptWriter, { tools, parallel }: Constraints): Writing {
  for (let count = 0; count === 0 || parallel; count++) {
    const headers = tools.map(({ name }) => w.encode(open("call", { tool: name, index: `${count + 1}` })));
    const choice = yield* w.choose(count === 0 ? headers : [...headers, w.encode(close("tools"))]);
    if (choice === tools.length) return;
    yield* constrainedArguments(w, tools[choice].schema);
  }
  yield* w.put(w.encode(close("tools")));
}

export const xtmlScript: Script = async function* (w, constraints) {
  const { calls, answer } = constraints;
  const [closing, opening, finish] = [close("response"), open("tools"), [...close("message"), { markup: END }]].map(
    (segments) => w.encode(segments),
  );
  if (calls === "required") yield* w.put([...closing, ...opening]);
  else if (answer) {
    if (yield* w.value(answer, [...closing, ...finish], { instead: calls === "optional" ? closing[0] : undefined }))
      return;
    yield* w.put([...closing.slice(1), ...opening]);
  } else {
    yield* w.text(closing.slice(0, 1));
    yield* w.put(closing.slice(1));
    if ((yield* w.choose(calls === "optional" ? [finish, opening] : [finish])) === 0) return;
  }
  yield* constrainedCalls(w, constraints);
  yield* w.put(finish);
};
