// CRC-32 of expert records. A record is checked by the threads that multiply it, just before they do, so that it comes
// from memory once. A task gives its part's remainder, with no bits inverted before or after, and
// src/native/ops/checksum.ts joins them.

#define CRC_STEP 128 // bytes; a part is a whole number of them
#define CRC_AHEAD 1024

typedef struct {
  i64 width; // on x86-64, the bytes that one carry-less multiplication may take: 16 or 32
  struct {
    const u8 *data;
    i64 length;
    u32 *remainder;
  } parts[];
} CrcArgs;

#ifdef __aarch64__
typedef u64 loose_u64 __attribute__((aligned(1), may_alias));

KERNEL(crc, CrcArgs) {
  const u8 *data = a->parts[task].data;
  u32 remainder = 0;
  for (i64 at = 0; at < a->parts[task].length; at += LINE) {
    PREFETCH(data + at + CRC_AHEAD);
    UNROLL
    for (int i = 0; i < LINE; i += 8)
      __asm__("crc32x %w0, %w0, %x1" : "+r"(remainder) : "r"(*(const loose_u64 *)(data + at + i)));
  }
  *a->parts[task].remainder = remainder;
}
#else
typedef u64 Narrow VECTOR(16);
typedef u64 Wide VECTOR(32);

// Moves each 16 bytes of `sum` on by D bits, modulo the polynomial, and adds them to `next`. The factors are
// x^(D + 32) and x^(D - 32), with their bits reversed and moved up by one. The instruction is chosen at run time, so
// the compiler must not be allowed it.
#define FOLD(Type, sum, factors, next)                                                                                 \
  do {                                                                                                                 \
    Type low, high;                                                                                                    \
    __asm__ volatile("vpclmulqdq $0x00, %2, %1, %0" : "=x"(low) : "x"(sum), "x"(factors));                             \
    __asm__ volatile("vpclmulqdq $0x11, %2, %1, %0" : "=x"(high) : "x"(sum), "x"(factors));                            \
    sum = low ^ high ^ (next);                                                                                         \
  } while (0)
#define BY_STEP 0x1e88ef372, 0x14a7fe880
#define BY_16_BYTES 0x1751997d0, 0x0ccaa009e

// out = CRC_STEP bytes with the same remainder as the data
#define FOLD_ALL(Type, out, data, length, ...)                                                                         \
  do {                                                                                                                 \
    enum { COUNT = CRC_STEP / sizeof(Type) };                                                                          \
    Type sums[COUNT] = {{0}}, factors = {__VA_ARGS__};                                                                 \
    for (i64 at = 0; at < length; at += CRC_STEP) {                                                                    \
      PREFETCH(data + at + CRC_AHEAD), PREFETCH(data + at + CRC_AHEAD + LINE);                                         \
      UNROLL                                                                                                           \
      for (int i = 0; i < COUNT; i++) FOLD(Type, sums[i], factors, ((const Type *)(data + at))[i]);                    \
    }                                                                                                                  \
    UNROLL                                                                                                             \
    for (int i = 0; i < COUNT; i++) ((Type *)out)[i] = sums[i];                                                        \
  } while (0)

KERNEL(crc, CrcArgs) {
  const u8 *data = a->parts[task].data;
  i64 length = a->parts[task].length;
  if (a->width == 32)
    FOLD_ALL(Wide, scratch, data, length, BY_STEP, BY_STEP);
  else
    FOLD_ALL(Narrow, scratch, data, length, BY_STEP);
  Narrow sum = *(Narrow *)scratch, factors = {BY_16_BYTES};
  for (int at = 16; at < CRC_STEP; at += 16) FOLD(Narrow, sum, factors, *(Narrow *)(scratch + at));
  u32 remainder = 0;
  for (int word = 0; word < 4; word++) {
    remainder ^= (u32)(sum[word / 2] >> word % 2 * 32);
    for (int bit = 0; bit < 32; bit++) remainder = remainder >> 1 ^ (-(remainder & 1) & 0xedb88320);
  }
  *a->parts[task].remainder = remainder;
}
#endif
