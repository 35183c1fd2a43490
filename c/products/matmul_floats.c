// Products in f32, for every format: the exact precision. A tile of weights is decoded, then used for all tokens.
// Each output is summed in one fixed order, whatever the other rows and tokens are.

#define FLOAT_COLS 256 // in a tile
#define FLOAT_ROWS 16
#define FLOAT_STRIDE (FLOAT_COLS + 16)

// Each row, padded with zeros to a whole GROUP.
KERNEL(pack_floats, ProductArgs) {
  Share s = tokens_of(a, task);
  i64 cols = s.p->w.cols;
  for (i64 t = s.from; t < s.to; t++) {
    f32 *packed = (f32 *)(s.p->packed + t * s.p->packed_stride);
    scale_row(packed, input_row(s.p, t), 1, cols);
    fill_row(packed + cols, 0, ROUND_UP(cols, GROUP) - cols);
  }
}

// sums[t][0..4] += four rows of the tile . x[t]
INLINE void float_tile(f32 *sums, const f32 *w, const f32 *x, i64 x_stride, i64 cols, int tokens) {
  vf sum[TILE_TOKENS][4];
  UNROLL
  for (int t = 0; t < tokens; t++) sum[t][0] = sum[t][1] = sum[t][2] = sum[t][3] = vf_splat(0);
  for (i64 k = 0; k < cols; k += LANES) {
    vf w0 = vf_load(w + k), w1 = vf_load(w + FLOAT_STRIDE + k);
    vf w2 = vf_load(w + 2 * FLOAT_STRIDE + k), w3 = vf_load(w + 3 * FLOAT_STRIDE + k);
    UNROLL
    for (int t = 0; t < tokens; t++) {
      vf value = vf_load(x + t * x_stride + k), *s = sum[t];
      s[0] = vf_fma(w0, value, s[0]), s[1] = vf_fma(w1, value, s[1]);
      s[2] = vf_fma(w2, value, s[2]), s[3] = vf_fma(w3, value, s[3]);
    }
  }
  UNROLL
  for (int t = 0; t < tokens; t++) {
    f32 four[4];
    vf_sum4(four, sum[t][0], sum[t][1], sum[t][2], sum[t][3]);
    for (int r = 0; r < 4; r++) sums[t * BLOCK + r] += four[r];
  }
}

// A task is at most BLOCK rows.
KERNEL(multiply_floats, ProductArgs) {
  Share s = rows_of(a, task);
  const Matrix *m = &s.p->w;
  i64 tokens = s.p->tokens, x_stride = s.p->packed_stride / 4;
  f32 *tile = carve(&scratch, 4 * FLOAT_ROWS * FLOAT_STRIDE), *sums = carve(&scratch, 4 * MAX_TOKENS * BLOCK);
  fill_row(sums, 0, tokens * BLOCK);
  for (i64 row = s.from; row < s.to; row += FLOAT_ROWS)
    for (i64 from = 0; from < m->cols; from += FLOAT_COLS) {
      i64 rows = MIN(FLOAT_ROWS, s.to - row), count = MIN(FLOAT_COLS, m->cols - from), cols = ROUND_UP(count, LANES);
      for (i64 r = 0; r < rows; r++) {
        if (SIMD && from + FLOAT_COLS < m->cols)
          prefetch_weights(m, row + r, 1, from + FLOAT_COLS, FLOAT_COLS);
        else if (SIMD)
          prefetch_weights(m, row + FLOAT_ROWS + r, 1, 0, FLOAT_COLS);
        decode_row(tile + r * FLOAT_STRIDE, m, row + r, from, count);
      }
      fill_row(tile + rows * FLOAT_STRIDE, 0, (ROUND_UP(rows, 4) - rows) * FLOAT_STRIDE);
      for (i64 t = 0, step; t < tokens; t += step) {
        const f32 *x = (const f32 *)s.p->packed + t * x_stride + from;
        step = tokens - t >= TILE_TOKENS ? TILE_TOKENS : 1;
        for (i64 r = 0; r < rows; r += 4) {
          f32 *at = sums + t * BLOCK + row - s.from + r;
          if (step == 1)
            float_tile(at, tile + r * FLOAT_STRIDE, x, x_stride, cols, 1);
          else
            float_tile(at, tile + r * FLOAT_STRIDE, x, x_stride, cols, TILE_TOKENS);
        }
      }
    }
  for (i64 t = 0; t < tokens; t++) scale_row(ROW(s.p->out, t) + s.from, sums + t * BLOCK, 1, s.to - s.from);
}
