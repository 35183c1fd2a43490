// The vector layer for NEON with the dot product instructions. c/avx2/vec.h says what each operation does.
#pragma once

#define LANES 4
#define TILE_TOKENS 4
#include <arm_neon.h>
#include "../simd.h"

INLINE f32 half_to_float(u32 half) { return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16((u16)half)))[0]; }
INLINE f32 square_root(f32 x) { return vsqrt_f32(vdup_n_f32(x))[0]; }

// Subnormals cost nothing here.
INLINE u32 flush_subnormals(void) { return 0; }
INLINE void restore_subnormals(u32 mode UNUSED) {}

INLINE vf vf_fma(vf a, vf b, vf c) { return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
INLINE vf vf_max(vf a, vf b) { return (vf)vmaxq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE vf vf_min(vf a, vf b) { return (vf)vminq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE vf vf_round(vf x) { return (vf)vrndnq_f32((float32x4_t)x); }
INLINE vi vf_to_int(vf x) { return (vi)vcvtnq_s32_f32((float32x4_t)x); }
INLINE vf vf_pow2(vf n) { return (vf)(((vu32)vf_to_int(n) + 127) << 23); }
INLINE f32 vf_sum(vf x) { return vaddvq_f32((float32x4_t)x); }
INLINE f32 vf_largest(vf x) { return vmaxvq_f32((float32x4_t)x); }
INLINE vi vi_min(vi a, vi b) { return (vi)vminq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE i32 vi_smallest(vi x) { return vminvq_s32((int32x4_t)x); }

INLINE vf vf_if_less(vf a, vf b, vf then, vf otherwise) {
  return (vf)vbslq_f32((uint32x4_t)(a < b), (float32x4_t)then, (float32x4_t)otherwise);
}

INLINE void vf_sum4(f32 *out, vf a, vf b, vf c, vf d) {
  float32x4_t ab = vpaddq_f32((float32x4_t)a, (float32x4_t)b), cd = vpaddq_f32((float32x4_t)c, (float32x4_t)d);
  vf_store(out, (vf)vpaddq_f32(ab, cd));
}

INLINE vf vf_load_halves(const u8 *p) { return (vf)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(p))); }
INLINE void store_halves(u16 *out, const f32 *x) { vst1_u16(out, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(x)))); }
INLINE vf vf_load_bfloats(const u8 *p) { return (vf)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(p)), 16); }

INLINE vf vf_load_bytes(const u8 *p) {
  return vi_to_float((vi)vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(load_u32(p)))))));
}

INLINE vi narrow_to_words(vi a, vi b) { return (vi)vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b); }

INLINE vi narrow_to_unsigned_bytes(vi a, vi b, vi c, vi d) {
  return (vi)vqmovun_high_s16(vqmovun_s16((int16x8_t)narrow_to_words(a, b)), (int16x8_t)narrow_to_words(c, d));
}

#define PAIR_WORD(lane, second) ((lane) + 4 * (second))
INLINE vi splat_pair(const i16 *pair) { return (vi)vcombine_s16(vdup_n_s16(pair[0]), vdup_n_s16(pair[1])); }

INLINE vi dot_words(vi sum, vi a, vi b) {
  int32x4_t low = vmlal_s16((int32x4_t)sum, vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
  return (vi)vmlal_high_s16(low, (int16x8_t)a, (int16x8_t)b);
}

// Sixteen words become sixteen low bytes and then sixteen high ones, all signed, so that a word is low + 256 * high.
INLINE void split_words(i16 *words) {
  int16x8_t a = vld1q_s16(words), b = vld1q_s16(words + 8);
  vi_store(words, (vi)vmovn_high_s16(vmovn_s16(a), b));
  vi_store(words + 8, (vi)vrshrn_high_n_s16(vrshrn_n_s16(a, 8), b, 8));
}

// Here the nibbles may be any signed bytes.
INLINE vi dot_nibbles(vi sum, vi nibbles, vi x) {
  return (vi)vdotq_s32((int32x4_t)sum, (int8x16_t)nibbles, (int8x16_t)x);
}
INLINE vi dot_nibbles_negate(vi sum) { return -sum; }
INLINE vi dot_nibbles_total(vi sum) { return sum; }

INLINE vu16 multiply_high(vu16 a, vu16 b) {
  uint32x4_t low = vmull_u16(vget_low_u16((uint16x8_t)a), vget_low_u16((uint16x8_t)b));
  return (vu16)vuzp2q_u16((uint16x8_t)low, (uint16x8_t)vmull_high_u16((uint16x8_t)a, (uint16x8_t)b));
}

INLINE vi select_bytes(vi mask, vi then, vi otherwise) {
  return (vi)vbslq_u8((uint8x16_t)mask, (uint8x16_t)then, (uint8x16_t)otherwise);
}

INLINE vi lookup_nibbles(const u8 *table, vi nibbles) { return (vi)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)nibbles); }

INLINE void transpose_quads(vi *x) {
  int32x4x2_t a = vzipq_s32((int32x4_t)x[0], (int32x4_t)x[2]), b = vzipq_s32((int32x4_t)x[1], (int32x4_t)x[3]);
  int32x4x2_t low = vzipq_s32(a.val[0], b.val[0]), high = vzipq_s32(a.val[1], b.val[1]);
  x[0] = (vi)low.val[0], x[1] = (vi)low.val[1], x[2] = (vi)high.val[0], x[3] = (vi)high.val[1];
}
