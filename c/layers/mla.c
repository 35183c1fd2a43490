// The absorbed form of MLA moves each head's key matrix onto its query, so that queries meet the cached latents
// directly.

#define ABSORB_COLS GROUP

typedef struct {
  Rows out, q; // [tokens][heads][rank + rope_dim], [tokens][heads][nope_dim + rope_dim]
  Matrix kv;   // [heads][nope_dim + value rows][rank]
  i64 tokens, nope_dim, rope_dim, rows_per_head;
} AbsorbArgs;

// out[t][0 .. 4 LANES] = sum over i of q[t][i] * keys[i]
INLINE void absorb_tile(f32 *out, i64 out_stride, const f32 *q, i64 q_stride, const f32 *keys, i64 nope_dim, i64 cols,
                        int tokens) {
  vf sum[2][4];
  UNROLL
  for (int t = 0; t < tokens; t++) sum[t][0] = sum[t][1] = sum[t][2] = sum[t][3] = vf_splat(0);
  for (i64 i = 0; i < nope_dim; i++, keys += ABSORB_COLS + 16) {
    UNROLL
    for (int t = 0; t < tokens; t++) {
      UNROLL
      for (int j = 0; j < 4; j++)
        sum[t][j] = vf_fma(vf_splat(q[t * q_stride + i]), vf_load(keys + j * LANES), sum[t][j]);
    }
  }
  UNROLL
  for (int t = 0; t < tokens; t++) {
    UNROLL
    for (int j = 0; j < 4; j++)
      if (j * LANES < cols) vf_store_n(out + t * out_stride + j * LANES, sum[t][j], cols - j * LANES);
  }
}

// out[t] = K^T q[t], a tile of columns at a time, so that the tokens share its decoding.
static void absorb_many(f32 *out, const f32 *q, const AbsorbArgs *a, i64 first_row, f32 *keys) {
  i64 rank = a->kv.cols;
  prefetch_weights(&a->kv, first_row, a->nope_dim, 0, MIN(rank, ABSORB_COLS));
  for (i64 from = 0; from < rank; from += ABSORB_COLS) {
    i64 count = MIN(ABSORB_COLS, rank - from);
    for (i64 i = 0; i < a->nope_dim; i++) {
      if (SIMD && from + count < rank) prefetch_weights(&a->kv, first_row + i, 1, from + count, ABSORB_COLS);
      decode_row(keys + i * (ABSORB_COLS + 16), &a->kv, first_row + i, from, count);
    }
    for (i64 j = 0; j < count; j += 4 * LANES)
      for (i64 t = 0; t < a->tokens; t += 2) {
        f32 *at = out + t * a->out.stride + from + j;
        if (t + 1 < a->tokens)
          absorb_tile(at, a->out.stride, q + t * a->q.stride, a->q.stride, keys + j, a->nope_dim, count - j, 2);
        else
          absorb_tile(at, a->out.stride, q + t * a->q.stride, a->q.stride, keys + j, a->nope_dim, count - j, 1);
      }
  }
}

// The same sums for one token, with K read in the order in which it lies, four rows at a time.
static void absorb_one(f32 *out, const f32 *q, const AbsorbArgs *a, i64 first_row, f32 *keys) {
  i64 rank = a->kv.cols, stride = ROUND_UP(rank, GROUP) + 16;
  f32 *sums = keys + 4 * stride;
  fill_row(sums, 0, stride);
  prefetch_weights(&a->kv, first_row, 8, 0, rank);
  for (i64 i = 0; i < a->nope_dim; i += 4) {
    vf factors[4];
    prefetch_weights(&a->kv, first_row + i + 8, 4, 0, rank);
    for (int r = 0; r < 4; r++) {
      decode_row(keys + r * stride, &a->kv, first_row + i + r, 0, rank);
      factors[r] = vf_splat(q[i + r]);
    }
    for (i64 j = 0; j < rank; j += LANES) {
      vf sum = vf_load(sums + j);
      UNROLL
      for (int r = 0; r < 4; r++) sum = vf_fma(factors[r], vf_load(keys + r * stride + j), sum);
      vf_store(sums + j, sum);
    }
  }
  scale_row(out, sums, 1, rank);
}

// One head to a task: out = (K^T q[0 : nope_dim], q[nope_dim : nope_dim + rope_dim]).
KERNEL(absorb, AbsorbArgs) {
  i64 rank = a->kv.cols;
  const f32 *q = a->q.data + task * (a->nope_dim + a->rope_dim);
  f32 *out = a->out.data + task * (rank + a->rope_dim);
  if (a->tokens == 1 && a->nope_dim % 4 == 0)
    absorb_one(out, q, a, task * a->rows_per_head, (f32 *)scratch);
  else
    absorb_many(out, q, a, task * a->rows_per_head, (f32 *)scratch);
  for (i64 t = 0; t < a->tokens; t++)
    scale_row(out + t * a->out.stride + rank, q + t * a->q.stride + a->nope_dim, 1, a->rope_dim);
}
