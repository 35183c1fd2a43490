// Q8G times a few tokens, as 16-bit activations.

// Four distant rows are read at once, which keeps more cache misses in flight.
KERNEL(multiply_q8, ProductArgs) {
  Share s = rows_of(a, task);
  if (s.from >= s.to) return;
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
        const u8 *w[4];
        vi sum[4] = {{0}};
        UNROLL
        for (int r = 0; r < 4; r++) {
          w[r] = m->data + (row[r] * groups + g) * GROUP;
          prefetch_bytes(w[r] + STREAM_AHEAD, GROUP);
        }
        UNROLL
        for (int k = 0; k < GROUP; k += WORDS) {
          vi values = vi_load(x + g * GROUP + k);
          UNROLL
          for (int r = 0; r < 4; r++) sum[r] = dot_words(sum[r], load_bytes_as_words(w[r] + k), values);
        }
        UNROLL
        for (int r = 0; r < 4; r++) {
          f32 scale = load_half(m->scales, row[r] * groups + g) * x_scales[g / (RUN / GROUP)];
          total[r] = vf_fma(vi_to_float(sum[r]), vf_splat(scale), total[r]);
        }
      }
      f32 four[4];
      vf_sum4(four, total[0], total[1], total[2], total[3]);
      for (int r = 0; r < 4; r++) ROW(s.p->out, t)[row[r]] = four[r];
    }
}
