// RVQ products straight from the codes, one token at a time:
//
//     T[v][s][c] = x[8v : 8v + 8] . book[s][c]          y[r] = scale[r] * sum over v, s of T[v][s][code(r, v, s)]
//
// A task of `rvq_lookup` builds the tables of one span of vectors, small enough to stay in the first-level cache, and
// uses them on every matrix that shares the input and the codebooks. `rvq_reduce` then adds the spans up in order.
#pragma once

#define SPAN 16                                                // vectors
#define KEPT_TABLES(stages) (SPAN * (stages) * ENTRIES + 1024) // bytes

typedef struct {
  const u8 *data, *scales;
  f32 *out;
  f32 *partial; // [span][rows, padded to whole blocks]; the tier decides what it keeps there
} LookupItem;

// A run of items that share their tables.
typedef struct {
  const f32 *x;
  const Codebook *books;
  i64 first, count;
  u8 *kept;  // room for every span's tables, KEPT_TABLES apart, so that a later job can use them; or null
  i64 built; // an earlier job has filled it
} LookupGroup;

typedef struct {
  Matrix shape;
  i64 blocks_per_task; // of rvq_reduce
  i64 group_count;
  LookupGroup groups[]; // the items follow
} LookupArgs;

INLINE const LookupItem *lookup_items(const LookupArgs *a) { return (const LookupItem *)(a->groups + a->group_count); }
INLINE i64 span_count(const LookupArgs *a) { return CEIL_DIV(a->shape.cols / DIM, SPAN); }
INLINE i64 block_count(const LookupArgs *a) { return CEIL_DIV(a->shape.rows, BLOCK); }

// x[0..8] . book[entry + lane]
INLINE vf table_entries(const Codebook *book, const vf *x, i64 entry) {
  vf sum = x[0] * vf_load(book->columns[0] + entry);
  UNROLL
  for (int j = 1; j < DIM; j++) sum = vf_fma(x[j], vf_load(book->columns[j] + entry), sum);
  return sum;
}
