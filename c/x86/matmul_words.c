// Products of any format with many tokens, in 16-bit integers. A tile of weights is made once, and used for all tokens.
// Each lane is a row, and holds two of its columns, which meet a broadcast pair of a token's words.
// With VNNI, RVQ goes the same way in bytes, four columns to a lane.

#define ROW_VECTORS (WORD_ROWS / LANES)
#define WORD_TOKENS 6 // whose sums fit the registers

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

// sums[t] += the tile . x[t], over `length` bytes of x that share a scale. In bytes, a ByteStep is at `x_scales`.
INLINE void tile_step(f32 *sums, const vi *w, const f32 *w_scales, const u8 *x, const u8 *x_scales, i64 x_bytes,
                      i64 length, int tokens, int in_bytes) {
  vi sum[WORD_TOKENS][ROW_VECTORS];
  const u8 *starts[WORD_TOKENS];
  EACH_TOKEN(t, tokens) {
    starts[t] = x + t * x_bytes;
    __asm__("" : "+r"(starts[t])); // or clang derives each from the last, in every round of the loop
    UNROLL
    for (int v = 0; v < ROW_VECTORS; v++)
      sum[t][v] = vi_splat(in_bytes ? ((const ByteStep *)(x_scales + t * x_bytes))->bias : 0);
  }
  for (i64 at = 0; at < length; at += 4, w += ROW_VECTORS) {
    vi weights[ROW_VECTORS];
    UNROLL
    for (int v = 0; v < ROW_VECTORS; v++) weights[v] = w[v];
    EACH_TOKEN(t, tokens) {
      vi columns = vi_splat((i32)load_u32(starts[t] + at));
      UNROLL
      for (int v = 0; v < ROW_VECTORS; v++)
        sum[t][v] = in_order(in_bytes ? dot_nibbles(sum[t][v], weights[v], columns)
                                      : dot_words(sum[t][v], weights[v], columns));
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

// sums[t] += the tile . x[first + t, from : from + cols]
INLINE void tile_product(f32 *sums, const vi *w, const f32 *w_scales, const Product *p, i64 first, i64 from, i64 cols,
                         int tokens, int in_bytes) {
  i64 x_bytes = p->packed_stride;
  if (!in_bytes) {
    const u8 *x = (const u8 *)(token_words(p, first) + from),
             *scale = (const u8 *)(token_scales(p, first) + from / RUN);
    tile_step(sums, w, w_scales, x, scale, x_bytes, 2 * cols, tokens, 0);
    return;
  }
  const u8 *x = token_bytes(p, first) + from;
  const ByteStep *step = token_steps(p, first) + from / BYTE_STEP;
  for (i64 i = 0; i < cols; i += BYTE_STEP, step++)
    tile_step(sums, w + i / 4 * ROW_VECTORS, w_scales, x + i, (const u8 *)step, x_bytes, BYTE_STEP, tokens, 1);
}

// The same for all tokens, in even shares: a step with few tokens would wait for its sums.
INLINE void tile_products_in(f32 *sums, const vi *w, const f32 *w_scales, const Product *p, i64 from, i64 cols,
                             int in_bytes) {
  for (i64 t = 0, steps = CEIL_DIV(p->tokens, WORD_TOKENS), step; steps > 0; t += step, steps--) {
    step = p->tokens - t > 3 * WORD_TOKENS ? WORD_TOKENS : CEIL_DIV(p->tokens - t, steps);
#define TOKENS_CASE(tokens)                                                                                            \
  case tokens: tile_product(sums + t * BLOCK, w, w_scales, p, t, from, cols, tokens, in_bytes); break;
    switch (step) { TOKENS_CASE(1) TOKENS_CASE(2) TOKENS_CASE(3) TOKENS_CASE(4) TOKENS_CASE(5) TOKENS_CASE(6) }
  }
}

static void tile_products(f32 *sums, const vi *w, const f32 *w_scales, const Product *p, i64 from, i64 cols,
                          int in_bytes) {
  if (VNNI && in_bytes)
    tile_products_in(sums, w, w_scales, p, from, cols, 1);
  else
    tile_products_in(sums, w, w_scales, p, from, cols, 0);
}

// A task is at most BLOCK rows, and starts on a block of codes.
INLINE void multiply_tiles(const ProductArgs *a, i64 task, u8 *scratch, int in_bytes) {
  Share s = rows_of(a, task);
  const Matrix *m = &s.p->w;
  i64 tokens = s.p->tokens;
  i16 *words = carve(&scratch, 2 * WORD_ROWS * WORD_STRIDE);
  vi *tile = carve(&scratch, 2 * WORD_ROWS * RUN);
  f32 *scales = carve(&scratch, 4 * WORD_ROWS), *floats = carve(&scratch, 4 * RUN);
  f32 *sums = carve(&scratch, 4 * MAX_TOKENS * BLOCK);
  fill_row(sums, 0, tokens * BLOCK);
  prefetch_weights(m, s.from, s.to - s.from, 0, MIN(RUN, m->cols));
  for (i64 from = 0; from < m->cols; from += RUN)
    for (i64 row = s.from; row < s.to; row += WORD_ROWS) {
      i64 rows = MIN(WORD_ROWS, s.to - row), count = MIN(RUN, m->cols - from);
      i64 cols = ROUND_UP(count, in_bytes ? BYTE_STEP : DIM);
      if (from + RUN < m->cols) prefetch_weights(m, row, rows, from + RUN, MIN(RUN, m->cols - from - RUN));
      word_weights(words, scales, m, row, rows, from, count, floats);
      if (in_bytes) weight_bytes(words, scales, count);
      rows_into_lanes(tile, words, in_bytes ? cols / 2 : cols);
      tile_products(sums + row - s.from, tile, scales, s.p, from, cols, in_bytes);
    }
  for (i64 t = 0; t < tokens; t++) scale_row(ROW(s.p->out, t) + s.from, sums + t * BLOCK, 1, s.to - s.from);
}

KERNEL(multiply_words, ProductArgs) { multiply_tiles(a, task, scratch, 0); }

KERNEL(pack_rvq_tiles, ProductArgs) {
  Share s = tokens_of(a, task);
  for (i64 t = s.from; t < s.to; t++)
    for (i64 from = 0, step = VNNI ? BYTE_STEP : RUN; from < s.p->w.cols; from += step) {
      i64 count = MIN(step, s.p->w.cols - from);
      const f32 *x = hadamard_vectors((f32 *)scratch, input_row(s.p, t) + from, count);
      if (VNNI)
        token_steps(s.p, t)[from / step] = activation_bytes(token_bytes(s.p, t) + from, x, count);
      else
        token_scales(s.p, t)[from / step] = to_words(token_words(s.p, t) + from, x, count);
    }
}

#if !VNNI // with it, paired_tiles.c has this kernel
KERNEL(multiply_rvq_tiles, ProductArgs) { multiply_words(a, task, scratch); }
#endif
