// The inner loops of paired_lookup.c on NEON: a structured load separates the stages of 16 rows, `tbl` looks up each
// nibble, and `umlal` widens a band's bytes, scales them and adds them up in one step.
#pragma once

#define PARTS (BLOCK / 16) // of a block's rows

// The rows stay in order.
typedef struct {
  u8 places[BLOCK];
} RowOrder;

INLINE void order_rows(RowOrder *order, int stages UNUSED) {
  for (int row = 0; row < BLOCK; row++) order->places[row] = (u8)row;
}

// out[s] = stage s's codes of 16 rows
INLINE void load_stages(uint8x16_t *out, const u8 *codes, int stages) {
  if (stages == 2) {
    uint8x16x2_t rows = vld2q_u8(codes);
    out[0] = rows.val[0], out[1] = rows.val[1];
  } else if (stages == 3) {
    uint8x16x3_t rows = vld3q_u8(codes);
    out[0] = rows.val[0], out[1] = rows.val[1], out[2] = rows.val[2];
  } else if (stages == 4) {
    uint8x16x4_t rows = vld4q_u8(codes);
    out[0] = rows.val[0], out[1] = rows.val[1], out[2] = rows.val[2], out[3] = rows.val[3];
  } else if (stages == 5) { // there is no ld5
    const uint8x16_t starts = {0, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 65, 70, 75};
    uint8x16x4_t most = vld1q_u8_x4(codes);
    uint8x16_t rest = vld1q_u8(codes + 64);
    UNROLL
    for (int s = 0; s < 5; s++) out[s] = vqtbx1q_u8(vqtbl4q_u8(most, starts + (u8)s), rest, starts + (u8)(s - 64));
  } else { // ld3 leaves stages s and s + 3 in turns
    uint8x16x3_t first = vld3q_u8(codes), second = vld3q_u8(codes + 48);
    UNROLL
    for (int s = 0; s < 3; s++)
      out[s] = vuzp1q_u8(first.val[s], second.val[s]), out[s + 3] = vuzp2q_u8(first.val[s], second.val[s]);
  }
}

// out[2 s], out[2 s + 1] = the low and high nibbles of stage s, for 16 rows
INLINE void load_nibbles(uint8x16_t *out, const u8 *codes, int stages) {
  uint8x16_t by_stage[MAX_PAIRED_STAGES];
  load_stages(by_stage, codes, stages);
  UNROLL
  for (int s = 0; s < stages; s++) out[2 * s] = by_stage[s] & 15, out[2 * s + 1] = vshrq_n_u8(by_stage[s], 4);
}

// totals += the span's part of the block's rows
INLINE void look_up_span(const BlockSpan *b, Pass pass, const RowOrder *order UNUSED, int stages) {
  const PairedTables *t = b->tables;
  const u8 *codes = b->codes;
  u8 *kept = b->kept;
  uint16x8_t sums[PARTS][2] = {{{0}}};
  for (i64 v = 0, vectors = b->vectors; v < vectors; v++) {
    uint8x16_t tables[2 * MAX_PAIRED_STAGES], multipliers[MAX_BANDS];
    UNROLL
    for (int k = 0; k < 2 * stages; k++) tables[k] = vld1q_u8(t->bytes[k][v]);
    UNROLL
    for (int band = 0; band < band_count(stages); band++)
      multipliers[band] = vld1q_dup_u8((const u8 *)(t->multipliers[band / 2] + v) + band % 2);
    if (pass == ONLY_TOKEN)
      prefetch_bytes(codes_ahead(b, v, stages), stages * BLOCK);
    else
      prefetch_share(b, v, pass, stages);
    UNROLL
    for (int part = 0; part < PARTS; part++, codes += 16 * stages) {
      uint8x16_t own[2 * MAX_PAIRED_STAGES], bands[MAX_BANDS] = {{0}};
      uint8x16_t *nibbles = pass == ONLY_TOKEN ? own : (uint8x16_t *)kept + 2 * stages * (v * PARTS + part);
      if (pass != LATER_TOKEN) load_nibbles(nibbles, codes, stages);
      UNROLL
      for (int k = 0; k < 2 * stages; k++) bands[band_of(k, stages)] += vqtbl1q_u8(tables[k], nibbles[k]);
      UNROLL
      for (int band = 0; band < band_count(stages); band++) {
        sums[part][0] = vmlal_u8(sums[part][0], vget_low_u8(bands[band]), vget_low_u8(multipliers[band]));
        sums[part][1] = vmlal_high_u8(sums[part][1], bands[band], multipliers[band]);
      }
      // Stops the compiler from starting all four parts at once, which spills.
      __asm__ volatile("" : "+w"(sums[part][0]), "+w"(sums[part][1]) : : "memory");
    }
  }
  f32 *totals = b->totals, unit = t->unit;
  UNROLL
  for (int i = 0; i < 4 * PARTS; i++, totals += 4) {
    uint16x8_t words = sums[i / 4][i / 2 % 2];
    uint32x4_t wide = i % 2 ? vmovl_high_u16(words) : vmovl_u16(vget_low_u16(words));
    vst1q_f32(totals, vfmaq_n_f32(vld1q_f32(totals), vcvtq_f32_u32(wide), unit));
  }
}
