// Activations and tiles of RVQ weights as 8-bit integers, of which a CPU with VNNI multiplies twice as many as words.
// VNNI wants one side unsigned, so weights are stored plus 128, and each sum starts at -128 times its activations' sum.

#define BYTE_STEP 128 // columns that share an activation scale

// A packed token is its bytes, then one of these for each step.
typedef struct {
  f32 scale;
  i32 bias;
} ByteStep;

INLINE u8 *token_bytes(const Product *p, i64 token) { return p->packed + token * p->packed_stride; }
INLINE ByteStep *token_steps(const Product *p, i64 t) {
  return (ByteStep *)(token_bytes(p, t) + ROUND_UP(p->w.cols, GROUP));
}

// It takes eight words from each side in turn. Weights and activations both pass through it, so their orders agree.
INLINE vi interleave_as_bytes(vi first, vi second) { return INTEGER_OP(packs_epi16, first, second); }

// Where that leaves a vector of eight columns.
INLINE i64 place_in_bytes(i64 vector) {
  u64 v = (u64)vector, side = LANES / 4;
  return (i64)(v / (2 * side) * (2 * side) + v % side * 2 + v / side % 2);
}

// Writes a step of x / scale, of which the first `n` values are there.
INLINE ByteStep activation_bytes(u8 *out, const f32 *x, i64 n) {
  vf values[BYTE_STEP / LANES], size = vf_splat(0), poison = size;
  for (int i = 0; i < BYTE_STEP / LANES; i++) {
    values[i] = vf_load_n(x + i * LANES, n - i * LANES), size = vf_max(size, vf_abs(values[i]));
    poison += values[i] - values[i]; // vf_max would lose a NaN
  }
  if (vf_sum(poison) != 0) return (ByteStep){vf_sum(poison), 0};
  f32 largest = vf_largest(size), inverse = largest > 1e-30f ? 127 / largest : 0;
  vi sum = {0};
  for (int i = 0; i < BYTE_STEP / VBYTES; i++) {
    vi levels[4];
    EACH_OF_FOUR(j) sum += levels[j] = vf_to_int(values[4 * i + j] * inverse);
    vi_store(out + i * VBYTES,
             interleave_as_bytes(narrow_to_words(levels[0], levels[1]), narrow_to_words(levels[2], levels[3])));
  }
  return (ByteStep){largest / 127, (i32)(-128 * vf_sum(vi_to_float(sum)))};
}

// Narrows the first `count` words of each row of a tile in place, to whole steps, and updates the rows' scales.
INLINE void weight_bytes(i16 *tile, f32 *scales, i64 count) {
  i64 cols = ROUND_UP(count, BYTE_STEP);
  vi factors[WORD_ROWS];
  for (int r = 0; r < WORD_ROWS; r++) {
    i16 *words = tile + r * WORD_STRIDE;
    for (i64 i = count; i < cols; i += DIM) *(i16x8 *)(words + i) = (i16x8){0};
    vi high = vi_splat(0x00800080), low = {0};
    for (i64 i = 0; i < cols; i += 2 * WORDS) {
      vi first = vi_load(words + i), second = vi_load(words + i + WORDS);
      high = INTEGER_OP(max_epi16, high, INTEGER_OP(max_epi16, first, second));
      low = INTEGER_OP(min_epi16, low, INTEGER_OP(min_epi16, first, second));
    }
    vi sizes = INTEGER_OP(max_epi16, high, -(vu16)low);
    i32 factor = 127 * 32768 / -vi_smallest(vi_min(-(sizes & 0xffff), -(sizes >> 16)));
    factors[r] = vi_splat(factor * 0x10001), scales[r] *= 32768.0f / factor;
  }
  for (int r = 0; r < WORD_ROWS; r++) {
    i16 *words = tile + r * WORD_STRIDE;
    vi factor = factors[r];
    for (i64 i = 0; i < cols; i += 2 * WORDS) {
      vi first = INTEGER_OP(mulhrs_epi16, vi_load(words + i), factor);
      vi second = INTEGER_OP(mulhrs_epi16, vi_load(words + i + WORDS), factor);
      vi_store(words + i / 2, (vi)((vu8)interleave_as_bytes(first, second) ^ 128));
    }
  }
}
