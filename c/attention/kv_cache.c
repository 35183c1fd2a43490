// The KV cache: where its entries are, and how new ones are stored.

#define HALF_LIMIT 65488.0f // anything larger rounds to the largest f16, or to infinity
#define APPEND_TOKENS 16    // in a task

typedef struct {
  u8 *data; // [heads][capacity][entry]: an entry starts with its key
  i64 capacity, entry;
  i64 value_bytes; // 4 for f32, or 2 for f16
} Cache;

INLINE u8 *entry_at(const Cache *cache, i64 head, i64 position) {
  return cache->data + (head * cache->capacity + position) * cache->entry * cache->value_bytes;
}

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
