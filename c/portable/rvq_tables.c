// The tables of ../rvq_tables.h as plain floats.

KERNEL(rvq_tables, TableArgs) {
  const Matrix *m = &a->shape;
  const TableSet *set = a->sets + task / span_count(m);
  i64 span = task % span_count(m);
  f32 *table = (f32 *)(set->tables + span * a->span_bytes);
  for (i64 v = 0; v < span_vectors(m, span); v++)
    for (i64 s = 0; s < m->stages; s++, table += ENTRIES)
      for (i64 c = 0; c < 1 << m->index_bits; c++)
        table[c] = table_entries(set->books + s, set->x + (span * SPAN + v) * DIM, c);
}

KERNEL(rvq_lookup, LookupArgs) {
  const Matrix *m = &a->shape;
  const LookupItem *item = a->items + task / tasks_per_item(m);
  i64 from = task % tasks_per_item(m) * TASK_BLOCKS * BLOCK, to = MIN(m->rows, from + TASK_BLOCKS * BLOCK);
  fill_row(item->out + from, 0, to - from);
  for (i64 span = 0; span < span_count(m); span++)
    for (i64 row = from, vectors = span_vectors(m, span); row < to; row++) {
      const u8 *codes =
          item->data + ((row / BLOCK * (m->cols / DIM) + span * SPAN) * BLOCK + row % BLOCK) * m->row_bytes;
      const f32 *table = (const f32 *)(item->tables + span * a->span_bytes);
      f32 sum = 0;
      for (i64 v = 0; v < vectors; v++, codes += BLOCK * m->row_bytes)
        for (i64 s = 0; s < m->stages; s++, table += ENTRIES)
          sum += table[m->index_bits == 8 ? codes[s] : code_of(codes, s, 6)];
      item->out[row] += sum;
    }
  for (i64 row = from; row < to; row++) item->out[row] *= load_half(item->scales, row);
}
