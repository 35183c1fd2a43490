// Error messages for zod that explain a wrong value in a file to the person who has that file.

import type { z } from "zod";

const KINDS: Record<string, string> = {
  int: "a whole number",
  number: "a number",
  string: "a string",
  boolean: "true or false",
  array: "a list",
  object: "an object",
  record: "an object",
};
const MAX_SHOWN_CHARACTERS = 40;

function shown(value: unknown): string {
  if (typeof value === "object" && value !== null) return Array.isArray(value) ? "a list" : "an object";
  const text = typeof value === "string" ? JSON.stringify(value) : String(value);
  return text.length > MAX_SHOWN_CHARACTERS ? `${text.slice(0, MAX_SHOWN_CHARACTERS)}…` : text;
}

/** Each message is worded to follow the key's name. */
export const explain: z.core.$ZodErrorMap = (issue) => {
  if (issue.input === undefined) return "is missing";
  const is = `is ${shown(issue.input)}`;
  switch (issue.code) {
    case "invalid_type":
      return `${is}, and must be ${KINDS[issue.expected] ?? issue.expected}`;
    case "invalid_value":
      return `${is}, and waste supports only ${issue.values.map(shown).join(" or ")}`;
    case "too_big":
      if (issue.origin === "array" || issue.origin === "string") return `is longer than the limit of ${issue.maximum}`;
      return `${is}, and must be ${issue.inclusive ? "at most" : "under"} ${issue.maximum}`;
    case "too_small":
      if (issue.origin === "array" || issue.origin === "string")
        return `is shorter than the ${issue.minimum} that it needs`;
      return `${is}, and must be ${issue.inclusive ? "at least" : "over"} ${issue.minimum}`;
    case "unrecognized_keys":
      return `has the key ${issue.keys.map(shown).join(" and ")}, which waste does not know`;
    default:
      return `${is}, which is not a form that waste knows`;
  }
};
