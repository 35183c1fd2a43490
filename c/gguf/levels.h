// The few operations that GGUF's types are unpacked with, for each instruction set. `Levels` holds a byte for each of
// LEVEL_COLS consecutive columns. It is made of 32-bit words, so a shift is always followed by a mask.
#pragma once

#define BYTES_OF(byte) (0x01010101u * (byte))

#if !SIMD
#define LEVEL_COLS 4
typedef u32 Levels;

#define read_levels(p) load_u32(p)
#define write_levels(p, levels) (*(u32 *)(p) = (levels))

INLINE Levels look_up_levels(const u8 *table, Levels nibbles) {
  Levels levels = 0;
  for (int i = 0; i < 32; i += 8) levels |= (u32)table[nibbles >> i & 15] << i;
  return levels;
}

// Byte i is 0xff if bit i is set, and otherwise 0.
INLINE Levels spread_bits(u32 bits) { return ((bits & 15) * 0x00204081 & BYTES_OF(1)) * 255; }

// out[0..8] = factor * the signed bytes of a word
INLINE void scale_bytes(f32 *out, u64 bytes, f32 factor) {
  for (int i = 0; i < 8; i++) out[i] = factor * (f32)(i8)(bytes >> 8 * i);
}

// out[0..8] = halves that lie `stride` bytes apart
INLINE void gather_halves(f32 *out, const u8 *p, int stride) {
  for (int i = 0; i < 8; i++) out[i] = half_to_float(load_u16(p + i * stride));
}

INLINE void scale_eight(f32 *out, const f32 *x, f32 factor) {
  for (int i = 0; i < 8; i++) out[i] = factor * x[i];
}
#else
#define LEVEL_COLS MIN(VBYTES, 32)
typedef u32 Levels VECTOR(LEVEL_COLS);
typedef u8 LevelBytes VECTOR(LEVEL_COLS);
typedef u16 u16x8 VECTOR(16);

INLINE Levels read_levels(const void *p) { return *(const Levels *)p; }
INLINE void write_levels(void *p, Levels levels) { *(Levels *)p = levels; }

INLINE void scale_eight(f32 *out, const f32 *x, f32 factor) { *(f32x8 *)out = *(const f32x8 *)x * factor; }

INLINE u16x8 strided_halves(const u8 *p, int stride) {
  u16x8 halves = {0};
  UNROLL
  for (int i = 0; i < 8; i++) halves[i] = (u16)load_u16(p + i * stride);
  return halves;
}

#ifdef __aarch64__
INLINE Levels look_up_levels(const u8 *table, Levels nibbles) { return (Levels)lookup_nibbles(table, (vi)nibbles); }

INLINE Levels spread_bits(u32 bits) {
  uint8x16_t bytes = vcombine_u8(vdup_n_u8((u8)bits), vdup_n_u8((u8)(bits >> 8)));
  return (Levels)vtstq_u8(bytes, vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201)));
}

INLINE void scale_bytes(f32 *out, u64 bytes, f32 factor) {
  int16x8_t words = vmovl_s8(vcreate_s8(bytes));
  vf_store(out, vi_to_float((vi)vmovl_s16(vget_low_s16(words))) * factor);
  vf_store(out + 4, vi_to_float((vi)vmovl_high_s16(words)) * factor);
}

INLINE void gather_halves(f32 *out, const u8 *p, int stride) {
  float16x8_t halves = (float16x8_t)strided_halves(p, stride);
  vf_store(out, (vf)vcvt_f32_f16(vget_low_f16(halves))), vf_store(out + 4, (vf)vcvt_high_f32_f16(halves));
}
#else
INLINE Levels look_up_levels(const u8 *table, Levels nibbles) {
  return (Levels)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(load_128(table)), (__m256i)nibbles);
}

INLINE Levels spread_bits(u32 bits) {
  Levels places = {0, 0, BYTES_OF(1), BYTES_OF(1), BYTES_OF(2), BYTES_OF(2), BYTES_OF(3), BYTES_OF(3)};
  LevelBytes bytes = (LevelBytes)_mm256_shuffle_epi8(_mm256_set1_epi32((i32)bits), (__m256i)places);
  LevelBytes own = (LevelBytes)_mm256_set1_epi64x((i64)0x8040201008040201);
  return (Levels)((bytes & own) == own);
}

INLINE void scale_bytes(f32 *out, u64 bytes, f32 factor) {
  *(f32x8 *)out = (f32x8)_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((i64)bytes))) * factor;
}

INLINE void gather_halves(f32 *out, const u8 *p, int stride) {
  *(f32x8 *)out = (f32x8)_mm256_cvtph_ps((__m128i)strided_halves(p, stride));
}
#endif
#endif

// Of 32 columns that lie in the low nibbles of 16 bytes and then in their high ones, those from column i on.
INLINE Levels split_nibbles(const u8 *p, int i UNUSED) {
#if SIMD && LEVEL_COLS == 32
  return (Levels)_mm256_broadcastsi128_si256(load_128(p)) >> (Levels){0, 0, 0, 0, 4, 4, 4, 4} & BYTES_OF(15);
#else
  return read_levels(p + i % 16) >> i / 16 * 4 & BYTES_OF(15);
#endif
}

// The columns from i on of four runs of eight.
INLINE Levels join_eights(const u64 *eights, int i) {
#if !SIMD
  return (u32)(eights[i / 8] >> i % 8 * 8);
#else
  typedef u64 Eights VECTOR(LEVEL_COLS);
  Eights joined = {0};
  UNROLL
  for (int k = 0; k < LEVEL_COLS / 8; k++) joined[k] = eights[i / 8 + k];
  return (Levels)joined;
#endif
}

// The columns from i on of eight runs of four.
INLINE Levels join_fours(const u32 *fours, int i) {
#if !SIMD
  return fours[i / 4];
#else
  Levels joined = {0};
  UNROLL
  for (int k = 0; k < LEVEL_COLS / 4; k++) joined[k] = fours[i / 4 + k];
  return joined;
#endif
}
