// Reads memory as fast as it can be read, to measure the limit on decoding.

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
