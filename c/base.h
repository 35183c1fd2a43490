// Types and helpers for every kernel. Nothing here or elsewhere in c/ may need libc or its headers: the portable tier
// is compiled on users' machines, by a compiler that ships neither.
#pragma once

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned int u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;
typedef float f32;
typedef double f64;

#ifdef __TINYC__
#define INLINE static
#define UNROLL
#define UNUSED
#define EXPORT
#define PREFETCH(address) ((void)0)
#define FORGET_LOADS
#else
#define INLINE static inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("GCC unroll 16")
#define UNUSED __attribute__((unused))
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#define PREFETCH(address) __builtin_prefetch(address)
#define FORGET_LOADS __asm__ volatile("" ::: "memory") // stops a loop's loads from being hoisted, and then spilled
#endif

// A kernel computes one task of a job. Tasks write disjoint outputs, so no result depends on which thread runs which.
// Every field of an argument struct is 8 bytes wide, and src/native/ops/ writes them in order.
#define KERNEL(name, Args) EXPORT void name(const Args *a UNUSED, i64 task UNUSED, u8 *scratch UNUSED)

#define SCRATCH_BYTES (1 << 20) // private to a thread, 64-byte aligned
#define LINE 64

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

typedef union {
  u32 bits;
  f32 value;
} FloatBits;

INLINE f32 float_from_bits(u32 bits) {
  FloatBits f;
  f.bits = bits;
  return f.value;
}

INLINE u32 float_to_bits(f32 value) {
  FloatBits f;
  f.value = value;
  return f.bits;
}

// IEEE binary16, rounded to nearest even. Too large a value becomes infinity.
INLINE u16 float_to_half(f32 value) {
  u32 bits = float_to_bits(value), sign = bits >> 16 & 0x8000, size = bits & 0x7fffffff;
  if (size >= 0x47800000) return (u16)(sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00));
  // Adding 0.5 shifts a subnormal's bits to the bottom of the mantissa, and rounds them.
  if (size < 0x38800000) return (u16)(sign | (float_to_bits(float_from_bits(size) + 0.5f) - 0x3f000000));
  return (u16)(sign | (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13);
}

// Takes the next `bytes` of a thread's scratch.
INLINE void *carve(u8 **scratch, i64 bytes) {
  u8 *start = *scratch;
  *scratch += ROUND_UP(bytes, LINE);
  return start;
}
