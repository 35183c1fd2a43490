// The inner loops of paired_lookup.c on x86-64, over the widest vectors that shuffle bytes.
#pragma once

#ifdef WIDE_SHUFFLES
#define WIDTH 64
#define X86(name) _mm512_##name
typedef __m512i Whole;
#else
#define WIDTH 32
#define X86(name) _mm256_##name
typedef __m256i Whole;
#endif

#define PARTS (BLOCK / WIDTH) // of a block's rows
typedef u8 Bytes VECTOR(WIDTH);
typedef u16 Words VECTOR(WIDTH);
typedef i32 Ints VECTOR(WIDTH);
typedef u32 Unsigned VECTOR(WIDTH);
typedef f32 Floats VECTOR(WIDTH);

#ifdef WIDE_SHUFFLES
INLINE Whole load_table(const u8 *table) { return _mm512_broadcast_i32x4(load_128(table)); }
INLINE Bytes blend(Bytes mask, Bytes then, Bytes otherwise) { return (mask & then) | (~mask & otherwise); }
#else
INLINE Whole load_table(const u8 *table) { return _mm256_broadcastsi128_si256(load_128(table)); }
INLINE Bytes blend(Bytes mask, Bytes then, Bytes otherwise) {
  return (Bytes)select_bytes((vi)mask, (vi)then, (vi)otherwise);
}
#endif

// Where each row's sum ends up, and the masks that gather a stage's codes as in rvq_tables.c.
typedef struct {
  Bytes masks[MAX_PAIRED_STAGES];
  u8 places[BLOCK];
} RowOrder;

INLINE int first_gathered(int load, int stages) { return load * (WIDTH / stages) + MIN(load, WIDTH % stages); }

// Lookups widen byte p twice: by the halves of each 16 bytes, and then by even and odd words. Tiles interleave it with
// three other columns, by the quarters of each 16 bytes.
typedef enum { LOOKUPS, BYTE_TILES } RowUse;

INLINE void order_rows_for(RowOrder *order, int stages, RowUse use) {
  for (int load = 0, row = 0; load < stages; load++) {
    order->masks[load] = (Bytes){0};
    for (int p = load; p < WIDTH; p += stages, row++) {
      ((u8 *)(order->masks + load))[p] = 255;
      int place = use == LOOKUPS ? (p / 8 % 2 * 2 + p % 2) * (WIDTH / 4) + p / 16 * 4 + p % 8 / 2
                                 : p % 16 / 4 * (WIDTH / 4) + p / 16 * 4 + p % 4;
      for (int at = 0; at < BLOCK; at += WIDTH) order->places[at + row] = (u8)(at + place);
    }
  }
}

INLINE void order_rows(RowOrder *order, int stages) { order_rows_for(order, stages, LOOKUPS); }

// The low and high nibbles of one stage's codes, for WIDTH rows. May read a few bytes past them.
INLINE void split_stage(Bytes *nibbles, const u8 *codes, const Bytes *masks, int stages) {
  Bytes gathered = *(const Bytes *)codes;
  UNROLL
  for (int j = 1; j < stages; j++)
    gathered = blend(masks[j], *(const Bytes *)(codes + stages * first_gathered(j, stages) - j), gathered);
  nibbles[0] = gathered & 15, nibbles[1] = (Bytes)((Words)gathered >> 4) & 15;
}

// totals += the span's part of the block's rows
INLINE void look_up_span(const BlockSpan *b, Pass pass, const RowOrder *order, int stages) {
  const PairedTables *t = b->tables;
  const u8 *codes = b->codes;
  u8 *kept = b->kept;
  Words sums[PARTS][2] = {{{0}}};
  Bytes masks[MAX_PAIRED_STAGES];
  UNROLL
  for (int s = 1; s < stages; s++) masks[s] = order->masks[s];
  for (i64 v = 0, vectors = b->vectors; v < vectors; v++, codes += BLOCK * stages) {
    Bytes duos[PARTS][2], own[PARTS][2];
    if (pass != ONLY_TOKEN) prefetch_share(b, v, pass, stages);
    UNROLL
    for (int k = 0; k < 2 * stages; k++) {
      int s = k / 2, band = band_of(k, stages), opens = k == 0 || band_of(k - 1, stages) != band;
      int closes_duo = band % 2 && (k + 1 == 2 * stages || band_of(k + 1, stages) != band);
      Whole table = load_table(t->bytes[k][v]);
      if (pass == ONLY_TOKEN && k % 2 == 0) PREFETCH(codes_ahead(b, v, stages) + s * BLOCK);
      UNROLL
      for (int part = 0; part < PARTS; part++) {
        Bytes *nibbles = pass == ONLY_TOKEN ? own[part] : (Bytes *)kept + 2 * ((v * stages + s) * PARTS + part);
        if (pass != LATER_TOKEN && k % 2 == 0) split_stage(nibbles, codes + part * WIDTH * stages + s, masks, stages);
        Bytes found = (Bytes)X86(shuffle_epi8)(table, (Whole)nibbles[k % 2]), *duo = duos[part];
        if (!opens) found += duo[band % 2];
        duo[band % 2] = found;
        if (!closes_duo) continue;
        Whole multipliers = X86(set1_epi32)((i32)t->multipliers[band / 2][v]);
        sums[part][0] += (Words)X86(maddubs_epi16)(X86(unpacklo_epi8)((Whole)duo[0], (Whole)duo[1]), multipliers);
        sums[part][1] += (Words)X86(maddubs_epi16)(X86(unpackhi_epi8)((Whole)duo[0], (Whole)duo[1]), multipliers);
      }
    }
  }
  Floats *total = (Floats *)b->totals, unit = t->unit - (Floats){0};
  UNROLL
  for (int i = 0; i < 4 * PARTS; i++) {
    Unsigned words = (Unsigned)sums[i / 4][i / 2 % 2];
    total[i] = X86(fmadd_ps)(__builtin_convertvector((Ints)(words >> 16 * (i % 2) & 0xffff), Floats), unit, total[i]);
  }
}
