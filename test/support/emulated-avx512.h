// AVX-512 intrinsics for a CPU that has only AVX2: SIMDe's, and the few that Debian's version of it lacks.
#define EMULATED_INTRINSICS
#define WIDE_SHUFFLES
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define LANE_BY_LANE(Out, In, lanes, From, To, expression)                                                             \
  union {                                                                                                              \
    In whole;                                                                                                          \
    From lane[lanes];                                                                                                  \
  } in = {x};                                                                                                          \
  union {                                                                                                              \
    Out whole;                                                                                                         \
    To lane[lanes];                                                                                                    \
  } out;                                                                                                               \
  for (int i = 0; i < lanes; i++) out.lane[i] = expression;                                                            \
  return out.whole

#define _mm512_cvtepi8_epi32 emulated_cvtepi8_epi32
#define _mm512_cvtepu16_epi32 emulated_cvtepu16_epi32
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#define _mm512_mulhi_epu16 emulated_mulhi_epu16

static inline __m512i _mm512_cvtepi8_epi32(__m128i x) {
  LANE_BY_LANE(__m512i, __m128i, 16, int8_t, int32_t, in.lane[i]);
}
static inline __m512i _mm512_cvtepu16_epi32(__m256i x) {
  LANE_BY_LANE(__m512i, __m256i, 16, uint16_t, int32_t, in.lane[i]);
}
static inline __m512 _mm512_cvtph_ps(__m256i x) {
  LANE_BY_LANE(__m512, __m256i, 16, uint16_t, float, _cvtsh_ss(in.lane[i]));
}

static inline __m512i _mm512_cvtps_epi32(__m512 x) {
  LANE_BY_LANE(__m512i, __m512, 16, float, int32_t, _mm_cvtss_si32(_mm_set_ss(in.lane[i])));
}

static inline __m512i _mm512_mulhi_epu16(__m512i x, __m512i y) {
  uint16_t factors[32];
  _mm512_storeu_si512(factors, y);
  LANE_BY_LANE(__m512i, __m512i, 32, uint16_t, uint16_t, (uint16_t)((uint32_t)in.lane[i] * factors[i] >> 16));
}
