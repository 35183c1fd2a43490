// The tables of rvq_tables.h as bytes, so that byte shuffles look up a whole block of rows at once.
// Every table has its own range, which keeps the error near 0.6% whatever outliers the input has. A 16-bit multiplier
// brings it to the span's common unit, chosen so that the span's sum just fits 16 bits.

#define BLOCKS_AHEAD 2     // of the prefetch: the fastest tier is through a block sooner than memory answers
#define SUM_START 256      // so that rounding cannot take an odd row's sum below zero
#define SUM_RANGE 64500.0f // the rest of 16 bits is for that, and for the low bytes in `both`

typedef struct {
  u32 multipliers[SPAN * MAX_STAGES]; // 256 * step / unit, in both halves
  f32 unit, offset;                   // a row's part of y is unit * sum + offset
  u8 bytes[] __attribute__((aligned(LINE)));
} Tables;

// What a span keeps for a block, in the room of BLOCK floats. A word holds the entries of two rows. `both` sums the
// words as they are, `even` their low bytes; the odd row's sum is both - even / 256.
typedef struct {
  vu16 even[BLOCK_VECTORS], both[BLOCK_VECTORS];
} Partial;

INLINE void build_tables(Tables *t, const Codebook *books, const f32 *x, i64 vectors, i64 stages, int entries) {
  f32 ranges[SPAN * MAX_STAGES], total = 0;
  t->offset = 0;
  for (i64 s = 0; s < stages; s++) // stage by stage, so that one codebook is in the cache at a time
    for (i64 v = 0; v < vectors; v++) {
      vf input[DIM], values[ENTRIES / LANES], low = vf_splat(3e38f), high = vf_splat(-3e38f);
      UNROLL
      for (int j = 0; j < DIM; j++) input[j] = vf_splat(x[v * DIM + j]);
      for (int c = 0; c < entries / LANES; c++) {
        values[c] = table_entries(books + s, input, c * LANES);
        low = vf_min(low, values[c]), high = vf_max(high, values[c]);
      }
      f32 least = -vf_largest(-low), range = vf_largest(high) - least, inverse = range > 1e-30f ? 255 / range : 0;
      u8 *table = t->bytes + (v * stages + s) * entries;
      for (int c = 0; c < entries / LANES; c += 4) {
        vi q[4];
        UNROLL
        for (int i = 0; i < 4; i++)
          q[i] = vf_to_int(vf_fma(values[c + i], vf_splat(inverse), vf_splat(-least * inverse)));
        vi_store(table + c * LANES, narrow_to_unsigned_bytes(q[0], q[1], q[2], q[3]));
      }
      prepare_table(table, entries);
      ranges[v * stages + s] = range;
      total += range;
      t->offset += least;
    }
  t->unit = total / SUM_RANGE;
  t->offset -= SUM_START * t->unit;
  for (i64 i = 0; i < vectors * stages; i++) {
    u32 multiplier =
        total > 1e-30f && total < 3e38f ? (u32)(i32)(ranges[i] / total * (SUM_RANGE * 256 / 255) + 0.5f) : 0;
    t->multipliers[i] = multiplier * 0x10001;
    if (multiplier) t->offset += t->unit / 2; // the multiplication rounds down
  }
}

// A row's codes are `bytes` apart. Loads at shifted addresses and blends gather one code of VBYTES rows without a
// shuffle: load j supplies the places p with p % bytes == j, which take the rows from first_row(j) on.
INLINE i64 first_row(i64 load, i64 bytes) { return load * (VBYTES / bytes) + MIN(load, VBYTES % bytes); }

// May read a few bytes past the block, where the record has its scales at least.
INLINE Bytes64 gather_codes(const u8 *codes, const vi *masks, i64 bytes) {
  Bytes64 out;
  UNROLL
  for (int i = 0; i < BLOCK_VECTORS; i++, codes += VBYTES * bytes) {
    out.v[i] = vi_load(codes);
    for (i64 j = 1; j < bytes; j++)
      out.v[i] = select_bytes(masks[j], vi_load(codes + bytes * first_row(j, bytes) - j), out.v[i]);
  }
  return out;
}

INLINE void add_entries(Partial *sum, Bytes64 found, u32 multiplier) {
  vu16 factor = (vu16)vi_splat((i32)multiplier);
  UNROLL
  for (int i = 0; i < BLOCK_VECTORS; i++) {
    sum->even[i] += multiply_high((vu16)found.v[i] << 8, factor);
    sum->both[i] += multiply_high((vu16)found.v[i], factor);
  }
}

// The top `bits` of `low`'s bytes, below the bottom bits of `high`'s.
INLINE Bytes64 join_fields(Bytes64 low, Bytes64 high, int bits) {
  vi mask = vi_splat(0x01010101 * ((1 << bits) - 1));
  UNROLL
  for (int i = 0; i < BLOCK_VECTORS; i++)
    low.v[i] = ((vi)((vu16)low.v[i] >> (8 - bits)) & mask) | ((vi)((vu16)high.v[i] << bits) & ~mask);
  return low;
}

INLINE Partial lookup_block(const Tables *t, const u8 *codes, const u8 *next, const vi *masks, i64 vectors, i64 stages,
                            int entries) {
  Partial sum;
  UNROLL
  for (int i = 0; i < BLOCK_VECTORS; i++)
    sum.even[i] = SUM_START + (vu16){0}, sum.both[i] = sum.even[i] + SUM_START / 256;
  const u8 *table = t->bytes;
  const u32 *multiplier = t->multipliers;
  i64 bytes = entries == 64 ? 3 : stages;
  for (i64 v = 0; v < vectors; v++, codes += BLOCK * bytes, next += BLOCK * bytes) {
    if (entries == 64) {
      Bytes64 b0 = gather_codes(codes, masks, 3), b1 = gather_codes(codes + 1, masks, 3),
              b2 = gather_codes(codes + 2, masks, 3);
      Bytes64 index[4] = {b0, join_fields(b0, b1, 2), join_fields(b1, b2, 4), join_fields(b2, b2, 6)};
      prefetch_bytes(next, 3 * BLOCK);
      UNROLL
      for (int s = 0; s < 4; s++, table += 64) add_entries(&sum, lookup(table, 64, index[s]), *multiplier++);
      continue;
    }
    for (i64 s = 0; s < stages; s++, table += ENTRIES) {
      PREFETCH(next + s * BLOCK);
      add_entries(&sum, lookup(table, ENTRIES, gather_codes(codes + s, masks, bytes)), *multiplier++);
    }
  }
  return sum;
}

INLINE void lookup_span(const LookupArgs *a, i64 task, u8 *scratch, i64 stages, int entries) {
  const LookupGroup *group = a->groups + task / span_count(a);
  const LookupItem *item = lookup_items(a) + group->first, *end = item + group->count;
  i64 span = task % span_count(a), vectors = MIN(SPAN, a->shape.cols / DIM - span * SPAN), blocks = block_count(a);
  i64 bytes = entries == 64 ? 3 : stages, start = span * SPAN * BLOCK * bytes,
      block_bytes = a->shape.cols / DIM * BLOCK * bytes;
  u8 masks[MAX_STAGES][VBYTES];
  for (i64 j = 0; j < bytes; j++)
    for (i64 p = 0; p < VBYTES; p++) masks[j][p] = p % bytes == j ? 255 : 0;
  for (i64 b = 0; b < MIN(blocks, BLOCKS_AHEAD); b++)
    prefetch_bytes(item->data + start + b * block_bytes, vectors * BLOCK * bytes);
  Tables *t = (Tables *)(group->kept ? group->kept + span * KEPT_TABLES(stages) : scratch);
  if (group->built)
    prefetch_bytes((const u8 *)t, KEPT_TABLES(stages));
  else
    build_tables(t, group->books, group->x + span * SPAN * DIM, vectors, stages, entries);

  for (; item < end; item++)
    for (i64 b = 0; b < blocks; b++) {
      const u8 *codes = item->data + start + b * block_bytes;
      i64 later = b + BLOCKS_AHEAD;
      const u8 *next = later < blocks                         ? codes + BLOCKS_AHEAD * block_bytes
                       : item + 1 < end && later < 2 * blocks ? item[1].data + start + (later - blocks) * block_bytes
                                                              : codes;
      Partial sum = lookup_block(t, codes, next, (const vi *)masks, vectors, stages, entries);
      f32 *out = item->partial + (span * blocks + b) * BLOCK;
      UNROLL
      for (int i = 0; i < BLOCK_VECTORS; i++) {
        vi_store(out + 2 * i * LANES, (vi)sum.even[i]);
        vi_store(out + (2 * i + 1) * LANES, (vi)(sum.both[i] - (sum.even[i] >> 8)));
      }
      if (b == 0) out[BLOCK / 2] = t->unit, out[BLOCK / 2 + 1] = t->offset;
    }
}

KERNEL(rvq_lookup, LookupArgs) {
  if (a->shape.index_bits == 6)
    lookup_span(a, task, scratch, 4, 64);
  else if (a->shape.stages == 3)
    lookup_span(a, task, scratch, 3, ENTRIES);
  else if (a->shape.stages == 4)
    lookup_span(a, task, scratch, 4, ENTRIES);
  else if (a->shape.stages == 2)
    lookup_span(a, task, scratch, 2, ENTRIES);
  else
    lookup_span(a, task, scratch, a->shape.stages, ENTRIES);
}

KERNEL(rvq_reduce, LookupArgs) {
  i64 blocks = block_count(a), tasks = CEIL_DIV(blocks, a->blocks_per_task), first = task % tasks * a->blocks_per_task;
  const LookupItem *item = lookup_items(a) + task / tasks;
  // Place p of a vector of codes ends up in lane p / 4 of the sum numbered (0, 2, 1, 3)[p % 4].
  u8 row_of[BLOCK];
  for (i64 load = 0, row = 0, bytes = a->shape.row_bytes; load < bytes; load++)
    for (i64 p = load; p < VBYTES; p += bytes, row++)
      for (i64 at = 0; at < BLOCK; at += VBYTES) row_of[at + (p % 2 * 2 + p / 2 % 2) * LANES + p / 4] = (u8)(at + row);
  for (i64 b = first; b < MIN(blocks, first + a->blocks_per_task); b++) {
    vf sums[BLOCK / LANES] = {{0}};
    f32 offset = 0, ordered[BLOCK], scales[BLOCK];
    for (i64 span = 0; span < span_count(a); span++) {
      const f32 *partial = item->partial + span * blocks * BLOCK;
      vf unit = vf_splat(partial[BLOCK / 2]);
      offset += partial[BLOCK / 2 + 1];
      PREFETCH(partial + (b + 2) * BLOCK), PREFETCH(partial + (b + 2) * BLOCK + 16);
      UNROLL
      for (int i = 0; i < 2 * BLOCK_VECTORS; i++) {
        vu32 words = (vu32)vi_load(partial + b * BLOCK + i * LANES);
        sums[2 * i] = vf_fma(vi_to_float((vi)(words & 0xffff)), unit, sums[2 * i]);
        sums[2 * i + 1] = vf_fma(vi_to_float((vi)(words >> 16)), unit, sums[2 * i + 1]);
      }
    }
    for (int i = 0; i < BLOCK; i++) ordered[row_of[i]] = ((const f32 *)sums)[i];
    i64 rows = MIN(BLOCK, a->shape.rows - b * BLOCK);
    decode_16_bits(scales, item->scales + 2 * b * BLOCK, F16, rows);
    for (i64 r = 0; r < rows; r += LANES)
      vf_store_n(item->out + b * BLOCK + r, (vf_load(ordered + r) + offset) * vf_load_n(scales + r, rows - r),
                 rows - r);
  }
}
