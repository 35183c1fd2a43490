// Attention in 16-bit integers, for many queries on an f16 cache. An x86 core multiplies twice as many words as floats.
// Each lane is a query, and holds two words, which meet a broadcast pair of a key's dimensions or of two keys' values.
// key_dim is a multiple of 2 * LANES, and value_dim of LANES.
//
// Each query, key and value is scaled to an L2 norm of WORD_NORM, and a query's weights in a block to a sum of
// WORD_NORM, so no sum can overflow. The rounding is about as large as that of the f16 cache itself.

#define WORD_KEYS (2 * KEY_BLOCK) // in a block
#define TILE_ROWS 6

INLINE f32 word_scale(vf squares, f32 *inverse) {
  f32 scale = square_root(vf_sum(squares)) / WORD_NORM;
  *inverse = scale > 1e-20f ? 1 / scale : 0;
  return scale;
}

INLINE vf squares_of_halves(const u8 *halves, i64 n) {
  vf even = vf_splat(0), odd = even;
  i64 i = 0;
  for (; i + 2 * LANES <= n; i += 2 * LANES) {
    vf first = vf_load_halves(halves + 2 * i), second = vf_load_halves(halves + 2 * (i + LANES));
    even = vf_fma(first, first, even), odd = vf_fma(second, second, odd);
  }
  vf last = i < n ? vf_load_halves(halves + 2 * i) : vf_splat(0);
  return vf_fma(last, last, even + odd);
}

// In each lane, the rounded words of first * first_factor and of second * second_factor. Adding 1.5 * 2^23 to a float
// leaves its integer in the low bits.
INLINE vi word_pairs(vf first, vf first_factor, vf second, vf second_factor) {
  vu32 low = (vu32)vf_fma(first, first_factor, vf_splat(0x1.8p23f));
  return (vi)((low & 0xffff) | (vu32)vf_fma(second, second_factor, vf_splat(0x1.8p23f)) << 16);
}

// [key_dim / 2][queries] pairs of words, then a row of scales and a row of limits. A pair is dimensions d and d +
// LANES.
static void load_word_queries(f32 *out, const AttentionArgs *a, i64 head, i64 tile) {
  i64 n = tile_queries(a), pairs = a->key_dim / 2;
  for (i64 lane = 0; lane < n; lane++) {
    const f32 *q = query_row(a, head, query_index(a, tile, lane));
    vf squares = vf_splat(0);
    for (i64 d = 0; d < a->key_dim; d += LANES) squares = vf_fma(vf_load(q + d), vf_load(q + d), squares);
    f32 inverse;
    out[pairs * n + lane] = word_scale(squares, &inverse) * (f32)a->scale;
    out[(pairs + 1) * n + lane] = query_limit(a, query_index(a, tile, lane));
    for (i64 p = 0; p < pairs; p += LANES) {
      vi words = word_pairs(vf_load(q + 2 * p), vf_splat(inverse), vf_load(q + 2 * p + LANES), vf_splat(inverse));
      UNROLL
      for (int i = 0; i < LANES; i++) ((i32 *)out)[(p + i) * n + lane] = words[i];
    }
  }
}

// A block of keys and values as pairs of words. The strides spread the rows over the cache's sets.
typedef struct {
  i32 *keys, *values; // [key][key_dim / 2], and [pair of keys][value_dim]
  i64 key_stride, value_stride;
  f32 key_scales[WORD_KEYS], value_scales[WORD_KEYS];
} WordBlock;

// An odd count's last key is repeated, and the repeat is masked later.
static void load_word_block(WordBlock *b, const AttentionArgs *a, const Segment *s, i64 position, i64 count) {
  for (i64 k = 0; k < count; k += 2) {
    const u8 *values[2];
    f32 inverses[2];
    for (int i = 0; i < 2; i++) {
      const u8 *key = key_entry(a, s->head, position + MIN(k + i, count - 1));
      if (a->lists.chosen.data && position + k + i + GATHER_AHEAD < s->to)
        prefetch_bytes(key_entry(a, s->head, position + k + i + GATHER_AHEAD), 2 * a->cache.entry);
      b->value_scales[k + i] = b->key_scales[k + i] = word_scale(squares_of_halves(key, a->key_dim), inverses + i);
      vf inverse = vf_splat(inverses[i]);
      for (i64 d = 0; d < a->key_dim; d += 2 * LANES)
        vi_store(b->keys + (k + i) * b->key_stride + d / 2,
                 word_pairs(vf_load_halves(key + 2 * d), inverse, vf_load_halves(key + 2 * (d + LANES)), inverse));
      values[i] = key + 2 * a->value_offset;
      // MLA's value is a part of its key, so the key's scale will do.
      if (a->value_offset + a->value_dim > a->key_dim)
        b->value_scales[k + i] = word_scale(squares_of_halves(values[i], a->value_dim), inverses + i);
    }
    for (i64 d = 0; d < a->value_dim; d += LANES)
      vi_store(b->values + k / 2 * b->value_stride + d,
               word_pairs(vf_load_halves(values[0] + 2 * d), vf_splat(inverses[0]), vf_load_halves(values[1] + 2 * d),
                          vf_splat(inverses[1])));
  }
}

// sum[r] = the sum over k of the broadcast pair x[r * row_step + k * k_step] . y[k], for two vectors of queries.
INLINE void broadcast_words(vi (*sum)[2], const i32 *x, i64 row_step, i64 k_step, const vi *y, i64 count, int rows) {
  UNROLL
  for (int r = 0; r < rows; r++) sum[r][0] = sum[r][1] = vi_splat(0);
  for (i64 k = 0; k < count; k++, x += k_step, y += 2) {
    vi first = y[0], second = y[1];
    UNROLL
    for (int r = 0; r < rows; r++) {
      vi pair = vi_splat(x[r * row_step]);
      sum[r][0] = dot_words(sum[r][0], pair, first), sum[r][1] = dot_words(sum[r][1], pair, second);
    }
  }
}

INLINE void word_scores(vf (*scores)[2], const WordBlock *b, i64 first, const vi *queries, i64 pairs, int rows) {
  vi sum[TILE_ROWS][2];
  broadcast_words(sum, b->keys + first * b->key_stride, b->key_stride, 1, queries, pairs, rows);
  UNROLL
  for (int r = 0; r < rows; r++) {
    UNROLL
    for (int w = 0; w < 2; w++)
      scores[first + r][w] = vi_to_float(sum[r][w]) * b->key_scales[first + r] * (vf)queries[2 * pairs + w];
  }
}

// out[r] = kept * out[r] + scales * the weighted sum of the values' dimension `first` + r
INLINE void word_values(vf *out, const WordBlock *b, i64 first, const vi *weights, i64 pairs, const vf *kept,
                        const vf *scales, int rows) {
  vi sum[TILE_ROWS][2];
  broadcast_words(sum, b->values + first, 1, b->value_stride, weights, pairs, rows);
  UNROLL
  for (int r = 0; r < rows; r++) {
    UNROLL
    for (int w = 0; w < 2; w++) {
      vf *at = out + 2 * (first + r) + w;
      *at = vf_fma(vi_to_float(sum[r][w]), scales[w], kept[w] * *at);
    }
  }
}

// e^x for x <= 0, within 4e-6. It is exactly 1 at 0, and exactly 0 from -88 down.
INLINE vf weight_of(vf x) {
  vf power = vf_max(vf_splat(-127), x * 1.44269504f), shifted = power + (0x1.8p23f + 127);
  vf r = power - (shifted - (0x1.8p23f + 127));
  vf series = vf_fma(r, vf_splat(9.5828e-3f), vf_splat(5.59064e-2f));
  series = vf_fma(r, vf_fma(r, vf_fma(r, series, vf_splat(0.240241f)), vf_splat(0.693124f)), vf_splat(1));
  return series * (vf)((vu32)shifted << 23);
}

// Adds a block to a tile's sums. Meanwhile it asks for the `ahead_bytes` at `ahead`.
static void attend_word_block(vf *sums, const AttentionArgs *a, const vi *queries, const WordBlock *b, i64 position,
                              i64 count, const u8 *ahead, i64 ahead_bytes) {
  i64 pairs = a->key_dim / 2, keys = ROUND_UP(count, 2), i = 0;
  i64 share = ROUND_UP(CEIL_DIV(ahead_bytes, a->value_dim / TILE_ROWS), LINE);
  vf scores[WORD_KEYS][2], kept[2], scales[2];
  vi weights[WORD_KEYS / 2][2];
  for (; i + TILE_ROWS <= keys; i += TILE_ROWS) word_scores(scores, b, i, queries, pairs, TILE_ROWS);
  for (; i < keys; i += 2) word_scores(scores, b, i, queries, pairs, 2);
  if (count < keys) scores[count][0] = scores[count][1] = vf_splat(2 * MASKED);
  for (int w = 0; w < 2; w++) {
    vf limits = (vf)queries[2 * pairs + 2 + w], before = sums[2 * LARGEST + w], top[2] = {before, before};
    // The first lane has the earliest query.
    for (i64 k = limits[0] < (f32)(position + count) ? 0 : count; k < count; k++)
      scores[k][w] = vf_if_less(limits, vf_splat((f32)(position + k)), vf_splat(2 * MASKED), scores[k][w]);
    for (i64 k = 0; k < keys; k += 2) top[0] = vf_max(top[0], scores[k][w]), top[1] = vf_max(top[1], scores[k + 1][w]);
    vf largest = vf_max(top[0], top[1]), total = vf_splat(0), scaled_total = total;
    for (i64 k = 0; k < keys; k++) {
      vf weight = weight_of(scores[k][w] - largest);
      total += weight, scaled_total += scores[k][w] = weight * b->value_scales[k];
    }
    kept[w] = vf_exp(before - largest), scales[w] = scaled_total / WORD_NORM;
    sums[2 * LARGEST + w] = largest, sums[2 * TOTAL + w] = vf_fma(kept[w], sums[2 * TOTAL + w], total);
    vf inverse = vf_if_less(scales[w], vf_splat(1e-36f), vf_splat(0), 1.0f / scales[w]);
    for (i64 k = 0; k < keys; k += 2) weights[k / 2][w] = word_pairs(scores[k][w], inverse, scores[k + 1][w], inverse);
  }
  vf *out = sums + 2 * VALUES;
  for (i = 0; i + TILE_ROWS <= a->value_dim; i += TILE_ROWS, ahead += share) {
    prefetch_bytes(ahead, share);
    word_values(out, b, i, weights[0], keys / 2, kept, scales, TILE_ROWS);
  }
  for (; i < a->value_dim; i += 2) word_values(out, b, i, weights[0], keys / 2, kept, scales, 2);
}

// A tile is two vectors of queries.
static void attend_in_words(const AttentionArgs *a, const Segment *s, u8 *scratch) {
  WordBlock b;
  b.key_stride = (CEIL_DIV(a->key_dim, 32) | 1) * 16, b.value_stride = (CEIL_DIV(a->value_dim, 16) | 1) * 16;
  b.keys = carve(&scratch, 4 * WORD_KEYS * b.key_stride), b.values = (i32 *)scratch;
  i64 share = a->lists.chosen.data ? 0 : 2 * a->cache.entry * WORD_KEYS / s->tiles;
  for (i64 position = s->from; position < s->to; position += WORD_KEYS) {
    i64 count = MIN(WORD_KEYS, s->to - position);
    const u8 *next = entry_at(&a->cache, s->head % a->heads, position + count);
    load_word_block(&b, a, s, position, count);
    for (i64 t = 0; t < s->tiles; t++)
      attend_word_block((vf *)(s->sums + t * sums_size(a)), a, (const vi *)(s->queries + t * queries_size(a)), &b,
                        position, count, next + t * share, share);
  }
}
