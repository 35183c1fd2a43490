// The vector layer for AVX-512 with BW, DQ, VL, VBMI and VNNI. c/avx2/vec.h says what each operation does.
#pragma once

#define LANES 16
#define TILE_TOKENS 4
#define PANEL_VECTORS 4
#define WIDE_SHUFFLES
#define VNNI 1
#include "../x86/x86.h"

INLINE vf vf_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf vf_max(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vf vf_min(vf a, vf b) { return _mm512_min_ps(a, b); }
INLINE vf vf_round(vf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vi vf_to_int(vf x) { return (vi)_mm512_cvtps_epi32(x); }
INLINE vf vf_pow2(vf n) { return (vf)(((vu32)vf_to_int(n) + 127) << 23); }

INLINE vf vf_if_less(vf a, vf b, vf then, vf otherwise) {
  return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
}

INLINE __m256 lower_half(vf x) { return _mm512_castps512_ps256(x); }
INLINE __m256 upper_half(vf x) { return (__m256)_mm512_extracti64x4_epi64((__m512i)x, 1); }
INLINE __m256 fold(vf x) { return lower_half(x) + upper_half(x); }
INLINE f32 vf_sum(vf x) { return sum_of_8(fold(x)); }
INLINE f32 vf_largest(vf x) { return largest_of_8(_mm256_max_ps(lower_half(x), upper_half(x))); }
INLINE void vf_sum4(f32 *out, vf a, vf b, vf c, vf d) { sums_of_8(out, fold(a), fold(b), fold(c), fold(d)); }
INLINE vi vi_min(vi a, vi b) { return (vi)_mm512_min_epi32((__m512i)a, (__m512i)b); }

INLINE i32 vi_smallest(vi x) {
  return smallest_of_8(_mm256_min_epi32((__m256i)lower_half((vf)x), (__m256i)upper_half((vf)x)));
}

INLINE __m256i load_256(const void *p) { return _mm256_loadu_si256((const __m256i *)p); }
INLINE vf vf_load_halves(const u8 *p) { return _mm512_cvtph_ps(load_256(p)); }
INLINE vf vf_load_bfloats(const u8 *p) { return (vf)((vu32)_mm512_cvtepu16_epi32(load_256(p)) << 16); }
INLINE vf vf_load_bytes(const u8 *p) { return vi_to_float((vi)_mm512_cvtepi8_epi32(load_128(p))); }
INLINE vi load_bytes_as_words(const u8 *p) { return (vi)_mm512_cvtepi8_epi16(load_256(p)); }

INLINE vi narrow_to_words(vi a, vi b) {
  __m512i order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
  return (vi)_mm512_permutexvar_epi64(order, _mm512_packs_epi32((__m512i)a, (__m512i)b));
}

INLINE vi narrow_to_unsigned_bytes(vi a, vi b, vi c, vi d) {
  __m512i ab = _mm512_packs_epi32((__m512i)a, (__m512i)b), cd = _mm512_packs_epi32((__m512i)c, (__m512i)d);
  vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return (vi)_mm512_permutexvar_epi32((__m512i)order, _mm512_packus_epi16(ab, cd));
}

INLINE vi dot_words(vi sum, vi a, vi b) {
#ifdef EMULATED_INTRINSICS
  return (vi)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
#else
  __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
#endif
}

INLINE vi dot_nibbles(vi sum, vi nibbles, vi x) {
  return (vi)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)nibbles, (__m512i)x);
}

INLINE vi dot_nibbles_negate(vi sum) { return -sum; }
INLINE vi dot_nibbles_total(vi sum) { return sum; }
INLINE vu16 multiply_high(vu16 a, vu16 b) { return (vu16)_mm512_mulhi_epu16((__m512i)a, (__m512i)b); }
INLINE vi select_bytes(vi mask, vi then, vi otherwise) { return (mask & then) | (~mask & otherwise); }

INLINE vi lookup_nibbles(const u8 *table, vi nibbles) {
  return (vi)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(load_128(table)), (__m512i)nibbles);
}
