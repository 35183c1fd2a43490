// Q4G times many tokens, as 8-bit activations in the order of matvec_q4.c. Each lane is a token, and four weights at a
// time are broadcast to all of them.

#define STEP 64 // columns that share an activation scale
#define PACKED_STEP (STEP / 4 + 2)
#define PANEL_COLS 512
#define PANEL_ROWS 32

// Token t is lane t % LANES of a panel, which starts where its first token's share of `packed` does.
KERNEL(pack_panels, ProductArgs) {
  Share s = tokens_of(a, task);
  for (i64 first = s.from; first < s.to; first += LANES) {
    vi *out = (vi *)(s.p->packed + first * s.p->packed_stride);
    i64 tokens = MIN(LANES, s.to - first);
    const f32 *rows[LANES];
    for (i64 t = 0; t < tokens; t++) {
      rows[t] = input_row(s.p, first + t);
      FORGET_LOADS; // vectorised, this is a masked load from null `picks`: slow on a CPU, and a fault under QEMU
    }
    for (i64 from = 0; from < ROUND_UP(s.p->w.cols, GROUP); from += STEP, out += PACKED_STEP) {
      f32 columns[STEP][LANES];
      i64 count = MIN(STEP, s.p->w.cols - from);
      if (count < STEP || tokens < LANES) {
        fill_row(columns[0], 0, STEP * LANES);
        for (i64 t = 0; t < tokens; t++)
          for (i64 i = 0; i < count; i++) columns[i][t] = rows[t][from + i];
      } else {
        for (int i = 0; i < STEP; i += 4) rows_to_lanes((vf *)columns[i], rows, from + i);
      }
      to_bytes(out, (const vf *)columns, STEP, 8);
    }
  }
}

// A group of one row: its low nibbles, then its high ones, a byte each.
typedef struct {
  u8 nibbles[2][GROUP / 2];
} SpreadGroup;

typedef struct {
  SpreadGroup groups[PANEL_ROWS][PANEL_COLS / GROUP];
  f32 scales[PANEL_ROWS][PANEL_COLS / GROUP];
} Spread;

static void spread_weights(Spread *tile, const Matrix *m, i64 row, i64 rows, i64 first_group, i64 count) {
  i64 groups = CEIL_DIV(m->cols, GROUP);
  for (i64 r = 0; r < ROUND_UP(rows, 4); r++)
    for (i64 g = 0; g < count; g++) {
      i64 at = (row + MIN(r, rows - 1)) * groups + first_group + g;
      tile->scales[r][g] = load_half(m->scales, at);
      PREFETCH(m->data + at * (GROUP / 2) + PANEL_COLS / 2);
      for (int i = 0; i < GROUP / 2; i += VBYTES) {
        vi bytes = vi_load(m->data + at * (GROUP / 2) + i);
        vi_store(tile->groups[r][g].nibbles[0] + i, low_nibbles(bytes));
        vi_store(tile->groups[r][g].nibbles[1] + i, high_nibbles(bytes));
      }
    }
}

// sums[r][tokens] += rows r..r+4 of the tile . `panels` panels of x
INLINE void panel_tile(f32 *sums, i64 sums_stride, const Spread *tile, i64 row, i64 groups, const vi *x, i64 x_stride,
                       int panels) {
  for (i64 step = 0; step < groups * (GROUP / STEP); step++, x += PACKED_STEP) {
    i64 g = step / (GROUP / STEP);
    const u8 *w = tile->groups[row][g].nibbles[0] + step % (GROUP / STEP) * (STEP / 2);
    vi sum[4][PANEL_VECTORS];
    UNROLL
    for (int p = 0; p < panels; p++) sum[0][p] = sum[1][p] = sum[2][p] = sum[3][p] = x[p * x_stride + STEP / 4];
    UNROLL
    for (int i = 0; i < STEP / 4; i++) {
      UNROLL
      for (int r = 0; r < 4; r++) {
        vi weights = vi_splat((i32)load_u32(w + r * PANEL_COLS + i % 2 * (GROUP / 2) + i / 2 * 4));
        UNROLL
        for (int p = 0; p < panels; p++) sum[r][p] = dot_nibbles(sum[r][p], weights, x[p * x_stride + i]);
      }
    }
    UNROLL
    for (int r = 0; r < 4; r++) {
      UNROLL
      for (int p = 0; p < panels; p++) {
        f32 *at = sums + r * sums_stride + p * LANES;
        vf scale = (vf)x[p * x_stride + STEP / 4 + 1] * tile->scales[row + r][g];
        vf_store(at, vf_fma(vi_to_float(dot_nibbles_total(sum[r][p])), scale, vf_load(at)));
      }
    }
  }
}

// A task is at most BLOCK rows.
KERNEL(multiply_panels, ProductArgs) {
  Share s = rows_of(a, task);
  const Matrix *m = &s.p->w;
  i64 groups = CEIL_DIV(m->cols, GROUP), panels = CEIL_DIV(s.p->tokens, LANES), x_stride = s.p->packed_stride / 4;
  i64 sums_stride = (panels | 1) * LANES; // an odd count of vectors spreads the rows over the cache's sets
  Spread *tile = carve(&scratch, sizeof(Spread));
  f32 *sums = carve(&scratch, 4 * BLOCK * sums_stride);
  fill_row(sums, 0, BLOCK * sums_stride);
  for (i64 g = 0; g < groups; g += PANEL_COLS / GROUP)
    for (i64 row = s.from; row < s.to; row += PANEL_ROWS) {
      i64 rows = MIN(PANEL_ROWS, s.to - row), count = MIN(PANEL_COLS / GROUP, groups - g);
      spread_weights(tile, m, row, rows, g, count);
      for (i64 p = 0, step; p < panels; p += step) {
        const vi *x = (const vi *)s.p->packed + p * x_stride + g * (GROUP / STEP) * PACKED_STEP;
        step = panels - p >= PANEL_VECTORS ? PANEL_VECTORS : panels - p >= 2 ? 2 : 1;
        for (i64 r = 0; r < rows; r += 4) {
          f32 *at = sums + (row - s.from + r) * sums_stride + p * LANES;
          if (step == PANEL_VECTORS)
            panel_tile(at, sums_stride, tile, r, count, x, x_stride, PANEL_VECTORS);
          else if (step == 2)
            panel_tile(at, sums_stride, tile, r, count, x, x_stride, 2);
          else
            panel_tile(at, sums_stride, tile, r, count, x, x_stride, 1);
        }
      }
    }
  for (i64 t = 0; t < s.p->tokens; t++) {
    f32 *out = ROW(s.p->out, t) + s.from;
    for (i64 r = 0; r < s.to - s.from; r++) out[r] = sums[r * sums_stride + t];
  }
}
