// The names that the manual of commit 069a7bd shows. Programs may depend on these, and on nothing else.

const words = (text) => text.trim().split(/\s+/);
const under = (parent, text) => words(text).map((name) => `${parent}.${name}`);

export const EXPORTS = words(`
  Model ModelFiles plan chat Reply chatFormat openTokenizer checkPrompt checkTextLength mostCharacters saveConversation
  loadConversation readImage imageSize imageSettings placeImages readDocument KNOWN_MODELS convert pull
  estimateConversion synth verify repair weightError perplexity recordTasks listModels findModel removeModel forget
  VERSION VERSION_NUMBER buildInfo usableTiers machineRam WasteError`);

export const MEMBERS = {
  Model: words("session statistics preload saveUsage close info plan tokenizer"),
  ModelFiles: words("info plan tokenizer codebooks sampling planAt"),
  Session: words("eval score generate keep save load reset close"),
  Reply: words("whole message usage finishReason"),
  Tokenizer: words("encode encodeMarkup encodeRaw"),
};

export const COMMANDS = words(`
  run chat forget serve batch eval tokenize detokenize info show plan bench pull convert list ls rm verify perplexity
  synth doctor completions version`);

export const FLAGS = words(`
  acceptance against allow-host allow-local-images allow-no-key api-key batch budget cache calibrate continue cores cors
  cpus ctx dir disk-rate draft dry-run effort exact experts experts-per-token file frequency-penalty hit-rate host ids
  image image-tokens json kernels layers learn logit-bias logprobs max-tokens memory-rate min-p mirror n no-calibrate
  no-speculate no-state-cache no-thinking no-verify out parallel plain prefer-cached presence-penalty prompt queue quiet
  raw reclaim repair repeat-penalty repeats replay revision save schema seed source sparse state-cache stop svg sweep
  system temp think think-tokens threads top-k top-p trace trunk vision vocab`);

const SIZES = "disk_bytes minimum_bytes floor_bytes recommended_bytes";
const READS = "experts_hit experts_missed bytes_read";
const DRAFTS = "drafted accepted bytes_read_per_token";

/** What each command prints with `--json`, as paths. A 0 stands for a list's first item. */
export const JSON_FIELDS = {
  run: [
    ...words(`text ids logprobs tokens finish_reason prompt_tokens reused_tokens prefill_tok_per_s tok_per_s direct_io
      kernels bytes_read_by_drive ${READS} ${DRAFTS}`),
    ...under("decode", READS),
  ],
  batch: words("items resumed errors cut_short empty skipped parallel seconds tokens bytes_read"),
  eval: [...words("prompt_tokens vocab"), ...under("top.0", "id logit prob")],
  tokenize: words("n ids"),
  detokenize: words("text"),
  info: [
    ...words(`engine arch layers experts top_k hidden vocab params_total params_active quantization codebooks
      expert_cache_bytes format_version synthetic max_context disk_bytes tools thinking images`),
    ...under("calibration", "text tokens"),
    ...under("output_error", "mean layers first_tokens lost"),
  ],
  "plan CHECKPOINT": [
    ...words(`ctx max_ctx batch trunk_bytes state_bytes attention_cache_bytes scratch_bytes min_expert_cache
      working_set_bytes physical_ram_bytes usable_ram_bytes budget_bytes expert_cache_bytes streamed_layers
      streamed_bytes_per_token ${SIZES}`),
    ...under("formats.0", `experts trunk default forecast_tokens_per_second ${SIZES}`),
    ...under("verdict", "fits forecast_tokens_per_second advice"),
  ],
  "bench MODEL": [
    ...words(`tokens tok_per_s ${READS} prefill_tok_per_s direct_io kernels threads repeats synthetic load_seconds
      peak_memory_bytes budget_bytes weight_bytes_per_token memory_bytes_per_s disk_bytes_per_s`),
    ...under("prefill", "lookahead_accuracy seconds_per_token"),
    ...under("decode", "lookahead_accuracy seconds_per_token"),
    ...under("speculative", DRAFTS),
  ],
  "bench --sweep": words("sweep synthetic points"),
  "bench --replay": words("tokens layers experts points speculation"),
  "convert --dry-run": words("estimated_seconds"),
  pull: words("path quantization format_version calibration output_error"),
  list: words("models"),
  verify: words("ok tensors records bytes checksums damage repaired weight_error"),
  perplexity: words("tokens ctx perplexity against_perplexity kl_divergence top1_agreement"),
  version: words("version kernels usable_kernels arch"),
};

export const RESULT_FIELDS = words(
  "id text finish_reason prompt_tokens reused_tokens tokens input_digest model_digest",
);
export const TRACE_FIELDS = words("tok layers weights token sequence position");

export const GET_ROUTES = words("/health /metrics /v1/models /v1/models/version-0");
export const POST_ROUTES = words(
  "/v1/chat/completions /v1/completions /v1/responses /v1/messages /v1/messages/count_tokens",
);
