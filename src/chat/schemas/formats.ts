// JSON Schema's formats, by the grammars of their RFCs.

import { UNLIMITED } from "./budget.ts";
import type { Language } from "./languages.ts";
import { compilePattern } from "./patterns.ts";

const MONTH_DAY = String.raw`(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)`;
const FOURS = "(?:0[48]|[2468][048]|[13579][26])";
const DATE = String.raw`(?:\d{4}-${MONTH_DAY}|(?:\d\d${FOURS}|(?:00|${FOURS})00)-02-29)`;
const CLOCK = String.raw`(?:[01]\d|2[0-3]):[0-5]\d`;
const FRACTION = String.raw`(?:\.\d+)?`;
const TIME = String.raw`(?:${CLOCK}:[0-5]\d${FRACTION}(?:[Zz]|[+-]${CLOCK})|23:59:60${FRACTION}(?:[Zz]|[+-]00:00))`;
const SPAN = String.raw`T(?:\d+H(?:\d+M(?:\d+S)?)?|\d+M(?:\d+S)?|\d+S)`;

const hex = (count: string): string => `[0-9a-fA-F]{${count}}`;
const OCTET = String.raw`(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const IPV4 = String.raw`${OCTET}(?:\.${OCTET}){3}`;
const GROUP = hex("1,4");
const LAST_TWO = `(?:${GROUP}:${GROUP}|${IPV4})`;
const upTo = (groups: number): string => (groups === 0 ? "" : `(?:(?:${GROUP}:){0,${groups - 1}}${GROUP})?`);
const IPV6 = `(?:${[
  `(?:${GROUP}:){6}${LAST_TWO}`,
  ...[0, 1, 2, 3, 4, 5].map((before) => `${upTo(before)}::(?:${GROUP}:){${5 - before}}${LAST_TWO}`),
  `${upTo(6)}::${GROUP}`,
  `${upTo(7)}::`,
].join("|")})`;

const label = (inner: string): string => `[a-zA-Z0-9](?:[a-zA-Z0-9-]${inner}[a-zA-Z0-9])?`;
const dotted = (part: string): string => String.raw`${part}(?:\.${part})*`;
const MAILBOX = String.raw`(?:${dotted("[\\w!#$%&'*+/=?^`{|}~-]+")}|"(?:[ !#-[\]-~]|\\[ -~])*")`;

const PRIVATE_USE = String.raw`\ue000-\uf8ff\u{f0000}-\u{ffffd}\u{100000}-\u{10fffd}`;

/** `letters` are those that an IRI has beyond a URI's. */
function uri(letters: string, mayBeRelative: boolean): string {
  const character = (more: string): string => String.raw`(?:[\w.~!$&'()*+,;=${letters}${more}-]|%${hex("2")})`;
  const host = String.raw`(?:\[(?:${IPV6}|[vV]${hex("1,")}\.[\w.~!$&'()*+,;=:-]+)\]|${character("")}*)`;
  const segments = `(?:/${character(":@")}*)*`;
  const rooted = String.raw`//(?:${character(":")}*@)?${host}(?::\d*)?${segments}|/(?:${character(":@")}+${segments})?`;
  const scheme = "[a-zA-Z][a-zA-Z0-9+.-]*:";
  const paths = [
    `(?:${scheme})${mayBeRelative ? "?" : ""}(?:${rooted})?`,
    `${scheme}${character(":@")}+${segments}`,
    ...(mayBeRelative ? [`${character("@")}+${segments}`] : []),
  ];
  return String.raw`(?:${paths.join("|")})(?:\?${character(`:@/?${letters && PRIVATE_USE}`)}*)?(?:#${character(":@/?")}*)?`;
}
const IRI_LETTERS = String.raw`\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef\u{10000}-\u{efffd}`;
const POINTER = "(?:/(?:[^/~]|~[01])*)*";

const FORMATS: Record<string, string> = {
  date: DATE,
  time: TIME,
  "date-time": `${DATE}[Tt]${TIME}`,
  duration: String.raw`P(?:(?:\d+Y(?:\d+M(?:\d+D)?)?|\d+M(?:\d+D)?|\d+D)(?:${SPAN})?|${SPAN}|\d+W)`,
  uuid: ["8", "4", "4", "4", "12"].map(hex).join("-"),
  ipv4: IPV4,
  ipv6: IPV6,
  hostname: dotted(label("{0,61}")),
  email: String.raw`${MAILBOX}@(?:${dotted(label("*"))}|\[(?:${IPV4}|IPv6:${IPV6})\])`,
  uri: uri("", false),
  "uri-reference": uri("", true),
  iri: uri(IRI_LETTERS, false),
  "iri-reference": uri(IRI_LETTERS, true),
  "json-pointer": POINTER,
  "relative-json-pointer": String.raw`(?:0|[1-9]\d*)(?:#|${POINTER})`,
};

export const MAX_HOSTNAME_LENGTH = 253;

const compiled = new Map<string, Language>();

/** Undefined for any other format, which JSON Schema makes a mere annotation. */
export const formatLanguage = (name: string): Language | undefined =>
  Object.hasOwn(FORMATS, name)
    ? compiled.getOrInsertComputed(name, () => compilePattern(`^(?:${FORMATS[name]})$`, UNLIMITED))
    : undefined;
