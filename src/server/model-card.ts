// /v1/models, which describes the one model in OpenAI's shape and Anthropic's at once.

import type { Model } from "../index.ts";
import { HttpError } from "./errors.ts";
import type { RouteTable } from "./router.ts";

/** The names that Anthropic, vLLM, OpenRouter and Groq give the context length. A reply may take all of it. */
const CONTEXT_FIELDS = ["max_input_tokens", "max_tokens", "max_model_len", "context_length", "context_window"];

export function modelRoutes({ info, plan }: Model, id: string, started: number): RouteTable {
  const waste = {
    n_layers: info.layers,
    n_experts: info.experts,
    top_k: info.expertsPerToken,
    hidden: info.hidden,
    ctx_max: plan.maxContext,
    params_total: info.parameters,
    params_active: info.activeParameters,
    arch: info.arch,
    quant_summary: info.quantization,
  };
  const card = {
    id,
    object: "model",
    created: started,
    owned_by: "waste",
    type: "model",
    display_name: id,
    created_at: new Date(1000 * started).toISOString(),
    ...Object.fromEntries(CONTEXT_FIELDS.map((field) => [field, plan.maxContext])),
    waste,
  };
  const list = { object: "list", data: [card], has_more: false, first_id: id, last_id: id };
  return {
    "/v1/models": { GET: () => Response.json(list) },
    "/v1/models/(.+)": {
      GET(_, name) {
        if ([id, encodeURIComponent(id), encodeURI(id)].includes(name)) return Response.json(card);
        throw new HttpError(404, `the only model here is ${id}`, { code: "model_not_found" });
      },
    },
  };
}
