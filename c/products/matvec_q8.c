// Q8G times a few tokens, as 16-bit activations.

#ifdef __aarch64__
// Two dot products of bytes take a quarter of the time of NEON's products of words, so pack_words splits each word.
#define Q8_STEP VBYTES // columns
typedef struct {
  vi low, high;
} Q8Sum;

INLINE vi q8_weights(const u8 *w) { return vi_load(w); }
INLINE vi q8_total(Q8Sum sum) { return sum.low + sum.high * 256; }

INLINE Q8Sum q8_add(Q8Sum sum, vi weights, const i16 *x) {
  return (Q8Sum){dot_nibbles(sum.low, weights, vi_load(x)), dot_nibbles(sum.high, weights, vi_load(x + WORDS))};
}
#else
#define Q8_STEP WORDS
typedef vi Q8Sum;

INLINE vi q8_weights(const u8 *w) { return load_bytes_as_words(w); }
INLINE vi q8_total(Q8Sum sum) { return sum; }
INLINE Q8Sum q8_add(Q8Sum sum, vi weights, const i16 *x) { return in_order(dot_words(sum, weights, vi_load(x))); }
#endif

// A group of a split head, as Q8G. Byte i of its first plane has the high nibbles of columns i and GROUP / 2 + i, with
// Q4G's bias. The second plane has the low nibbles, in the places from which the fewest instructions fetch them.
INLINE void join_nibbles(u8 *out, const Matrix *m, i64 row, i64 group) {
  const u8 *high = m->data + row * m->row_bytes + group * (GROUP / 2), *low = high + m->rows * m->row_bytes;
  PREFETCH(high + STREAM_AHEAD), PREFETCH(low + STREAM_AHEAD);
  UNROLL
  for (int i = 0; i < GROUP / 2; i += VBYTES) {
    vu32 a = (vu32)vi_load(high + i) ^ 0x88888888, b = (vu32)vi_load(low + i), swap = (a ^ b) & 0x0f0f0f0f;
    vi_store(out + i, (vi)((b ^ swap) << 4 | (b ^ swap) >> 28));
    vi_store(out + GROUP / 2 + i, (vi)(a ^ swap));
  }
  __asm__("" : "+m"(*(u8(*)[GROUP])out)); // widening from memory is cheaper than from registers, which would spill
}

// totals[t][r] = the lanes' parts of W[row[r]] . x[first + t]. The tokens share the widening of the weights.
INLINE void q8_tile(vf (*totals)[4], const Product *p, const i64 *row, i64 first, int at, int rows, int tokens,
                    int is_split) {
  const Matrix m = p->w;
  const i16 *x[4];
  i64 groups = CEIL_DIV(m.cols, GROUP);
  EACH_TOKEN(t, tokens) x[t] = token_words(p, first + t);
  for (i64 run = 0; run < groups; run += RUN / GROUP) {
    vf part[4][4] = {{{0}}};
    for (i64 g = run; g < MIN(groups, run + RUN / GROUP); g++) {
      u8 joined[4][GROUP];
      const u8 *w[4];
      Q8Sum sum[4][4] = {0};
      UNROLL
      for (int r = 0; r < rows; r++) {
        w[r] = is_split ? joined[r] : m.data + (row[at + r] * groups + g) * GROUP;
        if (is_split)
          join_nibbles(joined[r], &m, row[at + r], g);
        else
          prefetch_bytes(w[r] + (tokens == 1 ? STREAM_AHEAD : m.row_bytes), GROUP);
      }
      UNROLL
      for (int k = 0; k < GROUP; k += Q8_STEP) {
        UNROLL
        for (int r = 0; r < rows; r++) {
          vi weights = q8_weights(w[r] + k);
          UNROLL
          for (int t = 0; t < tokens; t++) sum[t][r] = q8_add(sum[t][r], weights, x[t] + g * GROUP + k);
        }
      }
      UNROLL
      for (int r = 0; r < rows; r++) {
        vf scale = vf_splat(load_half(m.scales, row[at + r] * groups + g));
        UNROLL
        for (int t = 0; t < tokens; t++) part[t][r] = vf_fma(vi_to_float(q8_total(sum[t][r])), scale, part[t][r]);
      }
    }
    UNROLL
    for (int t = 0; t < tokens; t++) {
      vf scale = vf_splat(token_scales(p, first + t)[run / (RUN / GROUP)]);
      UNROLL
      for (int r = 0; r < rows; r++) totals[t][at + r] = vf_fma(part[t][r], scale, totals[t][at + r]);
    }
  }
}

INLINE void q8_tokens(const Product *p, const i64 *row, i64 first, int rows, int tokens, int is_split) {
  vf totals[4][4];
  UNROLL
  for (int t = 0; t < tokens; t++) EACH_OF_FOUR(r) totals[t][r] = vf_splat(0);
  for (int at = 0; at < 4; at += rows) q8_tile(totals, p, row, first, at, rows, tokens, is_split);
  UNROLL
  for (int t = 0; t < tokens; t++) store_four(p, first + t, row, totals[t]);
}

// Four distant rows are read at once, which keeps more cache misses in flight.
INLINE void q8_rows(Share s, int is_split) {
  i64 apart = CEIL_DIV(s.to - s.from, 4), tokens = s.p->tokens;
  for (i64 first = s.from; first < s.from + apart; first++) {
    i64 row[4], t = 0;
    for (int r = 0; r < 4; r++) row[r] = MIN(first + r * apart, s.to - 1);
    for (; t + 4 <= tokens; t += 4) q8_tokens(s.p, row, t, 2, 4, is_split);
    if (tokens - t >= 2) q8_tokens(s.p, row, t, VNNI ? 4 : 2, 2, is_split), t += 2; // more sums hide VNNI's latency
    if (t < tokens) q8_tokens(s.p, row, t, 4, 1, is_split);
  }
}

KERNEL(multiply_q8, ProductArgs) { q8_rows(rows_of(a, task), 0); }
