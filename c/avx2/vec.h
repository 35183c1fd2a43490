// The vector layer for AVX2 with FMA and F16C.
#pragma once

#define LANES 8
#define TILE_TOKENS 2   // tokens beside four rows, in a tile of dot products
#define PANEL_VECTORS 2 // vectors of tokens beside four rows, in a panel product
#ifdef __AVX512BW__     // the avx512bw tier is this one, with paired lookups of twice the width
#define WIDE_SHUFFLES
#endif
#ifdef __AVXVNNI__ // so is the avx-vnni tier, whose integer products add to their sums in one instruction
#define VNNI 1
#endif
#include "../x86/x86.h"

INLINE vf vf_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf vf_max(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf vf_min(vf a, vf b) { return _mm256_min_ps(a, b); }
INLINE vf vf_round(vf x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vi vf_to_int(vf x) { return (vi)_mm256_cvtps_epi32(x); }
INLINE vf vf_pow2(vf n) { return (vf)(((vu32)vf_to_int(n) + 127) << 23); }
INLINE vf vf_if_less(vf a, vf b, vf then, vf otherwise) { return _mm256_blendv_ps(otherwise, then, (vf)(a < b)); }
INLINE f32 vf_sum(vf x) { return sum_of_8(x); }
INLINE f32 vf_largest(vf x) { return largest_of_8(x); }
INLINE void vf_sum4(f32 *out, vf a, vf b, vf c, vf d) { sums_of_8(out, a, b, c, d); }
INLINE vi vi_min(vi a, vi b) { return (vi)_mm256_min_epi32((__m256i)a, (__m256i)b); }
INLINE i32 vi_smallest(vi x) { return smallest_of_8((__m256i)x); }

INLINE vf vf_load_halves(const u8 *p) { return _mm256_cvtph_ps(load_128(p)); }
INLINE vf vf_load_bfloats(const u8 *p) { return (vf)((vu32)_mm256_cvtepu16_epi32(load_128(p)) << 16); }
INLINE vf vf_load_bytes(const u8 *p) { return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(p))); }
INLINE vi load_bytes_as_words(const u8 *p) { return (vi)_mm256_cvtepi8_epi16(load_128(p)); }

// Narrowing, in order, with saturation.
INLINE vi narrow_to_words(vi a, vi b) {
  return (vi)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)a, (__m256i)b), 0xd8);
}

INLINE vi narrow_to_unsigned_bytes(vi a, vi b, vi c, vi d) {
  __m256i ab = _mm256_packs_epi32((__m256i)a, (__m256i)b), cd = _mm256_packs_epi32((__m256i)c, (__m256i)d);
  return (vi)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(ab, cd), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

// Stops the compiler from regrouping a chain of integer sums, which spills the accumulators.
INLINE vi pin(vi x) {
  __asm__("" : "+x"(x));
  return x;
}

#if VNNI
// clang splits the intrinsic into a multiply and an add, which have a shorter latency but less throughput.
INLINE vi dot_words(vi sum, vi a, vi b) {
#ifdef EMULATED_INTRINSICS
  return (vi)_mm256_dpwssd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
#else
  __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
#endif
}

// With VNNI the nibbles may be any unsigned bytes.
INLINE vi dot_nibbles(vi sum, vi nibbles, vi x) {
  return (vi)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)nibbles, (__m256i)x);
}

INLINE vi dot_nibbles_negate(vi sum) { return -sum; }
INLINE vi dot_nibbles_total(vi sum) { return sum; }
#else
// sum + the products of signed words, two to a lane. It wraps, since the unused rows of a tile may hold anything.
INLINE vi dot_words(vi sum, vi a, vi b) {
  return pin((vi)((vu32)sum + (vu32)_mm256_madd_epi16((__m256i)a, (__m256i)b)));
}

// sum + the products of nibbles and signed bytes, four to a lane. Here the sum is a pair of wrapping words until
// dot_nibbles_total, which is exact for 16 steps of weights in -8..7.
INLINE vi dot_nibbles(vi sum, vi nibbles, vi x) {
  return pin((vi)((vu16)sum + (vu16)_mm256_maddubs_epi16((__m256i)nibbles, (__m256i)x)));
}

INLINE vi dot_nibbles_negate(vi sum) { return (vi)(-(vu16)sum); }
INLINE vi dot_nibbles_total(vi sum) { return (vi)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1)); }
#endif

INLINE vu16 multiply_high(vu16 a, vu16 b) { return (vu16)_mm256_mulhi_epu16((__m256i)a, (__m256i)b); }

// Per byte: `then` where the mask is 0xff, `otherwise` where it is 0.
INLINE vi select_bytes(vi mask, vi then, vi otherwise) {
  return (vi)_mm256_blendv_epi8((__m256i)otherwise, (__m256i)then, (__m256i)mask);
}

// Per byte: table[nibble], for a table of 16.
INLINE vi lookup_nibbles(const u8 *table, vi nibbles) {
  return (vi)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(table)), (__m256i)nibbles);
}
