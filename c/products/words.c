// Activations and tiles of weights as 16-bit integers.
// Runs of RUN values are scaled by their L2 norm, so by Cauchy-Schwarz no sum can overflow, outliers or not.

#define RUN 512
#define WORD_NORM 32000.0f           // a run of codebook words may have twice this norm
#define WORD_ROWS MAX(16, 2 * LANES) // in a tile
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
  for (i64 t = s.from; t < s.to; t++) {
    for (i64 from = 0; from < s.p->w.cols; from += RUN)
      token_scales(s.p, t)[from / RUN] =
          to_words(token_words(s.p, t) + from, input_row(s.p, t) + from, MIN(RUN, s.p->w.cols - from));
#ifdef __aarch64__ // where only matvec_q8.c reads them
    for (i64 i = 0; i < ROUND_UP(s.p->w.cols, GROUP); i += VBYTES) split_words(token_words(s.p, t) + i);
#endif
  }
}

// out = x, with each vector of DIM times the orthonormal Hadamard matrix, as the codebooks' words are. That leaves
// their products as they were, and spreads an outlier over DIM values, so that rounding to bytes loses less.
INLINE const f32 *hadamard_vectors(f32 *out, const f32 *x, i64 n) {
  for (i64 i = 0; i < n; i += DIM) {
    f32x8 v = *(const f32x8 *)(x + i) * 0.35355339f;
    v = (f32x8){v[1], v[0], v[3], v[2], v[5], v[4], v[7], v[6]} + v * (f32x8){1, -1, 1, -1, 1, -1, 1, -1};
    v = (f32x8){v[2], v[3], v[0], v[1], v[6], v[7], v[4], v[5]} + v * (f32x8){1, 1, -1, -1, 1, 1, -1, -1};
    v = (f32x8){v[4], v[5], v[6], v[7], v[0], v[1], v[2], v[3]} + v * (f32x8){1, 1, 1, 1, -1, -1, -1, -1};
    *(f32x8 *)(out + i) = v;
  }
  return out;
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

// tile[r] * scales[r] = W[row + r, from : from + count]. Rows past `rows` get a scale of zero. RVQ comes out as
// hadamard_vectors would leave it.
static void word_weights(i16 *tile, f32 *scales, const Matrix *m, i64 row, i64 rows, i64 from, i64 count, f32 *floats) {
  for (int r = 0; r < WORD_ROWS; r += LANES) vf_store(scales + r, vf_splat(0));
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
