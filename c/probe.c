// Reads memory and multiplies as fast as the CPU can, to measure the limits on decode and on prefill.

typedef struct {
  const f32 *data;
  i64 floats_per_task; // a multiple of 64 * streams
  i64 streams, ahead;  // which pattern is fastest depends on the CPU; `ahead` is in bytes, and 0 prefetches nothing
} ScanArgs;

KERNEL(scan, ScanArgs) {
  i64 length = a->floats_per_task / a->streams;
  const f32 *data = a->data + task * a->floats_per_task;
  vf sums[4] = {vf_splat(0), vf_splat(0), vf_splat(0), vf_splat(0)};
  for (i64 at = 0; at < length; at += 64)
    for (i64 stream = 0; stream < a->streams; stream++) {
      const f32 *lines = data + stream * length + at;
      if (a->ahead) prefetch_bytes((const u8 *)lines + a->ahead, 4 * LINE);
      UNROLL
      for (int i = 0; i < 64 / LANES; i++) sums[i % 4] = vf_max(sums[i % 4], vf_load(lines + i * LANES));
    }
  vf_store((f32 *)scratch, sums[0] + sums[1] + sums[2] + sums[3]);
}

typedef struct {
  i64 multiply_adds; // for each task
  i64 floats;        // in f32 rather than in bytes, as a tier without vectors always is
} PeakArgs;

// Enough independent sums to hide an instruction's latency, and few enough to stay in registers. They are spelled out
// because TinyCC does not unroll.
#define TWELVE(step) step(0) step(1) step(2) step(3) step(4) step(5) step(6) step(7) step(8) step(9) step(10) step(11)
#if LANES == 8
#define CHAINS 12
#define EACH_CHAIN(step) TWELVE(step)
#else
#define CHAINS 16
#define EACH_CHAIN(step) TWELVE(step) step(12) step(13) step(14) step(15)
#endif

#define START_FLOATS(i) vf sum##i = vf_splat(i);
#define ADD_FLOATS(i) sum##i = vf_fma(x, x, sum##i);
#define STORE_FLOATS(i) vf_store((f32 *)scratch + i * LANES, sum##i);
#define START_BYTES(i) vi sum##i = vi_splat(i);
#define STORE_BYTES(i) vi_store(scratch + i * VBYTES, sum##i);
#ifdef __ARM_FEATURE_MATMUL_INT8
#define BYTE_PRODUCTS (2 * VBYTES)
#define ADD_BYTES(i) sum##i = (vi)square_add((Square)sum##i, (int8x16_t)x, (int8x16_t)x);
#else
#define BYTE_PRODUCTS VBYTES
// in_order hides that x stays the same, or AVX2's product would be hoisted out of the loop.
#define ADD_BYTES(i) x = in_order(x), sum##i = dot_nibbles(sum##i, x, x);
#endif

KERNEL(peak_multiply_adds, PeakArgs) {
#if SIMD
  if (!a->floats) {
    vi x = low_nibbles(vi_splat((i32)task));
    EACH_CHAIN(START_BYTES)
    for (i64 left = a->multiply_adds; left > 0; left -= CHAINS * BYTE_PRODUCTS) {
      EACH_CHAIN(ADD_BYTES)
    }
    EACH_CHAIN(STORE_BYTES)
    return;
  }
#endif
  vf x = vf_splat((f32)(i32)task);
  EACH_CHAIN(START_FLOATS)
  for (i64 left = a->multiply_adds; left > 0; left -= CHAINS * LANES) {
    EACH_CHAIN(ADD_FLOATS)
  }
  EACH_CHAIN(STORE_FLOATS)
}
