// What lets src/sampling/gumbel.ts pass over most of the vocabulary: for each block of ids, the largest logit and the
// least hash, which stands for the most noise.

#define GUMBEL_BLOCK 128

typedef struct {
  const f32 *values;
  f32 *largest;
  u32 *least_hashes;
  i64 count, blocks_per_task, key;
} GumbelArgs;

KERNEL(gumbel_blocks, GumbelArgs) {
  i64 end = MIN(CEIL_DIV(a->count, GUMBEL_BLOCK), (task + 1) * a->blocks_per_task);
  for (i64 block = task * a->blocks_per_task; block < end; block++) {
    const f32 *values = a->values + block * GUMBEL_BLOCK;
    i64 count = MIN(GUMBEL_BLOCK, a->count - block * GUMBEL_BLOCK), i = 0;
    vf best = vf_splat(values[0]);
    for (; i + LANES <= count; i += LANES) best = vf_max(best, vf_load(values + i));
    for (; i < count; i++) best = vf_max(best, vf_splat(values[i]));
    // The hashes of ids past the end only loosen the bound.
    u32 least = 0xffffffff, start = (u32)a->key + (u32)(block * GUMBEL_BLOCK) * 0x9e3779b9;
    for (u32 id = 0; id < GUMBEL_BLOCK; id++) {
      u32 bits = start + id * 0x9e3779b9;
      bits = (bits ^ bits >> 16) * 0x85ebca6b;
      bits = (bits ^ bits >> 13) * 0xc2b2ae35;
      least = MIN(least, bits ^ bits >> 16);
    }
    a->largest[block] = vf_largest(best), a->least_hashes[block] = least;
  }
}
