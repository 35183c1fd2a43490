// Byte tables on AVX2. A shuffle reads 16 entries and gives zero for a negative index. So each half of a table is
// stored as pieces of 16, each XORed with the one before it, and shuffles by index, index - 16, ... undo the chain.
#pragma once

#define HALF 128

INLINE void prepare_table(u8 *table, int entries) {
  __m256i before = _mm256_setzero_si256();
  UNROLL
  for (int at = 0; at < entries; at += 32) {
    __m256i pieces = (__m256i)vi_load(table + at);
    if (at == HALF) before = _mm256_setzero_si256();
    vi_store(table + at, (vi)(pieces ^ _mm256_permute2x128_si256(before, pieces, 0x21)));
    before = pieces;
  }
}

// table[index] for a table of 64 entries, which ignores an index's top two bits, or of 256.
INLINE Bytes64 lookup(const u8 *table, int entries, Bytes64 index) {
  int length = MIN(entries, HALF);
  Bytes64 found[2], at;
  for (int i = 0; i < BLOCK_VECTORS; i++) at.v[i] = (vi)((vu8)index.v[i] & (u8)(length - 1));
  UNROLL
  for (int piece = 0; piece < length; piece += 16) {
    UNROLL
    for (int half = 0; half < entries / length; half++) {
      __m256i sixteen = _mm256_broadcastsi128_si256(load_128(table + half * HALF + piece));
      UNROLL
      for (int i = 0; i < BLOCK_VECTORS; i++) {
        vi part = (vi)_mm256_shuffle_epi8(sixteen, (__m256i)at.v[i]);
        if (piece) part = pin(part ^ found[half].v[i]);
        found[half].v[i] = part;
      }
    }
    for (int i = 0; i < BLOCK_VECTORS; i++) at.v[i] = pin((vi)((vu8)at.v[i] - 16));
  }
  // A blend reads only the top bit of its mask.
  for (int i = 0; i < BLOCK_VECTORS && entries > HALF; i++)
    found[0].v[i] = select_bytes(index.v[i], found[1].v[i], found[0].v[i]);
  return found[0];
}
