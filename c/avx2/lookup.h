// Byte tables on AVX2. A shuffle reads 16 entries and gives zero for a negative index. So each run of 64 entries is
// stored as four pieces, each XORed with the one before it, and shuffles by index, index - 16, ... undo the chain.
#pragma once

INLINE void prepare_table(u8 *table, int entries) {
  for (int run = 0; run < entries; run += 64) {
    __m256i first = (__m256i)vi_load(table + run), second = (__m256i)vi_load(table + run + 32);
    vi_store(table + run, (vi)(first ^ _mm256_permute2x128_si256(first, first, 0x08)));
    vi_store(table + run + 32, (vi)(second ^ _mm256_permute2x128_si256(first, second, 0x21)));
  }
}

INLINE vi lookup_run(const u8 *run, const vu8 steps[4]) {
  __m256i found = _mm256_setzero_si256();
  UNROLL
  for (int piece = 0; piece < 4; piece++)
    found ^= _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(run + 16 * piece)), (__m256i)steps[piece]);
  return (vi)found;
}

// table[index] for a table of 64 entries, which ignores an index's top two bits, or of 256.
INLINE Bytes64 lookup(const u8 *table, int entries, Bytes64 index) {
  Bytes64 out;
  UNROLL
  for (int i = 0; i < BLOCK_VECTORS; i++) {
    vi bit7 = index.v[i], bit6 = (vi)((vu8)bit7 + (vu8)bit7); // a blend reads the top bit of its mask
    vu8 low = (vu8)bit7 & 63, steps[4] = {low, low - 16, low - 32, low - 48};
    out.v[i] = lookup_run(table, steps);
    if (entries == 64) continue;
    vi lower = select_bytes(bit6, lookup_run(table + 64, steps), out.v[i]);
    vi upper = select_bytes(bit6, lookup_run(table + 192, steps), lookup_run(table + 128, steps));
    out.v[i] = select_bytes(bit7, upper, lower);
    __asm__("" : "+r"(table)); // sixteen pieces do not fit the registers: load them again rather than spill
  }
  return out;
}
