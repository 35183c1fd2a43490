// What the avx2 and avx512 tiers share: scalar operations and reductions of 256-bit vectors.
#pragma once

#ifndef EMULATED_INTRINSICS   // with which a CPU that lacks a tier tests it
#define _MM_MALLOC_H_INCLUDED // gcc's copy includes stdlib.h
#include <immintrin.h>
#endif
#include "../simd.h"

INLINE f32 half_to_float(u32 half) { return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128((i32)half))); }
INLINE f32 square_root(f32 x) { return _mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(x))); }

// LANES of them.
INLINE void store_halves(u16 *out, const f32 *x) {
  UNROLL
  for (int i = 0; i < LANES; i += 8)
    _mm_storeu_si128((__m128i *)(out + i), _mm256_cvtps_ph(_mm256_loadu_ps(x + i), _MM_FROUND_TO_NEAREST_INT));
}

INLINE f32 sum_of_8(__m256 x) {
  __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1), two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

INLINE f32 largest_of_8(__m256 x) {
  __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

INLINE i32 smallest_of_8(__m256i x) {
  __m128i four = _mm_min_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
  __m128i two = _mm_min_epi32(four, _mm_shuffle_epi32(four, 0x4e));
  return _mm_cvtsi128_si32(_mm_min_epi32(two, _mm_shuffle_epi32(two, 0xb1)));
}

// Where dot_words finds the first or second word of a lane, and a vector with the same two in every lane.
#define PAIR_WORD(lane, second) (2 * (lane) + (second))
INLINE vi splat_pair(const i16 *pair) { return vi_splat((i32)load_u32((const u8 *)pair)); }
INLINE __m128i load_128(const void *p) { return _mm_loadu_si128((const __m128i *)p); }

// Each of the four sums is taken in the same order, so a sum does not depend on its place.
INLINE void sums_of_8(f32 *out, __m256 a, __m256 b, __m256 c, __m256 d) {
  __m256 ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
  __m256 cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
  __m256 all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
  _mm_storeu_ps(out, _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1));
}

// A subnormal result costs some Intel cores a hundred cycles, and decayed KDA state is full of them.
INLINE u32 flush_subnormals(void) {
  u32 mode = _mm_getcsr();
  _mm_setcsr(mode | 0x8000);
  return mode;
}

INLINE void restore_subnormals(u32 mode) { _mm_setcsr(mode); }

#if LANES == 16
#define INTEGER_OP(name, a, b) (vi) _mm512_##name((__m512i)(a), (__m512i)(b))
#else
#define INTEGER_OP(name, a, b) (vi) _mm256_##name((__m256i)(a), (__m256i)(b))
#endif
#define UNPACK(name, a, b) INTEGER_OP(unpack##name, a, b)

// Transposes the 4x4 lanes that four vectors have in each 16 bytes.
INLINE void transpose_quads(vi *x) {
  vi a = UNPACK(lo_epi32, x[0], x[1]), b = UNPACK(lo_epi32, x[2], x[3]);
  vi c = UNPACK(hi_epi32, x[0], x[1]), d = UNPACK(hi_epi32, x[2], x[3]);
  x[0] = UNPACK(lo_epi64, a, b), x[1] = UNPACK(hi_epi64, a, b), x[2] = UNPACK(lo_epi64, c, d),
  x[3] = UNPACK(hi_epi64, c, d);
}
