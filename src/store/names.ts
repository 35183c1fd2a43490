// The names of models on the hub.

const ALIASES = new Map([
  ["k3", "moonshotai/Kimi-K3"],
  ["kimi-k3", "moonshotai/Kimi-K3"],
  ["kimi-linear", "moonshotai/Kimi-Linear-48B-A3B-Instruct"],
]);

export const isHubName = (name: string): boolean => /^\w[\w.-]{0,95}\/\w[\w.-]{0,95}$/.test(name);

/** From a hub name, an alias, or the address of a model's page. Undefined for anything else. */
export function hubNameOf(text: string): string | undefined {
  const page = /^(?:https?:\/\/)?(?:huggingface|hf)\.co\/([^/]+\/[^/?#]+)(?:\/tree\/main)?\/?$/.exec(text)?.[1];
  const name = ALIASES.get(text.toLowerCase()) ?? page ?? text;
  return isHubName(name) ? name : undefined;
}
