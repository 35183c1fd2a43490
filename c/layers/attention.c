// Softmax attention over a cache, for MLA (one cache head that all query heads share), GQA and the image tower.
//
// Each lane is one query, so all the heads in a task share one pass over the cache, and no lane affects another.
// Keys are taken in blocks and segments at fixed positions, and segments are merged in order. A query's result is
// therefore the same whether one task walks all segments (prefill) or each segment is a task (decoding).
//
// Under a window or an indexer, each token has a list of keys of its own. Each pair of a token and a cache head is then
// taken as one head with one token, and the fixed positions are places in its list.

#define KEY_BLOCK 48
#define SEGMENT (8 * KEY_BLOCK)
#define MASKED -1e30f
#define MERGE_ROWS 32       // of values, in a task of merge_segments
#define HALF_LIMIT 65488.0f // anything larger rounds to the largest f16, or to infinity

typedef struct {
  u8 *data; // [heads][capacity][entry]: an entry starts with its key
  i64 capacity, entry;
  i64 value_bytes; // 4 for f32, or 2 for f16
} Cache;

INLINE u8 *entry_at(const Cache *cache, i64 head, i64 position) {
  return cache->data + (head * cache->capacity + position) * cache->entry * cache->value_bytes;
}

#define GATHER_AHEAD 4 // keys

static void widen_row(f32 *out, const u8 *halves, i64 n) {
  i64 i = 0;
  for (; i + LANES <= n; i += LANES) vf_store(out + i, vf_load_halves(halves + 2 * i));
  for (; i < n; i++) out[i] = half_to_float(load_u16(halves + 2 * i));
}

// Returns whether a value was too large for f16.
static int store_values(u8 *out, const f32 *x, i64 n, i64 value_bytes) {
  if (value_bytes == 4) {
    scale_row((f32 *)out, x, 1, n);
    return 0;
  }
  vf largest = vf_splat(0);
  for (i64 i = 0; i < n; i += LANES) {
    vf values = vf_load_n(x + i, n - i);
    largest = vf_max(largest, vf_abs(values));
    f32 part[LANES];
    vf_store(part, values);
    if (i + LANES <= n)
      store_halves((u16 *)out + i, part);
    else
      for (i64 j = i; j < n; j++) ((volatile u16 *)out)[j] = float_to_half(part[j - i]);
  }
  return vf_largest(largest) > HALF_LIMIT;
}

// A token's list is its latest `window` positions, and then some of the cache's entries.
typedef struct {
  i64 window;
  Cache ring;  // position p is at p % capacity
  i64 every;   // positions for each entry of the cache; 0 if none is listed
  Rows chosen; // [tokens][a count, then the entries]; without data, all that the token has reached
} KeyLists;

typedef struct {
  Rows out, q; // [tokens][heads * value_dim], [tokens][heads * key_dim]
  Cache cache;
  i64 key_dim, value_offset, value_dim;
  i64 heads, group;     // of the cache; and query heads for each
  i64 position, tokens; // of the queries
  i64 width;            // vectors of queries in a tile: 1 or 2
  i64 tiles_per_task;
  f64 scale;
  i64 is_bidirectional; // every query sees the whole capacity; otherwise attention is causal
  const f32 *sinks;     // for each query head, the score of a key without a value; or null
  i64 is_listed;
  KeyLists lists;
  // A split job goes in rounds, of as many segments as there is room for.
  f32 *segments; // for each task of a round, its tiles' sums; null if the job is not split
  f32 *merged;   // for each task of merge_segments, its sums over the rounds so far
  i64 first_segment, round_segments, segment_count;
} AttentionArgs;

// The sums of a tile are rows of one value for each query: the largest score, the total weight, then the values.
#define LARGEST 0
#define TOTAL 1
#define VALUES 2

INLINE i64 tile_queries(const AttentionArgs *a) { return a->width * LANES; }
INLINE i64 tile_count(const AttentionArgs *a) { return CEIL_DIV(a->tokens * a->group, tile_queries(a)); }
INLINE i64 tasks_per_head(const AttentionArgs *a) { return CEIL_DIV(tile_count(a), a->tiles_per_task); }
INLINE i64 sums_size(const AttentionArgs *a) { return (VALUES + a->value_dim) * tile_queries(a); }
INLINE i64 window_keys(const AttentionArgs *a, i64 token) { return MIN(a->lists.window, a->position + token + 1); }

static i64 listed_keys(const AttentionArgs *a, i64 token) {
  const KeyLists *l = &a->lists;
  i64 entries = l->chosen.data ? (i64)ROW(l->chosen, token)[0] : l->every ? (a->position + token + 1) / l->every : 0;
  return window_keys(a, token) + entries;
}

// out = `count` keys of a token's list, from `first` on, as f32.
static void gather_keys(f32 *out, const AttentionArgs *a, i64 head, i64 first, i64 count) {
  const KeyLists *l = &a->lists;
  i64 token = head / a->heads, recent = window_keys(a, token), entry = a->cache.entry;
  i64 entries = listed_keys(a, token) - recent, own = head % a->heads;
  const f32 *chosen = l->chosen.data ? ROW(l->chosen, token) + 1 : 0;
  for (i64 k = first - recent; k < first - recent + count; k++, out += entry) {
    const Cache *from = k < 0 ? &l->ring : &a->cache;
    i64 at = k < 0 ? (a->position + token + 1 + k) % from->capacity : chosen ? (i64)chosen[k] : k;
    if (k >= 0 && k + GATHER_AHEAD < entries)
      prefetch_bytes(entry_at(from, own, chosen ? (i64)chosen[k + GATHER_AHEAD] : k + GATHER_AHEAD),
                     entry * from->value_bytes);
    if (from->value_bytes == 2)
      widen_row(out, entry_at(from, own, at), entry);
    else
      scale_row(out, (const f32 *)entry_at(from, own, at), 1, entry);
  }
}

// out[r] = kept * out[r] + sum over k of x[r * row_step + k * k_step] * y[k], for vectors of queries.
// A null `kept` starts from zero.
INLINE void broadcast_tile(f32 *out, const f32 *kept, const f32 *x, i64 row_step, i64 k_step, const f32 *y, i64 count,
                           int rows, int width) {
  vf sum[6][2];
  UNROLL
  for (int r = 0; r < rows; r++) {
    UNROLL
    for (int w = 0; w < width; w++) {
      sum[r][w] = vf_splat(0);
      if (kept) sum[r][w] = vf_load(kept + w * LANES) * vf_load(out + (r * width + w) * LANES);
    }
  }
  for (i64 k = 0; k < count; k++, x += k_step, y += width * LANES) {
    UNROLL
    for (int r = 0; r < rows; r++) {
      vf value = vf_splat(x[r * row_step]);
      UNROLL
      for (int w = 0; w < width; w++) sum[r][w] = vf_fma(value, vf_load(y + w * LANES), sum[r][w]);
    }
  }
  UNROLL
  for (int r = 0; r < rows; r++) {
    UNROLL
    for (int w = 0; w < width; w++) vf_store(out + (r * width + w) * LANES, sum[r][w]);
  }
}

// The same for any number of rows. Meanwhile it asks for the `ahead_bytes` at `ahead`, a share for each row.
INLINE void broadcast_product(f32 *out, const f32 *kept, const f32 *x, i64 row_step, i64 k_step, const f32 *y,
                              i64 count, i64 rows, int width, const u8 *ahead, i64 ahead_bytes) {
  i64 r = 0, share = ROUND_UP(ahead_bytes * 6 / rows, LINE);
  for (; r + 6 <= rows; r += 6) {
    if (share) prefetch_bytes(ahead + r / 6 * share, share);
    broadcast_tile(out + r * width * LANES, kept, x + r * row_step, row_step, k_step, y, count, 6, width);
  }
  for (; r + 2 <= rows; r += 2)
    broadcast_tile(out + r * width * LANES, kept, x + r * row_step, row_step, k_step, y, count, 2, width);
  if (r < rows) broadcast_tile(out + r * width * LANES, kept, x + r * row_step, row_step, k_step, y, count, 1, width);
}

// Adds `count` keys, the first at `position`, to a tile's sums. `queries` is [key_dim + 1][queries]; its last row is
// each query's position.
INLINE void attend_block(f32 *sums, const AttentionArgs *a, const f32 *queries, const f32 *keys, i64 position,
                         i64 count, const u8 *ahead, i64 ahead_bytes, int width) {
  i64 n = width * LANES, entry = a->cache.entry;
  f32 weights[KEY_BLOCK * 2 * LANES], kept[2 * LANES];
  broadcast_product(weights, 0, keys, entry, 1, queries, a->key_dim, count, width, 0, 0);
  for (i64 i = 0; i < n; i += LANES) {
    vf own = vf_load(queries + a->key_dim * n + i), before = vf_load(sums + LARGEST * n + i), largest = before;
    for (i64 k = 0; k < count; k++) {
      vf score = vf_if_less(own, vf_splat((f32)(position + k)), vf_splat(2 * MASKED), vf_load(weights + k * n + i));
      vf_store(weights + k * n + i, score);
      largest = vf_max(largest, score);
    }
    vf factor = vf_exp(before - largest), total = factor * vf_load(sums + TOTAL * n + i);
    for (i64 k = 0; k < count; k++) {
      vf weight = vf_exp(vf_load(weights + k * n + i) - largest);
      vf_store(weights + k * n + i, weight);
      total += weight;
    }
    vf_store(kept + i, factor);
    vf_store(sums + LARGEST * n + i, largest);
    vf_store(sums + TOTAL * n + i, total);
  }
  broadcast_product(sums + VALUES * n, kept, keys + a->value_offset, 1, entry, weights, count, a->value_dim, width,
                    ahead, ahead_bytes);
}

static void clear_sums(f32 *sums, const AttentionArgs *a, i64 rows) {
  fill_row(sums, 0, (VALUES + rows) * tile_queries(a));
  fill_row(sums + LARGEST * tile_queries(a), MASKED, tile_queries(a));
}

// `sums` has only `rows` of the values, from `first` on, and `more` has all.
static void merge_sums(f32 *sums, const f32 *more, const AttentionArgs *a, i64 first, i64 rows) {
  i64 n = tile_queries(a);
  for (i64 i = 0; i < n; i += LANES) {
    vf own = vf_load(sums + i), other = vf_load(more + i), largest = vf_max(own, other);
    vf own_factor = vf_exp(own - largest), other_factor = vf_exp(other - largest);
    vf_store(sums + i, largest);
    for (i64 row = TOTAL; row < VALUES + rows; row++) {
      vf added = vf_load(more + (row == TOTAL ? row : first + row) * n + i);
      vf_store(sums + row * n + i, vf_fma(other_factor, added, own_factor * vf_load(sums + row * n + i)));
    }
  }
}

// Query i of a cache head is head i % group of token i / group. Spare lanes repeat the last query.
static void load_queries(f32 *out, const AttentionArgs *a, i64 head, i64 tile) {
  i64 n = tile_queries(a);
  f32 scale = (f32)a->scale;
  for (i64 lane = 0; lane < n; lane++) {
    i64 i = MIN(tile * n + lane, a->tokens * a->group - 1);
    const f32 *q = ROW(a->q, head / a->heads + i / a->group) + (head % a->heads * a->group + i % a->group) * a->key_dim;
    for (i64 d = 0; d < a->key_dim; d++) out[d * n + lane] = q[d] * scale;
    out[a->key_dim * n + lane] = a->is_bidirectional || a->is_listed ? -MASKED : (f32)(a->position + i / a->group);
  }
}

static void store_results(const AttentionArgs *a, const f32 *sums, i64 head, i64 tile, i64 first, i64 rows) {
  i64 n = tile_queries(a);
  for (i64 lane = 0, i = tile * n; lane < n && i < a->tokens * a->group; lane++, i++) {
    i64 query = head % a->heads * a->group + i % a->group;
    f32 *out = ROW(a->out, head / a->heads + i / a->group) + query * a->value_dim;
    f32 sunk = a->sinks ? exp_of(a->sinks[query] - sums[LARGEST * n + lane]) : 0;
    f32 inverse = 1 / (sums[TOTAL * n + lane] + sunk);
    for (i64 d = 0; d < rows; d++) out[first + d] = sums[(VALUES + d) * n + lane] * inverse;
  }
}

// Tasks are [cache head][tiles][segment of the round, if split].
KERNEL(attend, AttentionArgs) {
  const Cache *cache = &a->cache;
  i64 splits = a->segments ? a->round_segments : 1, head = task / splits / tasks_per_head(a);
  i64 first = task / splits % tasks_per_head(a) * a->tiles_per_task,
      tiles = MIN(a->tiles_per_task, tile_count(a) - first);
  i64 size = sums_size(a), queries_size = (a->key_dim + 1) * tile_queries(a);
  i64 end = a->position + MIN(a->tokens, CEIL_DIV((first + tiles) * tile_queries(a), a->group));
  if (a->is_bidirectional) end = cache->capacity;
  if (a->is_listed) end = listed_keys(a, head / a->heads);
  i64 start = (a->first_segment + task % splits) * SEGMENT, stop = a->segments ? MIN(end, start + SEGMENT) : end;
  f32 *queries = carve(&scratch, 4 * tiles * queries_size), *merged = carve(&scratch, 4 * tiles * size);
  f32 *sums = a->segments ? a->segments + task * a->tiles_per_task * size : carve(&scratch, 4 * tiles * size);
  f32 *widened = (f32 *)scratch;
  for (i64 t = 0; t < tiles; t++) {
    load_queries(queries + t * queries_size, a, head, first + t);
    // A split job's task may find that its segment lies after all of its queries.
    clear_sums((a->segments ? sums : merged) + t * size, a, a->value_dim);
  }
  for (i64 segment = start; segment < stop; segment += SEGMENT) {
    for (i64 t = 0; t < tiles && !a->segments; t++) clear_sums(sums + t * size, a, a->value_dim);
    for (i64 position = segment; position < MIN(stop, segment + SEGMENT); position += KEY_BLOCK) {
      i64 count = MIN(KEY_BLOCK, stop - position);
      const f32 *keys = widened;
      const u8 *next = a->is_listed ? 0 : entry_at(cache, head, position + count);
      if (a->is_listed)
        gather_keys(widened, a, head, position, count);
      else if (cache->value_bytes == 2)
        widen_row(widened, entry_at(cache, head, position), count * cache->entry);
      else
        keys = (const f32 *)entry_at(cache, head, position);
      i64 following = next ? MIN(KEY_BLOCK, stop - position - count) : 0;
      for (i64 t = 0; t < tiles; t++) {
        i64 ahead = t == tiles - 1 ? cache->value_bytes * cache->entry * following : 0;
        if (a->width == 1)
          attend_block(sums + t * size, a, queries + t * queries_size, keys, position, count, next, ahead, 1);
        else
          attend_block(sums + t * size, a, queries + t * queries_size, keys, position, count, next, ahead, 2);
      }
    }
    for (i64 t = 0; t < tiles && !a->segments; t++) merge_sums(merged + t * size, sums + t * size, a, 0, a->value_dim);
  }
  for (i64 t = 0; t < tiles && !a->segments; t++) store_results(a, merged + t * size, head, first + t, 0, a->value_dim);
}

// Ends a round of a split job. Tasks are [cache head][tile][MERGE_ROWS of the values].
KERNEL(merge_segments, AttentionArgs) {
  i64 parts = CEIL_DIV(a->value_dim, MERGE_ROWS), head = task / parts / tile_count(a),
      tile = task / parts % tile_count(a);
  i64 first = task % parts * MERGE_ROWS, rows = MIN(MERGE_ROWS, a->value_dim - first);
  i64 first_task = (head * tasks_per_head(a) + tile / a->tiles_per_task) * a->round_segments;
  f32 *merged = a->merged + task * (VALUES + MERGE_ROWS) * tile_queries(a);
  if (a->first_segment == 0) clear_sums(merged, a, rows);
  for (i64 s = 0; s < a->round_segments; s++) {
    i64 index = (first_task + s) * a->tiles_per_task + tile % a->tiles_per_task;
    merge_sums(merged, a->segments + index * sums_size(a), a, first, rows);
  }
  if (a->first_segment + a->round_segments == a->segment_count) store_results(a, merged, head, tile, first, rows);
}

#define APPEND_TOKENS 16 // in a task

typedef struct {
  Cache cache;
  Rows k, v; // [tokens][heads][key_dim], and [tokens][heads][the rest of an entry]
  i64 position, tokens, heads, key_dim;
  f32 *overflow; // any task may set it to 1; null for a cache of f32
} AppendArgs;

KERNEL(append_to_cache, AppendArgs) {
  i64 rest = a->cache.entry - a->key_dim, bytes = a->cache.value_bytes;
  for (i64 t = task * APPEND_TOKENS; t < MIN(a->tokens, (task + 1) * APPEND_TOKENS); t++)
    for (i64 head = 0; head < a->heads; head++) {
      u8 *entry = entry_at(&a->cache, head, (a->position + t) % a->cache.capacity);
      int overflows = store_values(entry, ROW(a->k, t) + head * a->key_dim, a->key_dim, bytes);
      overflows |= store_values(entry + bytes * a->key_dim, ROW(a->v, t) + head * rest, rest, bytes);
      if (overflows && a->overflow) *a->overflow = 1;
    }
}
