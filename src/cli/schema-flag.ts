// --schema: a file with the JSON Schema that replies are held to.

import { parseExactly } from "../chat/json.ts";
import { compileSchema } from "../chat/schemas/compile.ts";
import { reasonOf } from "../util/errors.ts";
import { decodeText, readSmallFile } from "../util/files.ts";
import { text, UsageError } from "./flags.ts";

export const SCHEMA_FLAG = { schema: text("FILE", "Hold the reply to this JSON Schema") };

/** A schema that cannot be enforced is refused here, before a model is loaded. */
export function readSchema(file: string | undefined, isChat: boolean): unknown {
  if (file === undefined) return undefined;
  if (!isChat) throw new UsageError("--schema needs a chat format, and this prompt is raw text");
  try {
    const schema = parseExactly(decodeText(readSmallFile(file), file));
    compileSchema(schema, file);
    return schema;
  } catch (error) {
    throw new UsageError(
      error instanceof SyntaxError ? `${file} is not valid JSON (${reasonOf(error)})` : reasonOf(error),
    );
  }
}
