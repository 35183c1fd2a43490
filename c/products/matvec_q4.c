// Q4G times a few tokens, as 8-bit activations. A lane sums four products at a time: the low nibbles of four bytes,
// which are the even columns of eight, then the high ones. Activations are packed in that order, with a scale for each
// lane.

// `count` columns in each lane become count / 4 vectors of bytes, the sums that cancel the weights' bias of `zero`,
// and the scales.
INLINE void to_bytes(vi *out, const vf *columns, int count, int zero) {
  vf largest = vf_splat(0);
  for (int i = 0; i < count; i++) largest = vf_max(largest, vf_abs(columns[i]));
  vf inverse = vf_if_less(largest, vf_splat(1e-30f), vf_splat(0), 127.0f / largest);
  vi bias = {0};
  for (int i = 0; i < count / 4; i++) {
    vu32 bytes = {0};
    UNROLL
    for (int j = 0; j < 4; j++) bytes |= ((vu32)vf_to_int(columns[i / 2 * 8 + i % 2 + 2 * j] * inverse) & 255) << 8 * j;
    out[i] = (vi)bytes;
    bias = dot_nibbles(bias, vi_splat(0x01010101 * zero), out[i]);
  }
  out[count / 4] = dot_nibbles_negate(bias);
  out[count / 4 + 1] = (vi)(largest / 127.0f);
}

// Here the lanes lie along the row, as the weights do in memory.

#define GROUP_VECTORS (GROUP / VBYTES) // of activation bytes
#define PACKED_GROUP (GROUP_VECTORS + 2)

INLINE void pack_q4_group(vi *out, const f32 *x) {
  vf columns[GROUP / LANES];
  for (int i = 0; i < GROUP / LANES; i += 8) runs_to_lanes(columns + i, x + i * LANES, 8);
  to_bytes(out, columns, GROUP / LANES, 8);
}

KERNEL(pack_q4, ProductArgs) {
  Share s = tokens_of(a, task);
  for (i64 t = s.from; t < s.to; t++) {
    vi *out = (vi *)(s.p->packed + t * s.p->packed_stride);
    for (i64 from = 0; from < s.p->w.cols; from += GROUP, out += PACKED_GROUP) {
      f32 padded[GROUP];
      const f32 *x = input_row(s.p, t) + from;
      i64 count = s.p->w.cols - from;
      if (count < GROUP) {
        for (int i = 0; i < GROUP; i += LANES) vf_store(padded + i, vf_load_n(x + i, count - i));
        x = padded;
      }
      pack_q4_group(out, x);
    }
  }
}

// Four distant rows of a matrix, which are read at once, since that keeps more cache misses in flight.
typedef struct {
  i64 index[4];
  const u8 *data[4];
  const f32 *scales[4];
} FourRows;

INLINE const vi *packed_q4(const Product *p, i64 token) { return (const vi *)(p->packed + token * p->packed_stride); }

INLINE void store_four(const Product *p, i64 token, const i64 *rows, const vf *total) {
  f32 four[4];
  vf_sum4(four, total[0], total[1], total[2], total[3]);
  for (int r = 0; r < 4; r++) ROW(p->out, token)[rows[r]] = four[r];
}

INLINE void q4_one_token(const Product *p, const FourRows *w, i64 groups, i64 token) {
  const vi *x = packed_q4(p, token);
  vf total[4] = {{0}};
  for (i64 g = 0; g < groups; g++, x += PACKED_GROUP) {
    vi sum[4], bytes[4];
    EACH_OF_FOUR(r) PREFETCH(w->data[r] + g * (GROUP / 2) + STREAM_AHEAD), sum[r] = x[GROUP_VECTORS];
    UNROLL
    for (int i = 0; i < GROUP_VECTORS / 2; i++) {
      EACH_OF_FOUR(r) bytes[r] = vi_load(w->data[r] + g * (GROUP / 2) + i * VBYTES);
      EACH_OF_FOUR(r) sum[r] = in_order(dot_nibbles(sum[r], low_nibbles(bytes[r]), x[2 * i]));
      EACH_OF_FOUR(r) sum[r] = in_order(dot_nibbles(sum[r], high_nibbles(bytes[r]), x[2 * i + 1]));
    }
    EACH_OF_FOUR(r) sum[r] = in_order(dot_nibbles_total(sum[r]));
    EACH_OF_FOUR(r) total[r] = vf_fma(vi_to_float(sum[r]), (vf)x[GROUP_VECTORS + 1] * w->scales[r][g], total[r]);
  }
  store_four(p, token, w->index, total);
}

#define EACH_TOKEN(t, tokens)                                                                                          \
  UNROLL                                                                                                               \
  for (int t = 0; t < tokens; t++)

// The same sums for up to four tokens, which share the splitting of each row's bytes into nibbles.
INLINE void q4_tokens(const Product *p, const FourRows *w, i64 groups, i64 first, int tokens) {
  vf totals[4][4];
  i64 row_bytes = p->w.row_bytes;
  for (int r = 0; r < 4; r++) {
    const u8 *data = w->data[r];
    const f32 *scales = w->scales[r];
    const vi *x[4];
    vf total[4] = {{0}};
    EACH_TOKEN(t, tokens) x[t] = packed_q4(p, first + t);
    for (i64 g = 0; g < groups; g++, data += GROUP / 2) {
      vi sum[4];
      vf scale = vf_splat(scales[g]);
      PREFETCH(data + row_bytes);
      EACH_TOKEN(t, tokens) sum[t] = x[t][GROUP_VECTORS];
      UNROLL
      for (int i = 0; i < GROUP_VECTORS / 2; i++) {
        vi bytes = vi_load(data + i * VBYTES), low = low_nibbles(bytes), high = high_nibbles(bytes);
        EACH_TOKEN(t, tokens) sum[t] = in_order(dot_nibbles(sum[t], low, x[t][2 * i]));
        EACH_TOKEN(t, tokens) sum[t] = in_order(dot_nibbles(sum[t], high, x[t][2 * i + 1]));
      }
      EACH_TOKEN(t, tokens) sum[t] = in_order(dot_nibbles_total(sum[t]));
      EACH_TOKEN(t, tokens) total[t] = vf_fma(vi_to_float(sum[t]), (vf)x[t][GROUP_VECTORS + 1] * scale, total[t]);
      EACH_TOKEN(t, tokens) x[t] += PACKED_GROUP;
    }
    EACH_TOKEN(t, tokens) totals[t][r] = total[t];
  }
  EACH_TOKEN(t, tokens) store_four(p, first + t, w->index, totals[t]);
}

KERNEL(multiply_q4, ProductArgs) {
  Share s = rows_of(a, task);
  const Matrix *m = &s.p->w;
  i64 groups = CEIL_DIV(m->cols, GROUP), apart = CEIL_DIV(s.to - s.from, 4), tokens = s.p->tokens;
  f32 *scales = (f32 *)scratch;
  for (int r = 0; r < 4; r++) prefetch_bytes(m->data + (s.from + r * apart) * m->row_bytes, STREAM_AHEAD);
  prefetch_bytes(m->scales + 2 * s.from * groups, 2 * (s.to - s.from) * groups);
  decode_16_bits(scales, m->scales + 2 * s.from * groups, F16, (s.to - s.from) * groups);
  for (i64 first = s.from; first < s.from + apart; first++) {
    FourRows w;
    for (int r = 0; r < 4; r++) {
      w.index[r] = MIN(first + r * apart, s.to - 1);
      w.data[r] = m->data + w.index[r] * m->row_bytes, w.scales[r] = scales + (w.index[r] - s.from) * groups;
    }
    i64 t = 0;
    for (; t + 4 <= tokens; t += 4) q4_tokens(s.p, &w, groups, t, 4);
    if (tokens - t == 3) q4_tokens(s.p, &w, groups, t, 3);
    if (tokens - t == 2) q4_tokens(s.p, &w, groups, t, 2);
    if (tokens - t == 1) q4_one_token(s.p, &w, groups, t);
  }
}
