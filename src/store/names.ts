// The names of models on the hub.

import { KNOWN_MODELS } from "./catalogue.ts";

const ALIASES = new Map([
  ["kimi-k3", "moonshotai/Kimi-K3"],
  ...KNOWN_MODELS.map(({ name, hub }): [string, string] => [name, hub]),
]);

export const isHubName = (name: string): boolean => /^\w[\w.-]{0,95}\/\w[\w.-]{0,95}$/.test(name);

/** The hub name for a hub name, a short name, or the address of a model's page. Undefined for anything else. */
export function hubNameOf(text: string): string | undefined {
  const page = /^(?:https?:\/\/)?(?:huggingface|hf)\.co\/([^/]+\/[^/?#]+)(?:\/tree\/main)?\/?$/.exec(text)?.[1];
  const name = ALIASES.get(text.toLowerCase()) ?? page ?? text;
  return isHubName(name) ? name : undefined;
}

/** The hub names under which the store may hold what a name means. A short name also means the 16-bit original of its FP8 release. */
export function releasesOf(text: string): string[] {
  const name = hubNameOf(text);
  if (!name) return [];
  return ALIASES.has(text.toLowerCase()) ? [...new Set([name.replace(/-FP8$/, ""), name])] : [name];
}

/** Advice for a name that matches no model. Ollama's `qwen3:30b` is taken for the start of a short name. */
export function adviceOn(text: string): string {
  if (/\.gguf$/i.test(text))
    return "waste runs its own containers, not GGUF files: find the same model with waste plan, and get it with waste pull";
  const bare = (name: string): string => name.toLowerCase().replace(/[^a-z\d]/g, "");
  const like = KNOWN_MODELS.filter(({ name }) => bare(text).length > 2 && bare(name).includes(bare(text)));
  const guess = like.length > 0 ? `did you mean ${like.map(({ name }) => name).join(" or ")}? ` : "";
  return `${guess}waste list shows the models that you have, and waste plan those that you can pull`;
}
