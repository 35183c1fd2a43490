// A checkpoint on the Hugging Face hub, read by ranges at one pinned revision.

import { HubApiError, listFiles, modelInfo } from "@huggingface/hub";
import { reasonOf, WasteError } from "../errors.ts";
import type { Source } from "./source.ts";

const ATTEMPTS = 5;
const STALL_MILLISECONDS = 300_000;

export const isHubName = (name: string): boolean => /^\w[\w.-]*\/\w[\w.-]*$/.test(name);

function refusal(name: string, status: number): WasteError {
  const hint = "check the name, and for a gated or private model accept its terms and set HF_TOKEN";
  const denied = [401, 403, 404].includes(status);
  return new WasteError(
    "io",
    denied
      ? `${name} is no folder here, and the hub refuses it (${status}): ${hint}`
      : `the hub answered ${status} for ${name}`,
  );
}

export async function hubSource(name: string, signal?: AbortSignal): Promise<Source> {
  const hubUrl = (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
  const token = process.env.HF_TOKEN;
  // fetch drops the Authorization header when a redirect leaves the origin.
  const get = (url: string | URL | Request, init?: RequestInit): Promise<Response> => {
    const headers = new Headers(init?.headers);
    if (token) headers.set("Authorization", `Bearer ${token}`);
    const signals = [AbortSignal.timeout(STALL_MILLISECONDS), ...(signal ? [signal] : [])];
    return fetch(url, { ...init, headers, signal: AbortSignal.any(signals) });
  };
  const unreachable = (error: unknown): WasteError => {
    if (error instanceof WasteError) return error;
    if (error instanceof HubApiError) return refusal(name, error.statusCode);
    return new WasteError("io", `cannot reach ${hubUrl} for ${name}: ${reasonOf(error)}`);
  };

  const sizes = new Map<string, number>();
  let revision: string;
  try {
    const access = { hubUrl, fetch: get as typeof fetch };
    revision = (await modelInfo({ name, revision: "main", additionalFields: ["sha"], ...access })).sha;
    for await (const file of listFiles({ repo: name, revision, ...access })) {
      if (file.type === "file") sizes.set(file.path, file.lfs?.size ?? file.size);
    }
  } catch (error) {
    throw unreachable(error);
  }

  async function readOnce(file: string, position: number, length: number): Promise<Uint8Array> {
    const url = `${hubUrl}/${name}/resolve/${revision}/${encodeURIComponent(file)}`;
    const whole = length === sizes.get(file);
    const response = await get(url, { headers: whole ? {} : { Range: `bytes=${position}-${position + length - 1}` } });
    if (response.status !== (whole ? 200 : 206)) {
      await response.body?.cancel();
      throw refusal(`${name}/${file}`, response.status);
    }
    const bytes = await response.bytes();
    if (bytes.length !== length) throw new Error(`${file} came with ${bytes.length} bytes of ${length}`);
    return bytes;
  }

  return {
    name,
    sizes,
    async read(file, position, length) {
      for (let attempt = 1; ; attempt++) {
        try {
          return length === 0 ? new Uint8Array(0) : await readOnce(file, position, length);
        } catch (error) {
          if (attempt === ATTEMPTS || signal?.aborted) throw unreachable(error);
          await Bun.sleep(250 * 2 ** attempt);
        }
      }
    },
  };
}
