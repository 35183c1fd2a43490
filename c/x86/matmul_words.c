// Products of any format with many tokens, in 16-bit integers. A tile of weights is made once, and used for all tokens.

// sums[t][0..4] += four rows of the tile . x[t]. Where the tile is stale, x is zero.
INLINE void word_tile(f32 *sums, const i16 *w, const f32 *w_scales, const i16 *x, const f32 *x_scale, i64 x_bytes,
                      i64 cols, int tokens) {
  vi sum[TILE_TOKENS][4] = {{{0}}};
  for (i64 k = 0; k < cols; k += WORDS) {
    vi values[TILE_TOKENS];
    UNROLL
    for (int t = 0; t < tokens; t++) values[t] = vi_load(x + t * x_bytes / 2 + k);
    UNROLL
    for (int r = 0; r < 4; r++) {
      vi weights = vi_load(w + r * WORD_STRIDE + k);
      UNROLL
      for (int t = 0; t < tokens; t++) sum[t][r] = dot_words(sum[t][r], weights, values[t]);
    }
  }
  UNROLL
  for (int t = 0; t < tokens; t++) {
    f32x4 four;
    vf_sum4((f32 *)&four, vi_to_float(sum[t][0]), vi_to_float(sum[t][1]), vi_to_float(sum[t][2]),
            vi_to_float(sum[t][3]));
    *(f32x4 *)(sums + t * BLOCK) += four * *(const f32x4 *)w_scales * x_scale[t * x_bytes / 4];
  }
}

// A task is at most BLOCK rows, and starts on a block of codes.
KERNEL(multiply_words, ProductArgs) {
  Share s = rows_of(a, task);
  if (s.from >= s.to) return;
  const Matrix *m = &s.p->w;
  i64 tokens = s.p->tokens, x_bytes = s.p->packed_stride;
  i16 *tile = carve(&scratch, 2 * WORD_ROWS * WORD_STRIDE);
  f32 *scales = carve(&scratch, 4 * WORD_ROWS), *floats = carve(&scratch, 4 * RUN);
  f32 *sums = carve(&scratch, 4 * MAX_TOKENS * BLOCK);
  fill_row(sums, 0, tokens * BLOCK);
  prefetch_weights(m, s.from, s.to - s.from, 0, MIN(RUN, m->cols));
  for (i64 from = 0; from < m->cols; from += RUN)
    for (i64 row = s.from; row < s.to; row += WORD_ROWS) {
      i64 rows = MIN(WORD_ROWS, s.to - row), count = MIN(RUN, m->cols - from), cols = ROUND_UP(count, WORDS);
      if (from + RUN < m->cols) prefetch_weights(m, row, rows, from + RUN, MIN(RUN, m->cols - from - RUN));
      word_weights(tile, scales, m, row, rows, from, count, floats);
      for (i64 t = 0, step; t < tokens; t += step) {
        const i16 *x = token_words(s.p, t) + from;
        const f32 *x_scale = token_scales(s.p, t) + from / RUN;
        step = tokens - t >= TILE_TOKENS ? TILE_TOKENS : tokens - t >= 2 ? 2 : 1;
        for (i64 r = 0; r < rows; r += 4) {
          f32 *at = sums + t * BLOCK + row - s.from + r;
          const i16 *w = tile + r * WORD_STRIDE;
          if (step == TILE_TOKENS)
            word_tile(at, w, scales + r, x, x_scale, x_bytes, cols, TILE_TOKENS);
          else if (step == 2)
            word_tile(at, w, scales + r, x, x_scale, x_bytes, cols, 2);
          else
            word_tile(at, w, scales + r, x, x_scale, x_bytes, cols, 1);
        }
      }
    }
  for (i64 t = 0; t < tokens; t++) scale_row(ROW(s.p->out, t) + s.from, sums + t * BLOCK, 1, s.to - s.from);
}
