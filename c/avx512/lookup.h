// Byte tables on AVX-512: one permute reads 64 or 128 entries.
#pragma once

INLINE void prepare_table(u8 *table UNUSED, int entries UNUSED) {}

// table[index] for a table of 64 entries, which ignores an index's top two bits, or of 256.
INLINE Bytes64 lookup(const u8 *table, int entries, Bytes64 index) {
  __m512i at = (__m512i)index.v[0], first = (__m512i)vi_load(table);
  if (entries == 64) return (Bytes64){{(vi)_mm512_permutexvar_epi8(at, first)}};
  __m512i lower = _mm512_permutex2var_epi8(first, at, (__m512i)vi_load(table + 64));
  __m512i upper = _mm512_permutex2var_epi8((__m512i)vi_load(table + 128), at, (__m512i)vi_load(table + 192));
  return (Bytes64){{(vi)_mm512_mask_blend_epi8(_mm512_movepi8_mask(at), lower, upper)}};
}
