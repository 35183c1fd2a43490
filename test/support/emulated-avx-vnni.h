// AVX-VNNI's intrinsics for a CPU that has only AVX2. Like the real ones, they wrap and never saturate.
#define EMULATED_INTRINSICS
#include <immintrin.h>

#define __AVXVNNI__ 1
#undef _mm256_dpbusd_avx_epi32
#undef _mm256_dpwssd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd
#define _mm256_dpwssd_avx_epi32 emulated_dpwssd

static inline __m256i emulated_dpwssd(__m256i sum, __m256i a, __m256i b) {
  return _mm256_add_epi32(sum, _mm256_madd_epi16(a, b));
}

// The even bytes and then the odd ones, widened to words: `a` without a sign, and `b` with one.
static inline __m256i emulated_dpbusd(__m256i sum, __m256i a, __m256i b) {
  sum = emulated_dpwssd(sum, a & _mm256_set1_epi16(255), _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8));
  return emulated_dpwssd(sum, _mm256_srli_epi16(a, 8), _mm256_srai_epi16(b, 8));
}
