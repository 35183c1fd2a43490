// Products of paired books with one token or a few, from the tables of paired_tables.c. The sums are in integers, so a
// token gets the same result alone and among others.

#define KEPT_BLOCKS 2 // whose nibbles stay in the first-level cache while the tokens take turns

// Half of one token's work is to split the codes into nibbles, so the first of several keeps them for the later ones.
typedef enum { ONLY_TOKEN, FIRST_TOKEN, LATER_TOKEN } Pass;

// A span of one block of rows, and of one token's tables.
typedef struct {
  f32 *totals;
  const PairedTables *tables;
  const u8 *codes;
  i64 vectors;
  u8 *kept;           // for several tokens: 2 * stages * BLOCK bytes for each vector
  const u8 *ahead[2]; // two runs of memory to prefetch meanwhile: for an only token codes, otherwise codes and tables
  i64 steps[2];       // for several tokens: the bytes between two prefetches of each run
} BlockSpan;

// Prefetches are spread over the vectors. In a burst they fill the core's miss buffers, and arithmetic waits for
// memory.
INLINE const u8 *codes_ahead(const BlockSpan *b, i64 vector, int stages) {
  return b->ahead[vector & 1] + (vector >> 1) * BLOCK * stages;
}

// The first of several tokens takes longest, so it makes stages - 1 prefetches of codes for each vector. Others make
// one.
INLINE void prefetch_share(const BlockSpan *b, i64 vector, Pass pass, int stages) {
  int count = pass == FIRST_TOKEN ? stages - 1 : 1;
  UNROLL
  for (int i = 0; i < count; i++) PREFETCH(b->ahead[0] + (vector * count + i) * b->steps[0]);
  PREFETCH(b->ahead[1] + vector * b->steps[1]);
}

#ifdef __aarch64__
#include "../neon/paired.h"
#else
#include "../x86/paired.h"
#endif

// Blocks `first` to `first + count` of one matrix, and the tokens that meet them.
typedef struct {
  const LookupArgs *a;
  const LookupItem *items;
  i64 tokens, first, count;
  f32 *totals; // [tokens][count][BLOCK], with the rows in the places that `order` gives
  RowOrder order;
} PairedTask;

INLINE const PairedTables *tables_of(const PairedTask *p, i64 token, i64 span) {
  return (const PairedTables *)(p->items[token].tables + span * p->a->span_bytes);
}

INLINE const u8 *block_codes(const PairedTask *p, i64 block, i64 span, int stages) {
  return p->items->data + ((p->first + block) * (p->a->shape.cols / DIM) + span * SPAN) * BLOCK * stages;
}

INLINE BlockSpan block_span(const PairedTask *p, i64 token, i64 block, i64 span, int stages) {
  return (BlockSpan){.totals = p->totals + (token * p->count + block) * BLOCK,
                     .tables = tables_of(p, token, span),
                     .codes = block_codes(p, block, span, stages),
                     .vectors = span_vectors(&p->a->shape, span)};
}

// The two halves of the task take turns, and both are prefetched all the while, a span ahead. Two streams keep more
// cache misses in flight than one.
INLINE void look_up_one(const PairedTask *p, int stages) {
  i64 half = CEIL_DIV(p->count, 2), span_bytes = SPAN * BLOCK * stages;
  for (i64 b = 0; b < p->count; b += half) prefetch_bytes(block_codes(p, b, 0, stages), span_bytes);
  for (i64 first = 0; first < half; first++)
    for (i64 span = 0; span < span_count(&p->a->shape); span++)
      for (i64 turn = 0; turn < 2 && first + turn * half < p->count; turn++) {
        BlockSpan b = block_span(p, 0, first + turn * half, span, stages);
        i64 share = b.vectors / 2 * BLOCK * stages;
        b.ahead[0] = block_codes(p, first, span, stages) + span_bytes + turn * share;
        b.ahead[1] = first + half < p->count ? block_codes(p, first + half, span, stages) + span_bytes + turn * share
                                             : b.ahead[0] + share;
        look_up_span(&b, ONLY_TOKEN, &p->order, stages);
      }
}

// Each token prefetches the tables that come next, and its share of the next span's codes.
INLINE void look_up_few(const PairedTask *p, u8 *nibbles, int stages) {
  i64 spans = span_count(&p->a->shape), span_bytes = SPAN * BLOCK * stages;
  i64 code_step = CEIL_DIV(BLOCK * stages, stages - 1 + p->tokens - 1);
  i64 table_step = CEIL_DIV(p->a->span_bytes, KEPT_BLOCKS * SPAN);
  for (i64 b = 0; b < MIN(KEPT_BLOCKS, p->count); b++) prefetch_bytes(block_codes(p, b, 0, stages), span_bytes);
  for (i64 first = 0; first < p->count; first += KEPT_BLOCKS)
    for (i64 span = 0; span < spans; span++) {
      i64 blocks = MIN(KEPT_BLOCKS, p->count - first);
      i64 next_span = span + 1 < spans ? span + 1 : 0, next_first = next_span ? first : first + KEPT_BLOCKS;
      for (i64 t = 0; t < p->tokens; t++) {
        const u8 *next_tables =
            (const u8 *)(t + 1 < p->tokens ? tables_of(p, t + 1, span) : tables_of(p, 0, next_span));
        i64 prefetched = t == 0 ? 0 : (stages - 1 + t - 1) * SPAN * code_step;
        for (i64 b = 0; b < blocks; b++) {
          BlockSpan own = block_span(p, t, first + b, span, stages);
          own.kept = nibbles + 2 * b * span_bytes;
          own.ahead[0] = block_codes(p, next_first + b, next_span, stages) + prefetched, own.steps[0] = code_step;
          own.ahead[1] = next_tables + b * SPAN * table_step, own.steps[1] = table_step;
          if (t == 0)
            look_up_span(&own, FIRST_TOKEN, &p->order, stages);
          else
            look_up_span(&own, LATER_TOKEN, &p->order, stages);
        }
      }
    }
}

INLINE void look_up(PairedTask *p, u8 *nibbles, int stages) {
  order_rows(&p->order, stages);
  if (p->tokens == 1)
    look_up_one(p, stages);
  else
    look_up_few(p, nibbles, stages);
}

KERNEL(paired_lookup, LookupArgs) {
  const Matrix *m = &a->shape;
  const i64 *run = a->runs + task / tasks_per_run(a);
  PairedTask p;
  p.a = a, p.items = a->items + run[0], p.tokens = run[1] - run[0];
  p.first = task % tasks_per_run(a) * a->task_blocks, p.count = MIN(a->task_blocks, CEIL_DIV(m->rows, BLOCK) - p.first);
  u8 *nibbles = carve(&scratch, 2 * KEPT_BLOCKS * SPAN * BLOCK * MAX_PAIRED_STAGES);
  i64 from = p.first * BLOCK, rows = MIN(p.count * BLOCK, m->rows - from);
  f32 *scales = carve(&scratch, 4 * rows), *ordered = carve(&scratch, 4 * p.count * BLOCK);
  p.totals = carve(&scratch, 4 * p.tokens * p.count * BLOCK);
  fill_row(p.totals, 0, p.tokens * p.count * BLOCK);
  prefetch_bytes(p.items->scales + 2 * from, 2 * rows);
  switch (m->stages) {
  case 2: look_up(&p, nibbles, 2); break;
  case 3: look_up(&p, nibbles, 3); break;
  case 4: look_up(&p, nibbles, 4); break;
  case 5: look_up(&p, nibbles, 5); break;
  case 6: look_up(&p, nibbles, 6); break;
  }

  decode_16_bits(scales, p.items->scales + 2 * from, F16, rows);
  for (i64 t = 0; t < p.tokens; t++) {
    const f32 *totals = p.totals + t * p.count * BLOCK;
    f32 offset = 0, *out = p.items[t].out + from;
    for (i64 span = 0; span < span_count(m); span++) offset += tables_of(&p, t, span)->offset;
    for (i64 block = 0; block < p.count * BLOCK; block += BLOCK) {
      UNROLL
      for (int r = 0; r < BLOCK; r++) ordered[block + r] = totals[block + p.order.places[r]];
    }
    for (i64 r = 0; r < rows; r += LANES)
      vf_store_n(out + r, (vf_load(ordered + r) + offset) * vf_load(scales + r), rows - r);
  }
}
