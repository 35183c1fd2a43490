// The tables of ../rvq_tables.h as plain floats.

KERNEL(rvq_lookup, LookupArgs) {
  const Matrix *shape = &a->shape;
  const LookupGroup *group = a->groups + task / span_count(a);
  i64 span = task % span_count(a), vectors = MIN(SPAN, shape->cols / DIM - span * SPAN), stages = shape->stages;
  f32 *tables = (f32 *)scratch;
  for (i64 v = 0; v < vectors; v++)
    for (i64 s = 0; s < stages; s++)
      for (i64 c = 0; c < 1 << shape->index_bits; c++)
        tables[(v * stages + s) * ENTRIES + c] = table_entries(group->books + s, group->x + (span * SPAN + v) * DIM, c);

  for (i64 i = group->first; i < group->first + group->count; i++) {
    const LookupItem *item = lookup_items(a) + i;
    for (i64 row = 0; row < shape->rows; row++) {
      const u8 *codes =
          item->data + ((row / BLOCK * (shape->cols / DIM) + span * SPAN) * BLOCK + row % BLOCK) * shape->row_bytes;
      const f32 *table = tables;
      f32 sum = 0;
      for (i64 v = 0; v < vectors; v++, codes += BLOCK * shape->row_bytes)
        for (i64 s = 0; s < stages; s++, table += ENTRIES)
          sum += table[shape->index_bits == 8 ? codes[s] : code_of(codes, s, 6)];
      item->partial[span * block_count(a) * BLOCK + row] = sum;
    }
  }
}

KERNEL(rvq_reduce, LookupArgs) {
  i64 tasks = CEIL_DIV(block_count(a), a->blocks_per_task), from = task % tasks * a->blocks_per_task * BLOCK;
  i64 spans = span_count(a), stride = block_count(a) * BLOCK;
  const LookupItem *item = lookup_items(a) + task / tasks;
  for (i64 row = from; row < MIN(a->shape.rows, from + a->blocks_per_task * BLOCK); row++) {
    f32 sum = 0;
    for (i64 span = 0; span < spans; span++) sum += item->partial[span * stride + row];
    item->out[row] = sum * load_half(item->scales, row);
  }
}
