// The absorbed form of MLA moves each head's key matrix onto its query, so that queries meet the cached latents
// directly.

#define ABSORB_COLS GROUP

typedef struct {
  Rows out, q; // [tokens][heads][rank + shared], [tokens][heads][own + shared]
  Matrix kv;   // [heads][own + value rows][rank]
  i64 tokens, own, shared, rows_per_head;
} AbsorbArgs;

// out[t][0 .. 4 LANES] = sum over i of q[t][i] * keys[i]
INLINE void absorb_tile(f32 *out, i64 out_stride, const f32 *q, i64 q_stride, const f32 *keys, i64 own, i64 cols,
                        int tokens) {
  vf sum[2][4];
  UNROLL
  for (int t = 0; t < tokens; t++) sum[t][0] = sum[t][1] = sum[t][2] = sum[t][3] = vf_splat(0);
  for (i64 i = 0; i < own; i++, keys += ABSORB_COLS + 16) {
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

// One head to a task: out = (K^T q[0 : own], q[own : own + shared]).
KERNEL(absorb, AbsorbArgs) {
  i64 rank = a->kv.cols, first_row = task * a->rows_per_head;
  const f32 *q = a->q.data + task * (a->own + a->shared);
  f32 *out = a->out.data + task * (rank + a->shared), *keys = (f32 *)scratch;
  prefetch_weights(&a->kv, first_row, a->own, 0, MIN(rank, ABSORB_COLS));
  for (i64 from = 0; from < rank; from += ABSORB_COLS) {
    i64 count = MIN(ABSORB_COLS, rank - from);
    for (i64 i = 0; i < a->own; i++) {
      if (SIMD && from + count < rank) prefetch_weights(&a->kv, first_row + i, 1, from + count, ABSORB_COLS);
      decode_row(keys + i * (ABSORB_COLS + 16), &a->kv, first_row + i, from, count);
    }
    for (i64 j = 0; j < count; j += 4 * LANES)
      for (i64 t = 0; t < a->tokens; t += 2) {
        f32 *at = out + t * a->out.stride + from + j;
        if (t + 1 < a->tokens)
          absorb_tile(at, a->out.stride, q + t * a->q.stride, a->q.stride, keys + j, a->own, count - j, 2);
        else
          absorb_tile(at, a->out.stride, q + t * a->q.stride, a->q.stride, keys + j, a->own, count - j, 1);
      }
  }
  for (i64 t = 0; t < a->tokens; t++)
    scale_row(out + t * a->out.stride + rank, q + t * a->q.stride + a->own, 1, a->shared);
}
