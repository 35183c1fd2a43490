// F32, F16 and BF16 times a few tokens, in f32, as pack_floats leaves them. The weights are read in place.

INLINE vf load_weights(const u8 *row, i64 column, int format) {
  if (format == F32) return vf_load((const f32 *)row + column);
  return format == F16 ? vf_load_halves(row + 2 * column) : vf_load_bfloats(row + 2 * column);
}

// Four distant rows are read at once, which keeps more cache misses in flight.
INLINE void float_rows(Share s, int format) {
  const Matrix *m = &s.p->w;
  i64 apart = CEIL_DIV(s.to - s.from, 4), width = format == F32 ? 4 : 2, whole = m->cols / LANES * LANES;
  for (i64 first = s.from; first < s.from + apart; first++) {
    i64 index[4];
    const u8 *row[4];
    EACH_OF_FOUR(r) index[r] = MIN(first + r * apart, s.to - 1), row[r] = m->data + index[r] * m->row_bytes;
    for (i64 t = 0; t < s.p->tokens; t++) {
      const f32 *x = (const f32 *)(s.p->packed + t * s.p->packed_stride);
      vf total[4] = {{0}};
      for (i64 k = 0; k < whole; k += LANES) EACH_OF_FOUR(r) {
          PREFETCH(row[r] + width * k + STREAM_AHEAD);
          total[r] = vf_fma(load_weights(row[r], k, format), vf_load(x + k), total[r]);
        }
      for (int r = 0; r < 4 && whole < m->cols; r++) {
        u8 last[4 * LANES] = {0};
        for (i64 i = 0; i < width * (m->cols - whole); i++) last[i] = row[r][width * whole + i];
        total[r] = vf_fma(load_weights(last, 0, format), vf_load(x + whole), total[r]);
      }
      store_four(s.p, t, index, total);
    }
  }
}

KERNEL(multiply_float_rows, ProductArgs) {
  Share s = rows_of(a, task);
  if (s.p->w.format == F32)
    float_rows(s, F32);
  else if (s.p->w.format == F16)
    float_rows(s, F16);
  else
    float_rows(s, BF16);
}
