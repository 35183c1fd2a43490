// Seeded random bytes, fast enough to write a synthetic model at the speed of the disk.

typedef struct {
  u64 *out;
  i64 words, words_per_task, seed;
} NoiseArgs;

// SplitMix64, counting from a start that the seed decides.
KERNEL(noise, NoiseArgs) {
  u64 *out = a->out, start = (u64)a->seed << 32;
  for (i64 i = task * a->words_per_task, end = MIN(a->words, i + a->words_per_task); i < end; i++) {
    u64 z = (start + (u64)i) * 0x9e3779b97f4a7c15ull;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    out[i] = z ^ z >> 31;
  }
}
