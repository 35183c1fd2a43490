// MXFP4 times a few tokens, as 8-bit activations. A shuffle turns each code into twice its
// value plus 12, and the rest is as in matvec_q4.c, except that a lane sums only eight columns, which share an
// exponent.

#define MX_VECTORS (GROUP / 2 / VBYTES) // of weights, in a GROUP

KERNEL(pack_mxfp4, ProductArgs) {
  Share s = tokens_of(a, task);
  for (i64 t = s.from; t < s.to; t++) {
    vi *out = (vi *)(s.p->packed + t * s.p->packed_stride);
    const f32 *x = input_row(s.p, t);
    for (i64 from = 0; from < ROUND_UP(s.p->w.cols, GROUP); from += 8 * LANES, out += 4) {
      vf columns[8];
      f32 padded[8 * LANES];
      i64 left = s.p->w.cols - from;
      for (i64 i = 0; left < 8 * LANES && i < 8 * LANES; i += LANES)
        vf_store(padded + i, i < left ? vf_load(x + from + i) : vf_splat(0));
      runs_to_lanes(columns, left < 8 * LANES ? padded : x + from, 8);
      to_bytes(out, columns, 8, 12);
    }
  }
}

// Adds to each of four rows' totals its GROUP `g` of weights, with their four exponents, times the packed activations.
INLINE void add_mx_groups(vf *total, const u8 **data, const u8 **exponents, i64 g, const vi *x) {
  static const u8 LEVELS[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
  // For each lane of a GROUP, the shift that takes its exponent to the top of a word of four.
  static const u32 SHIFTS[16] = {24, 24, 24, 24, 16, 16, 16, 16, 8, 8, 8, 8, 0, 0, 0, 0};
  UNROLL
  for (int i = 0; i < MX_VECTORS; i++, x += 4) {
    vi sum[4], bytes[4];
    EACH_OF_FOUR(r) bytes[r] = vi_load(data[r] + g * (GROUP / 2) + i * VBYTES);
    EACH_OF_FOUR(r) sum[r] = in_order(dot_nibbles(x[2], lookup_nibbles(LEVELS, low_nibbles(bytes[r])), x[0]));
    EACH_OF_FOUR(r) sum[r] = in_order(dot_nibbles(sum[r], lookup_nibbles(LEVELS, high_nibbles(bytes[r])), x[1]));
    EACH_OF_FOUR(r) sum[r] = in_order(dot_nibbles_total(sum[r]));
    EACH_OF_FOUR(r) sum[r] = in_order((vi)(vi_to_float(sum[r]) * (vf)x[3]));
    EACH_OF_FOUR(r) {
      vu32 tops = (vu32)vi_splat((i32)load_u32(exponents[r] + 4 * g)) << (vu32)vi_load(SHIFTS + i * LANES);
      total[r] = (vf)in_order((vi)vf_fma((vf)sum[r], (vf)(tops >> 1 & 0x7f800000), total[r]));
    }
  }
}

// The same for the `parts` of 32 weights that end the rows. Nothing past them is read.
INLINE void add_mx_rests(vf *total, const u8 **data, const u8 **exponents, i64 g, i64 parts, const vi *x) {
  f32x4 codes[4][4] = {{{0}}};
  u32 words[4] = {0};
  const u8 *padded[4], *padded_exponents[4];
  EACH_OF_FOUR(r) {
    UNROLL
    for (int i = 0; i < 3; i++)
      if (i < parts)
        codes[r][i] = ((const f32x4 *)data[r])[4 * g + i], words[r] |= (u32)exponents[r][4 * g + i] << 8 * i;
    padded[r] = (const u8 *)codes[r], padded_exponents[r] = (const u8 *)(words + r);
  }
  add_mx_groups(total, padded, padded_exponents, 0, x);
}

KERNEL(multiply_mxfp4, ProductArgs) {
  Share s = rows_of(a, task);
  const Matrix *m = &s.p->w;
  i64 groups = m->cols / GROUP, parts = m->cols / MX_GROUP, apart = CEIL_DIV(s.to - s.from, 4);
  for (int r = 0; r < 4; r++) prefetch_bytes(m->data + (s.from + r * apart) * m->row_bytes, STREAM_AHEAD);
  prefetch_bytes(m->scales + s.from * parts, (s.to - s.from) * parts);
  for (i64 first = s.from; first < s.from + apart; first++)
    for (i64 t = 0; t < s.p->tokens; t++) {
      const vi *x = (const vi *)(s.p->packed + t * s.p->packed_stride);
      i64 row[4];
      vf total[4] = {{0}};
      const u8 *data[4], *exponents[4];
      EACH_OF_FOUR(r) {
        row[r] = MIN(first + r * apart, s.to - 1);
        data[r] = m->data + row[r] * m->row_bytes, exponents[r] = m->scales + row[r] * parts;
      }
      for (i64 g = 0; g < groups; g++, x += 4 * MX_VECTORS) {
        EACH_OF_FOUR(r) PREFETCH(data[r] + g * (GROUP / 2) + STREAM_AHEAD);
        add_mx_groups(total, data, exponents, g, x);
      }
      if (parts % 4) add_mx_rests(total, data, exponents, groups, parts % 4, x);
      f32 four[4];
      vf_sum4(four, total[0], total[1], total[2], total[3]);
      for (int r = 0; r < 4; r++) ROW(s.p->out, t)[row[r]] = four[r] / 2;
    }
}
