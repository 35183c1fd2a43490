// GGUF's quantised types times a few tokens, as 8-bit activations with a scale for every 32. The lanes lie along the
// row. One token unpacks the weights in registers. Several share rows that were unpacked into the scratch, and get the
// same bits.

#define LEVEL_LANES (LEVEL_COLS / 4)
#define BLOCKS_AHEAD 1024 // bytes by which a prefetch leads the weights

// A superblock of one token.
typedef struct {
  i8 bytes[SUPERBLOCK];
  // For groups of 16 and then of 32 columns: their scales, and the sums of their rounded values.
  f32 scales[16 + 8], sums[16 + 8];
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
    }
  }
}

// One token's running sums for a row. Two for the products hide the latency of adding to them.
typedef struct {
  LevelFloats products[2], offsets;
} BlockSums;

// Adds a superblock to the sums of some tokens. With one token it is `b`, and with more it is `unpacked`.
INLINE void add_superblock(BlockSums *sums, BlockType type, const u8 *b, const Unpacked *unpacked,
                           const BlockInput *const *x, i64 index, int tokens) {
  GroupScales own;
  if (tokens == 1) scales_of(&own, type, b);
  const GroupScales *w = tokens == 1 ? &own : &unpacked->groups;
  int groups = SUPERBLOCK / type.group, first = type.group == 16 ? 0 : 16, span = MAX(LEVEL_COLS, type.group);
  f32 scales[4][16];
  EACH_TOKEN(t, tokens) {
    UNROLL
    for (int g = 0; g < groups; g += LEVEL_LANES) {
      const LevelFloats *x_scales = (const LevelFloats *)(x[t][index].scales + first + g);
      *(LevelFloats *)(scales[t] + g) = *(const LevelFloats *)(w->scales + g) * *x_scales;
      sums[t].offsets += *(const LevelFloats *)(w->minimums + g) * *(const LevelFloats *)(x[t][index].sums + first + g);
    }
  }
#ifdef __x86_64__
  __asm__("" : "+m"(scales)); // a broadcast from memory is a load, where one from a register is a shuffle
#endif
  UNROLL
  for (int start = 0; start < SUPERBLOCK; start += span) {
    LevelSums products[4] = {{0}};
    UNROLL
    for (int at = start; at < start + span; at += LEVEL_COLS) {
      Levels levels = tokens == 1 ? levels_of(type, b, at / 32, at % 32) : read_levels(unpacked->levels + at);
      EACH_TOKEN(t, tokens)
      products[t] = dot_levels(products[t], levels, read_levels(x[t][index].bytes + at), type.bits == 8);
    }
    EACH_TOKEN(t, tokens) {
      LevelFloats *sum = sums[t].products + start / span % 2;
      *sum = add_scaled(*sum, products[t], scales[t] + start / type.group, type.group);
    }
  }
}

INLINE const BlockInput *block_input(const Product *p, i64 token) {
  return (const BlockInput *)(p->packed + token * p->packed_stride);
}

INLINE f32 block_result(const BlockSums *sums) {
  return total_of(sums->products[0] + sums->products[1] - sums->offsets);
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
