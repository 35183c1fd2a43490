// Byte tables on NEON: one instruction reads 64 entries, and gives zero for an index past them.
#pragma once

INLINE void prepare_table(u8 *table UNUSED, int entries UNUSED) {}

// table[index] for a table of 64 entries, which ignores an index's top two bits, or of 256.
INLINE Bytes64 lookup(const u8 *table, int entries, Bytes64 index) {
  Bytes64 out = {{{0}}};
  UNROLL
  for (int run = 0; run < entries; run += 64) {
    uint8x16x4_t pieces = vld1q_u8_x4(table + run);
    UNROLL
    for (int i = 0; i < BLOCK_VECTORS; i++) {
      vu8 at = entries == 64 ? (vu8)index.v[i] & 63 : (vu8)index.v[i] ^ (u8)run;
      out.v[i] |= (vi)vqtbl4q_u8(pieces, (uint8x16_t)at);
    }
  }
  return out;
}
