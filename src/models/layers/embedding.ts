// The two tables with a row for each token.

import type { Builder } from "../builder.ts";
import type { Definition } from "../network.ts";

export const HEAD_NAME = "lm_head";

export function embeddingAndHead(
  b: Builder,
  vocab: number,
  hidden: number,
  tied: boolean,
): Pick<Definition, "embedding" | "head"> {
  const embedding = b.matrix("model.embed_tokens", vocab, hidden, "embedding", { mean: 0, spread: 1 });
  return { embedding, head: tied ? embedding : b.matrix(HEAD_NAME, vocab, hidden, "head") };
}
