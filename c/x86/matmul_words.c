// Products of any format with many tokens, in 16-bit integers. A tile of weights is made once, and used for all tokens.
// Each lane is a row, and holds two of its columns, which meet a broadcast pair of a token's words.

#define ROW_VECTORS (WORD_ROWS / LANES)
#define WORD_TOKENS (12 / ROW_VECTORS) // whose sums fit the registers

// tile[pair of columns][row] = the first `cols` columns of WORD_ROWS rows of words
INLINE void rows_into_lanes(vi *tile, const i16 *words, i64 cols) {
  for (int v = 0; v < ROW_VECTORS; v++) {
    const f32 *rows[LANES];
    UNROLL
    for (int lane = 0; lane < LANES; lane++) rows[lane] = (const f32 *)(words + (v * LANES + lane) * WORD_STRIDE);
    for (i64 pair = 0; pair < cols / 2; pair += 4) {
      vf four[4];
      rows_to_lanes(four, rows, pair);
      EACH_OF_FOUR(j) tile[(pair + j) * ROW_VECTORS + v] = (vi)four[j];
    }
  }
}

// sums[t] += the tile . x[t]
INLINE void word_tile(f32 *sums, const vi *w, const f32 *w_scales, const u8 *x, const u8 *x_scales, i64 x_bytes,
                      i64 cols, int tokens) {
  vi sum[WORD_TOKENS][ROW_VECTORS] = {{{0}}};
  for (const u8 *end = x + 2 * cols; x < end; x += 4, w += ROW_VECTORS) {
    vi weights[ROW_VECTORS];
    UNROLL
    for (int v = 0; v < ROW_VECTORS; v++) weights[v] = w[v];
    EACH_TOKEN(t, tokens) {
      vi pair = vi_splat((i32)load_u32(x + t * x_bytes));
      UNROLL
      for (int v = 0; v < ROW_VECTORS; v++) sum[t][v] = in_order(dot_words(sum[t][v], weights[v], pair));
    }
  }
  EACH_TOKEN(t, tokens) {
    UNROLL
    for (int v = 0; v < ROW_VECTORS; v++) {
      f32 *at = sums + t * BLOCK + v * LANES;
      vf scale = vf_load(w_scales + v * LANES) * *(const f32 *)(x_scales + t * x_bytes);
      vf_store(at, vf_fma(vi_to_float(sum[t][v]), scale, vf_load(at)));
    }
  }
}

// A task is at most BLOCK rows, and starts on a block of codes.
KERNEL(multiply_words, ProductArgs) {
  Share s = rows_of(a, task);
  if (s.from >= s.to) return;
  const Matrix *m = &s.p->w;
  i64 tokens = s.p->tokens, x_bytes = s.p->packed_stride;
  i16 *words = carve(&scratch, 2 * WORD_ROWS * WORD_STRIDE);
  vi *tile = carve(&scratch, 2 * WORD_ROWS * RUN);
  f32 *scales = carve(&scratch, 4 * WORD_ROWS), *floats = carve(&scratch, 4 * RUN);
  f32 *sums = carve(&scratch, 4 * MAX_TOKENS * BLOCK);
  fill_row(sums, 0, tokens * BLOCK);
  prefetch_weights(m, s.from, s.to - s.from, 0, MIN(RUN, m->cols));
  for (i64 from = 0; from < m->cols; from += RUN)
    for (i64 row = s.from; row < s.to; row += WORD_ROWS) {
      i64 rows = MIN(WORD_ROWS, s.to - row), count = MIN(RUN, m->cols - from), cols = ROUND_UP(count, DIM);
      if (from + RUN < m->cols) prefetch_weights(m, row, rows, from + RUN, MIN(RUN, m->cols - from - RUN));
      word_weights(words, scales, m, row, rows, from, count, floats);
      rows_into_lanes(tile, words, cols);
      for (i64 t = 0, step; t < tokens; t += step) {
        const u8 *x = (const u8 *)(token_words(s.p, t) + from),
                 *x_scales = (const u8 *)(token_scales(s.p, t) + from / RUN);
        f32 *at = sums + t * BLOCK + row - s.from;
        step = tokens - t >= WORD_TOKENS ? WORD_TOKENS : tokens - t >= 4 ? 4 : tokens - t >= 2 ? 2 : 1;
        if (step == WORD_TOKENS)
          word_tile(at, tile, scales, x, x_scales, x_bytes, cols, WORD_TOKENS);
        else if (step == 4)
          word_tile(at, tile, scales, x, x_scales, x_bytes, cols, 4);
        else if (step == 2)
          word_tile(at, tile, scales, x, x_scales, x_bytes, cols, 2);
        else
          word_tile(at, tile, scales, x, x_scales, x_bytes, cols, 1);
      }
    }
  for (i64 t = 0; t < tokens; t++) scale_row(ROW(s.p->out, t) + s.from, sums + t * BLOCK, 1, s.to - s.from);
}
