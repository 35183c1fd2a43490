// Products of any format with many tokens, in 8-bit integers. A vector holds eight columns of two rows, or of two
// tokens. That is the operand of i8mm's 2x2 product, and two dot products do the same where i8mm is missing.

#define PAIR_STEP 64 // columns that share an activation scale
#define STEP_VECTORS (PAIR_STEP / 8)
#define PAIR_ROWS (WORD_ROWS / 2)

#ifdef __ARM_FEATURE_MATMUL_INT8
#define TOKEN_PAIRS 4 // beside four pairs of rows, in a tile
typedef int32x4_t Square;

INLINE Square square_zero(void) { return vdupq_n_s32(0); }
INLINE Square square_add(Square sum, int8x16_t w, int8x16_t x) { return vmmlaq_s32(sum, w, x); }
INLINE vi square_total(Square sum) { return (vi)sum; }
#else
#define TOKEN_PAIRS 2
typedef struct {
  int32x4_t straight, crossed;
} Square;

INLINE Square square_zero(void) { return (Square){vdupq_n_s32(0), vdupq_n_s32(0)}; }

INLINE Square square_add(Square sum, int8x16_t w, int8x16_t x) {
  return (Square){vdotq_s32(sum.straight, w, x), vdotq_s32(sum.crossed, w, vextq_s8(x, x, 8))};
}

// (row 0 . token 0, row 0 . token 1, row 1 . token 0, row 1 . token 1), as i8mm gives them
INLINE vi square_total(Square sum) {
  vi sums = (vi)vpaddq_s32(sum.straight, sum.crossed);
  return __builtin_shufflevector(sums, sums, 0, 2, 3, 1);
}
#endif

typedef struct {
  i8 bytes[STEP_VECTORS][2][8];
  vf scales; // token 0, token 1, token 0, token 1
} PackedStep;

// A pair of tokens starts where the first one's share of `packed` does. A missing second token is zeros.
KERNEL(pack_pairs, ProductArgs) {
  Share s = tokens_of(a, task);
  for (i64 t = s.from; t < ROUND_UP(s.to, 2); t++) {
    PackedStep *out = (PackedStep *)(s.p->packed + (t - t % 2) * s.p->packed_stride);
    const f32 *row = input_row(s.p, MIN(t, s.to - 1));
    for (i64 from = 0; from < ROUND_UP(s.p->w.cols, GROUP); from += PAIR_STEP, out++) {
      i64 count = t < s.to ? MIN(PAIR_STEP, s.p->w.cols - from) : 0;
      const f32 *x = s.p->w.format == RVQ ? hadamard_vectors((f32 *)scratch, row + from, count) : row + from;
      vf values[PAIR_STEP / LANES], size = vf_splat(0);
      for (int i = 0; i < PAIR_STEP / LANES; i++) {
        values[i] = vf_load_n(x + i * LANES, count - i * LANES);
        size = vf_max(size, vf_abs(values[i]));
      }
      f32 largest = vf_largest(size), inverse = largest > 1e-30f ? 127 / largest : 0;
      for (int i = 0; i < STEP_VECTORS; i++) {
        vi words = narrow_to_words(vf_to_int(values[2 * i] * inverse), vf_to_int(values[2 * i + 1] * inverse));
        vst1_s8(out->bytes[i][t % 2], vqmovn_s16((int16x8_t)words));
      }
      out->scales[t % 2] = out->scales[t % 2 + 2] = largest / 127;
    }
  }
}

typedef struct {
  i8 bytes[PAIR_ROWS][RUN / 8][2][8];
  vf scales[PAIR_ROWS][RUN / GROUP]; // row 0, row 0, row 1, row 1
} PairTile;

INLINE void store_16_columns(PairTile *tile, i64 r, i64 vector, int8x16_t columns) {
  vst1_s8(tile->bytes[r / 2][vector][r % 2], vget_low_s8(columns));
  vst1_s8(tile->bytes[r / 2][vector + 1][r % 2], vget_high_s8(columns));
}

// A group of Q4G or Q8G, whose levels are bytes already.
INLINE f32 copy_group(PairTile *tile, i64 r, i64 g, const Matrix *m, i64 group_index) {
  i64 vector = g * (GROUP / 8);
  if (m->format == Q8G) {
    const i8 *levels = (const i8 *)m->data + group_index * GROUP;
    for (int i = 0; i < GROUP / 16; i++) store_16_columns(tile, r, vector + 2 * i, vld1q_s8(levels + 16 * i));
  } else {
    for (int i = 0; i < GROUP / 32; i++) {
      vi bytes = vi_load(m->data + group_index * (GROUP / 2) + 16 * i);
      int8x16_t even = (int8x16_t)low_nibbles(bytes) - 8, odd = (int8x16_t)high_nibbles(bytes) - 8;
      store_16_columns(tile, r, vector + 4 * i, vzip1q_s8(even, odd));
      store_16_columns(tile, r, vector + 4 * i + 2, vzip2q_s8(even, odd));
    }
  }
  return load_half(m->scales, group_index);
}

// A group of words, of which the first `count` are weights, narrowed to bytes. Returns their scale.
INLINE f32 narrow_group(PairTile *tile, i64 r, i64 g, const i16 *words, i64 count) {
  int16x8_t values[GROUP / 8], size = vdupq_n_s16(128);
  UNROLL
  for (int i = 0; i < GROUP / 8; i++) {
    values[i] = 8 * i < count ? vld1q_s16(words + 8 * i) : vdupq_n_s16(0);
    size = vmaxq_s16(size, vqabsq_s16(values[i]));
  }
  i16 factor = (i16)(127 * 32768 / vmaxvq_s16(size));
  UNROLL
  for (int i = 0; i < GROUP / 8; i++)
    vst1_s8(tile->bytes[r / 2][g * (GROUP / 8) + i][r % 2], vmovn_s16(vqrdmulhq_n_s16(values[i], factor)));
  return 32768.0f / factor;
}

// tile = W[row : row + rows, from : from + count]. The other rows get a scale of zero.
static void pair_weights(PairTile *tile, const Matrix *m, i64 row, i64 rows, i64 from, i64 count, u8 *scratch) {
  i16 *words = carve(&scratch, 2 * WORD_ROWS * WORD_STRIDE);
  f32 *word_scales = carve(&scratch, 4 * WORD_ROWS);
  int grouped = m->format == Q4G || m->format == Q8G;
  if (!grouped) word_weights(words, word_scales, m, row, rows, from, count, (f32 *)scratch);
  for (i64 r = 0; r < WORD_ROWS; r++)
    for (i64 g = 0; g * GROUP < count; g++) {
      f32 scale =
          r >= rows ? 0
          : grouped ? copy_group(tile, r, g, m, (row + r) * CEIL_DIV(m->cols, GROUP) + from / GROUP + g)
                    : word_scales[r] * narrow_group(tile, r, g, words + r * WORD_STRIDE + g * GROUP, count - g * GROUP);
      tile->scales[r / 2][g][r % 2 * 2] = tile->scales[r / 2][g][r % 2 * 2 + 1] = scale;
    }
}

// sums[token pair][row pair] += four pairs of rows, from `first` on, . `pairs` pairs of tokens
INLINE void pair_tile(vf *sums, const PairTile *tile, i64 first, i64 steps, const PackedStep *x, i64 x_stride,
                      int pairs) {
  for (i64 step = 0; step < steps; step++, x++) {
    Square sum[TOKEN_PAIRS][4];
    UNROLL
    for (int p = 0; p < pairs; p++) sum[p][0] = sum[p][1] = sum[p][2] = sum[p][3] = square_zero();
    _Pragma("GCC unroll 2") for (int i = 0; i < STEP_VECTORS; i++) {
      UNROLL
      for (int r = 0; r < 4; r++) {
        int8x16_t w = vld1q_s8(tile->bytes[first + r][step * STEP_VECTORS + i][0]);
        UNROLL
        for (int p = 0; p < pairs; p++) sum[p][r] = square_add(sum[p][r], w, vld1q_s8(x[p * x_stride].bytes[i][0]));
      }
    }
    UNROLL
    for (int p = 0; p < pairs; p++) {
      vf x_scales = x[p * x_stride].scales;
      UNROLL
      for (int r = 0; r < 4; r++) {
        vf scale = x_scales * tile->scales[first + r][step / (GROUP / PAIR_STEP)], *at = sums + p * (BLOCK / 2) + r;
        *at = vf_fma(vi_to_float(square_total(sum[p][r])), scale, *at);
      }
    }
  }
}

// A task is at most BLOCK rows, and starts on a block of codes.
KERNEL(multiply_pairs, ProductArgs) {
  Share s = rows_of(a, task);
  const Matrix *m = &s.p->w;
  i64 pairs = CEIL_DIV(s.p->tokens, 2), x_stride = 2 * s.p->packed_stride / (i64)sizeof(PackedStep);
  PairTile *tile = carve(&scratch, sizeof(PairTile));
  f32 *sums = carve(&scratch, 4 * MAX_TOKENS * BLOCK);
  fill_row(sums, 0, 2 * pairs * BLOCK);
  for (i64 from = 0; from < m->cols; from += RUN)
    for (i64 row = s.from; row < s.to; row += WORD_ROWS) {
      i64 rows = MIN(WORD_ROWS, s.to - row), count = MIN(RUN, m->cols - from), steps = CEIL_DIV(count, PAIR_STEP);
      if (from + RUN < m->cols) prefetch_weights(m, row, rows, from + RUN, MIN(RUN, m->cols - from - RUN));
      pair_weights(tile, m, row, rows, from, count, scratch);
      for (i64 p = 0, step; p < pairs; p += step) {
        const PackedStep *x = (const PackedStep *)s.p->packed + p * x_stride + from / PAIR_STEP;
        step = pairs - p >= TOKEN_PAIRS ? TOKEN_PAIRS : pairs - p >= 2 ? 2 : 1;
        for (i64 first = 0; 2 * first < rows; first += 4) {
          vf *at = (vf *)sums + p * (BLOCK / 2) + (row - s.from) / 2 + first;
          if (step == TOKEN_PAIRS)
            pair_tile(at, tile, first, steps, x, x_stride, TOKEN_PAIRS);
          else if (step == 2)
            pair_tile(at, tile, first, steps, x, x_stride, 2);
          else
            pair_tile(at, tile, first, steps, x, x_stride, 1);
        }
      }
    }
  for (i64 t = 0; t < s.p->tokens; t++)
    for (i64 r = 0; r < s.to - s.from; r++) ROW(s.p->out, t)[s.from + r] = sums[t / 2 * 2 * BLOCK + 2 * r + t % 2];
}
