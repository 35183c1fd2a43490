// GGUF's quantised types times a few tokens, as 8-bit activations with a scale for every 32. The lanes lie along the
// row. One token unpacks the weights in registers. Several share rows that were unpacked into the scratch, and get the
// same bits.

#define BLOCKS_AHEAD 3072 // bytes by which a prefetch leads the weights

#define JOIN(low, high) __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)

// A superblock of one token.
typedef struct {
  i8 bytes[SUPERBLOCK];
  // For groups of 16 and then of 32 columns: their scales, and the sums of their rounded values.
  f32 scales[16 + 8], sums[16 + 8];
  i32 biases[SUPERBLOCK / 4]; // with VNNI: -128 times the sum of each four bytes
} BlockInput;

KERNEL(pack_blocks, ProductArgs) {
  Share s = tokens_of(a, task);
  for (i64 t = s.from; t < s.to; t++) {
    BlockInput *out = (BlockInput *)(s.p->packed + t * s.p->packed_stride);
    for (i64 from = 0; from < ROUND_UP(s.p->w.cols, SUPERBLOCK); from += 32) {
      BlockInput *own = out + from / SUPERBLOCK;
      i64 j = from % SUPERBLOCK / 32;
      vf x[32 / LANES], largest = vf_splat(0), sums[2] = {{0}};
      UNROLL
      for (int i = 0; i < 32 / LANES; i++) {
        x[i] = from < s.p->w.cols ? vf_load(input_row(s.p, t) + from + i * LANES) : vf_splat(0);
        largest = vf_max(largest, vf_abs(x[i]));
      }
      f32 top = vf_largest(largest), scale = top / 127, inverse = top < 1e-30f ? 0 : 127 / top;
      i32 rounded[32];
      UNROLL
      for (int i = 0; i < 32 / LANES; i++) {
        x[i] = vf_round(x[i] * inverse); // a NaN reaches the result through the sums
        sums[i * LANES / 16] += x[i];
        vi_store(rounded + i * LANES, vf_to_int(x[i]));
      }
      for (int i = 0; i < 32; i++) own->bytes[32 * j + i] = (i8)rounded[i];
      own->scales[2 * j] = own->scales[2 * j + 1] = own->scales[16 + j] = scale;
      own->sums[2 * j] = scale * vf_sum(sums[0]), own->sums[2 * j + 1] = scale * vf_sum(sums[1]);
      own->sums[16 + j] = own->sums[2 * j] + own->sums[2 * j + 1];
      if (own->sums[16 + j] != own->sums[16 + j]) own->scales[16 + j] = own->sums[16 + j]; // signed types use no sums
      for (int at = 0; VNNI && j == 7 && at < SUPERBLOCK; at += VBYTES)
        vi_store(own->biases + at / 4,
                 -dot_nibbles(vi_splat(0), vi_splat((i32)BYTES_OF(128)), vi_load(own->bytes + at)));
    }
  }
}

// A vector of a superblock's levels, from column `at` on.
INLINE vi vector_of_levels(BlockType type, const u8 *b, const u8 *signs, int at) {
#if LANES == 16
  if (type.format == Q4_K) { // the commonest type has 64 columns in the nibbles of 32 bytes
    Levels bytes = read_levels(b + 16 + at / 2);
    return low_nibbles((vi)((vu32)JOIN(bytes, bytes) >> (vu32){0, 0, 0, 0, 0, 0, 0, 0, 4, 4, 4, 4, 4, 4, 4, 4}));
  }
  return (vi)JOIN(levels_of(type, b, signs, at / 32, 0), levels_of(type, b, signs, at / 32 + 1, 0));
#else
  return (vi)levels_of(type, b, signs, at / 32, at % 32);
#endif
}

// sums + the products of levels and signed bytes, four to a lane. Levels are signed, or else under 128.
INLINE vi dot_levels(vi sums, vi levels, vi x, int is_signed UNUSED) {
#ifdef __aarch64__
  return dot_nibbles(sums, levels, x);
#elif VNNI // x86 multiplies unsigned bytes by signed ones. add_superblock makes up for the 128.
  return dot_nibbles(sums, levels ^ (i32)BYTES_OF(is_signed ? 128 : 0), x);
#else      // Here that would saturate, so a level gives its sign to the activation.
  if (is_signed) x = INTEGER_OP(sign_epi8, x, levels), levels = (vi)_mm256_abs_epi8((__m256i)levels);
  return sums + dot_nibbles_total(INTEGER_OP(maddubs_epi16, levels, x));
#endif
}

// For each lane of the vector that starts at column `at`, the scale of its columns.
INLINE vf scales_in_lanes(const f32x8 *scales, int at, int group) {
#if LANES == 16
  vi lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  f32x8 eight = scales[at / group / 8];
  return _mm512_permutexvar_ps((__m512i)((at + 4 * lane) / group % 8), _mm512_castps256_ps512(eight));
#else
  const f32 *own = (const f32 *)scales + at / group;
#if LANES == 8
  if (group == 16) return _mm256_blend_ps(vf_splat(own[0]), vf_splat(own[1]), 0xf0);
#endif
  return vf_splat(own[0]);
#endif
}

// One token's running sums for a row. Two for the products hide the latency of adding to them.
typedef struct {
  vf products[2];
  f32x8 offsets;
} BlockSums;

// Adds a superblock to the sums of some tokens. With one token it is `b`, and with more it is `unpacked`.
INLINE void add_superblock(BlockSums *sums, BlockType type, const u8 *b, const Unpacked *unpacked,
                           const BlockInput *const *x, i64 index, int tokens) {
  GroupScales own;
  u32 own_signs[8];
  const u8 *signs = tokens == 1 ? signs_of(own_signs, type, b) : 0;
  if (tokens == 1) scales_of(&own, type, b);
  const GroupScales *w = tokens == 1 ? &own : &unpacked->groups;
  int first = type.group == 16 ? 0 : 16, span = MAX(VBYTES, type.group);
  f32x8 scales[4][2];
  EACH_TOKEN(t, tokens) {
    UNROLL
    for (int g = 0; g < SUPERBLOCK / type.group; g += 8) {
      f32x8 w_scales = *(const f32x8 *)(w->scales + g), minimums = *(const f32x8 *)(w->minimums + g);
      scales[t][g / 8] = w_scales * *(const f32x8 *)(x[t][index].scales + first + g);
      if (type.bits != 8) sums[t].offsets += minimums * *(const f32x8 *)(x[t][index].sums + first + g);
    }
  }
#if LANES == 8
  __asm__("" : "+m"(scales)); // a broadcast from memory is a load, where one from a register is a shuffle
#endif
  UNROLL
  for (int start = 0; start < SUPERBLOCK; start += span) {
    vi products[4] = {{0}};
    UNROLL
    for (int at = start; at < start + span; at += VBYTES) {
      vi levels = tokens == 1 ? vector_of_levels(type, b, signs, at) : vi_load(unpacked->levels + at);
      EACH_TOKEN(t, tokens) {
        if (VNNI && type.bits == 8) products[t] = vi_load(x[t][index].biases + at / 4);
        products[t] = dot_levels(products[t], levels, vi_load(x[t][index].bytes + at), type.bits == 8);
      }
    }
    EACH_TOKEN(t, tokens) {
      vf *sum = sums[t].products + start / span % 2;
      *sum = vf_fma(vi_to_float(products[t]), scales_in_lanes(scales[t], start, type.group), *sum);
    }
  }
}

INLINE const BlockInput *block_input(const Product *p, i64 token) {
  return (const BlockInput *)(p->packed + token * p->packed_stride);
}

INLINE f32 block_result(const BlockSums *sums) {
  vf products = sums->products[0] + sums->products[1];
#if LANES == 16
  return sum_of_8(fold(products) - sums->offsets);
#elif LANES == 8
  return vf_sum(products - sums->offsets);
#else
  return vf_sum(products - vf_load((const f32 *)&sums->offsets) - vf_load((const f32 *)&sums->offsets + 4));
#endif
}

INLINE void blocks_one_token(Share s, BlockType type) {
  const Matrix m = s.p->w;
  const BlockInput *x = block_input(s.p, 0);
  SPARE_SUPERBLOCK(spare);
  for (i64 r = s.from; r < s.to; r++) {
    BlockSums sums = {{{0}}, {0}};
    const u8 *row = m.data + r * m.row_bytes;
    for (i64 index = 0; index < CEIL_DIV(m.cols, SUPERBLOCK); index++) {
      prefetch_bytes(row + index * type.bytes + BLOCKS_AHEAD, type.bytes);
      add_superblock(&sums, type, superblock_at(type, row, room_from(&m, r), index, spare), 0, &x, index, 1);
    }
    ROW(s.p->out, 0)[r] = block_result(&sums);
  }
}

// Only the group and the signedness of `type` count.
INLINE void unpacked_tokens(const Product *p, BlockType type, const Unpacked *row, i64 r, i64 first, int tokens) {
  BlockSums sums[4] = {{{{0}}, {0}}};
  const BlockInput *x[4];
  EACH_TOKEN(t, tokens) x[t] = block_input(p, first + t);
  for (i64 index = 0; index < CEIL_DIV(p->w.cols, SUPERBLOCK); index++)
    add_superblock(sums, type, 0, row + index, x, index, tokens);
  EACH_TOKEN(t, tokens) ROW(p->out, first + t)[r] = block_result(sums + t);
}

INLINE void blocks_few_tokens(Share s, BlockType type, Unpacked *row) {
  const Matrix m = s.p->w;
  i64 bytes = block_type(m.format).bytes, tokens = s.p->tokens;
  for (i64 r = s.from; r < s.to; r++) {
    const u8 *data = m.data + r * m.row_bytes;
    for (i64 index = 0; index < CEIL_DIV(m.cols, SUPERBLOCK); index++) {
      prefetch_bytes(data + index * bytes + MAX(BLOCKS_AHEAD, m.row_bytes), bytes);
      unpack_superblock(row + index, m.format, data, room_from(&m, r), index);
    }
    i64 t = 0;
    for (; t + 3 <= tokens && tokens - t != 4; t += 3) unpacked_tokens(s.p, type, row, r, t, 3);
    for (; t < tokens; t += 2) unpacked_tokens(s.p, type, row, r, t, 2);
  }
}

KERNEL(multiply_blocks, ProductArgs) {
  Share s = rows_of(a, task);
  BlockType type = block_type(s.p->w.format);
  prefetch_bytes(s.p->w.data + s.from * s.p->w.row_bytes, BLOCKS_AHEAD);
#define AS_MATVEC(name, ...)                                                                                           \
  case name: blocks_one_token(s, block_type(name)); break;
  if (s.p->tokens == 1) switch (type.format) {
      BLOCK_TYPES(AS_MATVEC)
    }
  else if (type.bits == 8)
    blocks_few_tokens(s, block_type(Q8_0), (Unpacked *)scratch);
  else if (type.group == 16)
    blocks_few_tokens(s, block_type(Q6_K), (Unpacked *)scratch);
  else
    blocks_few_tokens(s, block_type(Q4_K), (Unpacked *)scratch);
}
