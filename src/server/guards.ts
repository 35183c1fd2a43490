// Decides who may call the server. A web page that the user visits can reach a loopback server, by its address or by a name of its own that
// resolves there, so both its origin and the Host header are checked.

import { timingSafeEqual } from "node:crypto";
import { isIP } from "node:net";
import { HttpError } from "./errors.ts";

export interface Access {
  host: string;
  /** If there are no keys, no request needs one. */
  apiKeys?: readonly string[];
  /** Origins whose pages may call, or `*`. */
  cors?: readonly string[];
  /** Names for the Host header besides the loopback ones, such as a proxy's. */
  allowedHosts?: readonly string[];
}

export const isLoopback = (host: string): boolean => /^(localhost\.?|127(\.\d{1,3}){3}|\[?::1\]?)$/i.test(host);

/** Checks the Host and Origin headers, and returns the CORS headers for the response. */
export function checkCaller(
  { headers }: Request,
  { host, apiKeys = [], cors = [], allowedHosts = [] }: Access,
): Record<string, string> {
  const name = (headers.get("host") ?? "").replace(/:\d*$/, "").toLowerCase();
  const isKnown = isLoopback(name) || allowedHosts.some((allowed) => allowed.toLowerCase() === name);
  if (isLoopback(host) && !isKnown)
    throw new HttpError(403, "the Host header does not name this machine: see --allow-host");
  const origin = headers.get("origin");
  if (origin === null) return {};
  if (!cors.some((allowed) => allowed === "*" || allowed.replace(/\/$/, "") === origin)) {
    if (origin.replace(/^https?:\/\//, "") !== headers.get("host")?.toLowerCase())
      throw new HttpError(403, "this origin may not call: see --cors");
    // This is the server's own page, unless DNS rebinding has pointed another site's name here. An IP address cannot be
    // rebound, and another site has no API key.
    if (isKnown || apiKeys.length > 0 || isIP(name.replace(/^\[|\]$/g, ""))) return {};
    throw new HttpError(403, "a page under this name may not call: see --allow-host");
  }
  return {
    "Access-Control-Allow-Origin": origin,
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": headers.get("access-control-request-headers") ?? "",
    "Access-Control-Expose-Headers": "Retry-After",
    Vary: "Origin",
  };
}

/** Names the caller by a hash of its key. All callers of a server without keys have one name. */
export function authenticate({ headers }: Request, { apiKeys = [] }: Access): string {
  if (apiKeys.length === 0) return "anonymous";
  const digest = (text: string): Buffer => Buffer.from(Bun.SHA256.hash(text, "hex"));
  const given = [/^Bearer +(.*)$/i.exec(headers.get("authorization") ?? "")?.[1], headers.get("x-api-key")];
  const known = apiKeys.map(digest);
  const match = given.map((key) => digest(key ?? "")).find((hash) => known.some((own) => timingSafeEqual(hash, own)));
  if (match) return match.toString();
  throw new HttpError(401, "the API key is missing or wrong", {
    code: "invalid_api_key",
    headers: { "WWW-Authenticate": "Bearer" },
  });
}
