// Products in 16-bit integers: Q8G for a few tokens, and any format for many.
// Runs of RUN values are scaled by their L2 norm, so by Cauchy-Schwarz no sum can overflow, outliers or not.

#define RUN 512
#define WORD_NORM 32000.0f // a run of codebook words may have twice this norm
#define WORD_ROWS 16       // in a tile
#define WORD_STRIDE (RUN + 32)
#define WORDS (2 * LANES) // in a vector

// Writes x / scale, padded with zeros to a whole GROUP, and returns the scale.
static f32 to_words(i16 *out, const f32 *x, i64 n) {
  f32 scale = square_root(dot(x, x, n)) / WORD_NORM, inverse = scale > 1e-20f ? 1 / scale : 0;
  for (i64 i = 0; i < ROUND_UP(n, GROUP); i += WORDS) {
    vf first = vf_load_n(x + i, n - i) * inverse, second = vf_load_n(x + i + LANES, n - i - LANES) * inverse;
    vi_store(out + i, narrow_to_words(vf_to_int(first), vf_to_int(second)));
  }
  return scale;
}

// A packed token is its words, then one scale for each run.
INLINE i16 *token_words(const Product *p, i64 token) { return (i16 *)(p->packed + token * p->packed_stride); }
INLINE f32 *token_scales(const Product *p, i64 t) { return (f32 *)(token_words(p, t) + ROUND_UP(p->w.cols, GROUP)); }

KERNEL(pack_words, ProductArgs) {
  Share s = tokens_of(a, task);
  for (i64 t = s.from; t < s.to; t++)
    for (i64 from = 0; from < s.p->w.cols; from += RUN)
      token_scales(s.p, t)[from / RUN] =
          to_words(token_words(s.p, t) + from, input_row(s.p, t) + from, MIN(RUN, s.p->w.cols - from));
}

// Q8G straight from memory. Four distant rows are read at once, which keeps more cache misses in flight.
KERNEL(multiply_q8, ProductArgs) {
  Share s = rows_of(a, task);
  const Matrix *m = &s.p->w;
  i64 groups = CEIL_DIV(m->cols, GROUP), apart = CEIL_DIV(s.to - s.from, 4);
  for (i64 first = s.from; first < s.from + apart; first++)
    for (i64 t = 0; t < s.p->tokens; t++) {
      const i16 *x = token_words(s.p, t);
      const f32 *x_scales = token_scales(s.p, t);
      i64 row[4];
      vf total[4] = {{0}};
      for (int r = 0; r < 4; r++) row[r] = MIN(first + r * apart, s.to - 1);
      for (i64 g = 0; g < groups; g++) {
        UNROLL
        for (int r = 0; r < 4; r++) {
          const u8 *w = m->data + (row[r] * groups + g) * GROUP;
          vi sum = {0};
          prefetch_bytes(w + STREAM_AHEAD, GROUP);
          UNROLL
          for (int k = 0; k < GROUP; k += WORDS)
            sum = dot_words(sum, load_bytes_as_words(w + k), vi_load(x + g * GROUP + k));
          f32 scale = load_half(m->scales, row[r] * groups + g) * x_scales[g / (RUN / GROUP)];
          total[r] = vf_fma(vi_to_float(sum), vf_splat(scale), total[r]);
        }
      }
      f32 four[4];
      vf_sum4(four, total[0], total[1], total[2], total[3]);
      for (int r = 0; r < 4; r++) ROW(s.p->out, t)[row[r]] = four[r];
    }
}

// Sums each vector's codewords. The rows past a matrix's end are padding in the record, so all WORD_ROWS are there.
INLINE void expand_codes(i16 *tile, const Matrix *m, const u8 *codes, i64 vectors, i64 stages, i64 index_bits) {
  const Codebook *books = m->books;
  i64 bytes = stages * index_bits / 8;
  for (i64 v = 0; v < vectors; v++, codes += BLOCK * bytes, tile += DIM) {
    UNROLL
    for (int r = 0; r < WORD_ROWS; r++) {
      i16x8 sum = {0};
      for (i64 s = 0; s < stages; s++) sum += *(const i16x8 *)books[s].words[code_of(codes + r * bytes, s, index_bits)];
      *(i16x8 *)(tile + r * WORD_STRIDE) = sum;
    }
  }
}

// tile[r] * scales[r] = W[row + r, from : from + count]. Rows past `rows` get a scale of zero.
static void word_weights(i16 *tile, f32 *scales, const Matrix *m, i64 row, i64 rows, i64 from, i64 count, f32 *floats) {
  fill_row(scales, 0, WORD_ROWS);
  if (m->format != RVQ) {
    for (i64 r = 0; r < rows; r++) {
      decode_row(floats, m, row + r, from, count);
      scales[r] = to_words(tile + r * WORD_STRIDE, floats, count);
    }
    return;
  }
  const u8 *codes = codes_at(m, row, from / DIM);
  if (m->index_bits == 6)
    expand_codes(tile, m, codes, count / DIM, 4, 6);
  else if (m->stages == 3)
    expand_codes(tile, m, codes, count / DIM, 3, 8);
  else if (m->stages == 4)
    expand_codes(tile, m, codes, count / DIM, 4, 8);
  else
    expand_codes(tile, m, codes, count / DIM, m->stages, 8);
  for (i64 r = 0; r < rows; r++) scales[r] = load_half(m->scales, row + r) * m->books->word_scale;
}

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
