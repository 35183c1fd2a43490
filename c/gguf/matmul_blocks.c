// GGUF's quantised types times many tokens. A task's rows are unpacked a superblock at a time, and keep their own
// levels and scales. Each lane is a token, and four levels at a time are broadcast to all of them.

#define BLOCK_PANELS (LANES == 8 ? 1 : 2) // whose 32 columns stay in registers while the rows go by

// 32 columns of a panel, which is LANES tokens.
typedef struct {
  vi bytes[8];
  vf scale, sums[3]; // of the rounded values: the first 16, the last 16, and all
} PanelStep;

// Token t is lane t % LANES of a panel, which starts where its first token's share of `packed` does.
KERNEL(pack_block_panels, ProductArgs) {
  Share s = tokens_of(a, task);
  for (i64 first = s.from; first < s.to; first += LANES) {
    PanelStep *out = (PanelStep *)(s.p->packed + first * s.p->packed_stride);
    const f32 *rows[LANES];
    for (i64 t = 0; t < LANES; t++) {
      rows[t] = input_row(s.p, MIN(first + t, s.to - 1));
      FORGET_LOADS; // vectorised, this is a masked load from null `picks`
    }
    for (i64 from = 0; from < s.p->w.cols; from += 32, out++) {
      vf columns[32], largest = vf_splat(0), sums[2] = {{0}};
      for (int i = 0; i < 32; i += 4) rows_to_lanes(columns + i, rows, from + i);
      for (int i = 0; i < 32; i++) largest = vf_max(largest, vf_abs(columns[i]));
      vf inverse = vf_if_less(largest, vf_splat(1e-30f), vf_splat(0), 127.0f / largest);
      UNROLL
      for (int i = 0; i < 8; i++) {
        vu32 bytes = {0};
        EACH_OF_FOUR(k) {
          vf rounded = vf_round(columns[4 * i + k] * inverse);
          sums[i / 4] += rounded, bytes |= ((vu32)vf_to_int(rounded) & 255) << 8 * k;
        }
        out->bytes[i] = (vi)bytes;
      }
      out->scale = largest / 127.0f;
      out->sums[0] = sums[0] * out->scale, out->sums[1] = sums[1] * out->scale;
      out->sums[2] = out->sums[0] + out->sums[1];
    }
  }
}

// Levels 4 i to 4 i + 4 of 32, in every lane.
INLINE vi broadcast_levels(const u8 *levels, int i) {
#ifdef __aarch64__
  return vi_splat(vi_load(levels + i / 4 * 16)[i % 4]); // the dot product takes a lane of a register
#else
  return vi_splat((i32)load_u32(levels + 4 * i));
#endif
}

// sums[row][panel] += columns 32 j to 32 j + 32 of the tile . those of the panels. Without VNNI, x86 adds products in
// 16 bits, which have room for `run` steps of four levels.
INLINE void panel_step(vf *sums, const Unpacked *tile, i64 rows, i64 j, const PanelStep *x, i64 x_stride, int group,
                       int run, int panels) {
  vi bytes[BLOCK_PANELS][8];
  vf scale[BLOCK_PANELS], x_sums[BLOCK_PANELS][2];
  EACH_TOKEN(p, panels) {
    const PanelStep *own = x + p * x_stride;
    UNROLL
    for (int i = 0; i < 8; i++) bytes[p][i] = own->bytes[i];
    scale[p] = own->scale, x_sums[p][0] = own->sums[group == 16 ? 0 : 2], x_sums[p][1] = own->sums[1];
  }
  const u8 *levels = tile->levels + 32 * j;
  const f32 *scales = tile->groups.scales + 32 / group * j;
  for (i64 r = 0; r < rows; r++, sums += BLOCK_PANELS, levels += sizeof(Unpacked), scales += sizeof(Unpacked) / 4) {
    UNROLL
    for (int g = 0; g < 32 / group; g++) {
      vi total[BLOCK_PANELS] = {{0}};
      UNROLL
      for (int first = g * 4; first < g * 4 + group / 4; first += run) {
        vi part[BLOCK_PANELS] = {{0}};
        UNROLL
        for (int i = first; i < first + run; i++)
          EACH_TOKEN(p, panels) part[p] = dot_nibbles(part[p], broadcast_levels(levels, i), bytes[p][i]);
        EACH_TOKEN(p, panels) total[p] += dot_nibbles_total(part[p]);
      }
      EACH_TOKEN(p, panels) {
        sums[p] = vf_fma(vi_to_float(total[p]) * scale[p], vf_splat(scales[g]), sums[p]);
        sums[p] = vf_fma(-x_sums[p][g], vf_splat(scales[16 + g]), sums[p]);
      }
    }
  }
}

INLINE void panel_superblock(vf *sums, const Unpacked *tile, i64 rows, i64 steps, const PanelStep *x, i64 x_stride,
                             BlockType type, int panels) {
#define PANEL_STEPS(group, run)                                                                                        \
  for (i64 j = 0; j < steps; j++) panel_step(sums, tile, rows, j, x + j, x_stride, group, run, panels)
#if defined(__x86_64__) && !VNNI
  if (type.group == 16 && type.bits == 7)
    PANEL_STEPS(16, 1);
  else if (type.bits == 7)
    PANEL_STEPS(32, 1);
  else if (type.group == 16 && type.bits == 6)
    PANEL_STEPS(16, 2);
  else if (type.group == 32 && type.bits == 5)
    PANEL_STEPS(32, 4);
  else
#endif
      if (type.group == 16)
    PANEL_STEPS(16, 4);
  else
    PANEL_STEPS(32, 8);
}

// VNNI's levels are unsigned.
INLINE void add_128_to_levels(Unpacked *u) {
  for (int i = 0; i < SUPERBLOCK; i += VBYTES) vi_store(u->levels + i, vi_load(u->levels + i) ^ (i32)BYTES_OF(128));
  for (int g = 0; g < 8; g++) u->groups.minimums[g] = 128 * u->groups.scales[g];
}

// A task is at most BLOCK rows. On x86-64 without VNNI, levels of 8 bits cannot be multiplied here.
KERNEL(multiply_block_panels, ProductArgs) {
  Share s = rows_of(a, task);
  const Matrix *m = &s.p->w;
  BlockType type = block_type(m->format);
  i64 rows = s.to - s.from, panels = CEIL_DIV(s.p->tokens, LANES);
  i64 x_stride = s.p->packed_stride * LANES / (i64)sizeof(PanelStep), passes = CEIL_DIV(panels, BLOCK_PANELS);
  const u8 *data = m->data + s.from * m->row_bytes;
  Unpacked *tile = carve(&scratch, BLOCK * sizeof(Unpacked));
  vf *sums = (vf *)scratch; // [passes][BLOCK][BLOCK_PANELS]
  fill_row((f32 *)sums, 0, passes * BLOCK * BLOCK_PANELS * LANES);
  for (i64 index = 0; index < CEIL_DIV(m->cols, SUPERBLOCK); index++) {
    for (i64 r = 0; r < rows; r++) {
      prefetch_bytes(data + r * m->row_bytes + (index + 1) * type.bytes, type.bytes);
      unpack_superblock(tile + r, m->format, data + r * m->row_bytes, room_from(m, s.from + r), index);
      if (VNNI && type.bits == 8) add_128_to_levels(tile + r);
    }
    i64 steps = MIN(SUPERBLOCK, m->cols - index * SUPERBLOCK) / 32;
    for (i64 p = 0; p < panels; p += BLOCK_PANELS) {
      const PanelStep *x = (const PanelStep *)s.p->packed + p * x_stride + index * 8;
      if (panels - p >= BLOCK_PANELS)
        panel_superblock(sums + p * BLOCK, tile, rows, steps, x, x_stride, type, BLOCK_PANELS);
      else
        panel_superblock(sums + p * BLOCK, tile, rows, steps, x, x_stride, type, 1);
    }
  }
  for (i64 t = 0, width = BLOCK_PANELS * LANES; t < s.p->tokens; t++) {
    const f32 *own = (const f32 *)sums + t / width * BLOCK * width + t % width;
    for (i64 r = 0; r < rows; r++) ROW(s.p->out, t)[s.from + r] = own[r * width];
  }
}
