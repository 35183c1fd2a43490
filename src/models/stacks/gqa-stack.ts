// The plain stack with grouped-query attention.

import { z } from "zod";
import type { Builder } from "../builder.ts";
import { headCount, headWidth, refuse } from "../config.ts";
import { type GqaConfig, gqa } from "../layers/attention/gqa.ts";
import { Rope } from "../layers/attention/rope.ts";
import type { Definition, Sublayer } from "../network.ts";
import { type PlainStack, plainSchema, plainStack } from "./plain-stack.ts";

export const gqaSchema = plainSchema.extend({
  num_key_value_heads: headCount.optional(),
  head_dim: headWidth.optional(),
  rope_interleaved: z.boolean().default(false),
});

export interface GqaStack
  extends Omit<PlainStack, "rope" | "attention" | "hasBiases">,
    Pick<GqaConfig, "norms" | "isGated" | "hasSinks" | "isInterleaved"> {
  /** The factor on attention scores. The default is 1 / sqrt(head width). */
  attentionScale?: number;
  /** The default `partial_rotary_factor`, for a family that may rotate only part of each head. */
  rotaryShare?: number;
  /** Builds a layer's attention, for a family whose layers differ. */
  attention?(b: Builder, index: number, usual: GqaConfig): Sublayer;
}

export type GqaStackConfig = Omit<z.output<typeof gqaSchema>, "layer_types" | "intermediate_size">;

export function gqaStack(b: Builder, c: GqaStackConfig, stack: GqaStack): Definition {
  const { hidden_size: hidden, num_attention_heads: heads, num_key_value_heads: kvHeads = heads } = c;
  const dim = c.head_dim ?? Math.floor(hidden / heads);
  refuse(b.source, {
    rope_interleaved: c.rope_interleaved,
    [`a head width of ${dim}`]: dim % 2 !== 0 || !headWidth.safeParse(dim).success,
    "a num_key_value_heads that does not divide num_attention_heads": heads % kvHeads !== 0,
  });
  const rope = new Rope(dim, c, b.source, stack.rotaryShare);
  const usual: GqaConfig = {
    normStyle: { eps: c.rms_norm_eps },
    ...stack,
    hidden,
    heads,
    kvHeads,
    dim,
    rope,
    scale: stack.attentionScale ?? 1 / Math.sqrt(dim),
    hasBiases: c.attention_bias,
  };
  const attention = (b: Builder, index: number): Sublayer => stack.attention?.(b, index, usual) ?? gqa(b, usual);
  return plainStack(b, c, { ...stack, rope, attention, hasBiases: true });
}
