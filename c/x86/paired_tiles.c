// Paired books times many tokens, with VNNI. The tiles come straight from the codes, with a row in each byte of a
// vector: shuffles of each half's `levels` and `sixteenths` by its nibbles add up to a column. That takes a third of
// the time of summing codewords and transposing them. Each row is then narrowed to bytes by a scale of its own, since
// one scale for all would double the divergence from f32.

#define TILE_VECTORS (BYTE_STEP / 4 * ROW_VECTORS)
#define AT_ONCE (LANES / 8) // vectors of weights that share the loading of each table, as the registers allow
#define VECTORS_AHEAD (2 * BYTE_STEP / DIM) // vectors by which a prefetch leads the codes

// One column of WIDTH rows, in words. Each 16 bytes of a vector of rows become 8 words of `first` and 8 of `second`.
typedef struct {
  vi first, second;
} WordColumn;

// Fills out[i][0..DIM] with the weights of vector i, and raises `largest` to their magnitudes.
INLINE void paired_columns(WordColumn *out, WordColumn *largest, const Codebook *books,
                           Bytes nibbles[][2 * MAX_PAIRED_STAGES], int stages) {
  for (int j = 0; j < DIM; j++) {
    vu8 levels[AT_ONCE] = {{0}}, sixteenths[AT_ONCE] = {{0}};
    UNROLL
    for (int k = 0; k < 2 * stages; k++) EACH_TOKEN(i, AT_ONCE) {
        levels[i] += (vu8)lookup_nibbles(books[k / 2].levels[k % 2][j], (vi)nibbles[i][k]);
        sixteenths[i] += (vu8)lookup_nibbles(books[k / 2].sixteenths[k % 2][j], (vi)nibbles[i][k]);
      }
    EACH_TOKEN(i, AT_ONCE) {
      vi factors = vi_splat(0x01100110);
      WordColumn words = {INTEGER_OP(maddubs_epi16, factors, UNPACK(lo_epi8, levels[i], sixteenths[i])),
                          INTEGER_OP(maddubs_epi16, factors, UNPACK(hi_epi8, levels[i], sixteenths[i]))};
      largest->first = INTEGER_OP(max_epi16, largest->first, X86(abs_epi16)((Whole)words.first));
      largest->second = INTEGER_OP(max_epi16, largest->second, X86(abs_epi16)((Whole)words.second));
      out[i * DIM + j] = words;
    }
  }
}

// Expands `vectors` vectors of WIDTH rows of a block. Gives each row's largest magnitude, or 128 if that is more.
INLINE WordColumn paired_words(WordColumn *out, const Codebook *books, const u8 *codes, i64 vectors,
                               const RowOrder *order, int stages) {
  WordColumn largest = {vi_splat(0x00800080), vi_splat(0x00800080)};
  for (i64 v = 0; v < vectors; v += AT_ONCE) {
    Bytes nibbles[AT_ONCE][2 * MAX_PAIRED_STAGES];
    EACH_TOKEN(i, AT_ONCE) {
      const u8 *own = codes + MIN(v + i, vectors - 1) * BLOCK * stages;
      prefetch_bytes(own + VECTORS_AHEAD * BLOCK * stages, WIDTH * stages);
      UNROLL
      for (int s = 0; s < stages; s++) split_stage(nibbles[i] + 2 * s, own + s, order->masks, stages);
    }
    FORGET_LOADS; // or the tables are hoisted out of the loop, into the stack
    paired_columns(out + v * DIM, &largest, books, nibbles, stages);
  }
  return largest;
}

// Gives the factors for mulhrs that take the largest words to 127, and sets out = scales / factors.
INLINE vi narrowing_factors(f32 *out, const f32 *scales, vi largest) {
  vi sizes[2] = {UNPACK(lo_epi16, largest, vi_splat(0)), UNPACK(hi_epi16, largest, vi_splat(0))}, factors[2];
  for (int i = 0; i < 2; i++) {
    factors[i] = vf_to_int(127.0f * 32768 / vi_to_float(sizes[i]));
    vf_store(out + i * LANES, vf_load(scales + i * LANES) * 32768.0f / vi_to_float(factors[i]));
  }
  return INTEGER_OP(packs_epi32, factors[0], factors[1]);
}

// Narrows the columns into two tiles of matmul_words.c, one after the other, as bytes plus 128.
INLINE void narrow_columns(vi *tiles, const WordColumn *words, i64 vectors, WordColumn factors) {
  for (i64 quad = 0; quad < 2 * vectors; quad++, words += 4) {
    vi x[4], *out = tiles + (2 * place_in_bytes(quad >> 1) + (quad & 1)) * ROW_VECTORS;
    EACH_OF_FOUR(j) {
      vi first = INTEGER_OP(mulhrs_epi16, words[j].first, factors.first);
      x[j] = (vi)((vu8)INTEGER_OP(packs_epi16, first, INTEGER_OP(mulhrs_epi16, words[j].second, factors.second)) ^ 128);
    }
    vi low[2] = {UNPACK(lo_epi8, x[0], x[1]), UNPACK(lo_epi8, x[2], x[3])};
    vi high[2] = {UNPACK(hi_epi8, x[0], x[1]), UNPACK(hi_epi8, x[2], x[3])};
    out[0] = UNPACK(lo_epi16, low[0], low[1]), out[1] = UNPACK(hi_epi16, low[0], low[1]);
    out[TILE_VECTORS] = UNPACK(lo_epi16, high[0], high[1]), out[TILE_VECTORS + 1] = UNPACK(hi_epi16, high[0], high[1]);
  }
}

// A task is one block of rows. Its activations are those of pack_rvq_tiles.
INLINE void multiply_paired_tiles(Share s, u8 *scratch, int stages) {
  const Matrix *m = &s.p->w;
  i64 tokens = s.p->tokens, rows = s.to - s.from;
  WordColumn *words = carve(&scratch, BYTE_STEP * sizeof(WordColumn));
  vi *tiles = carve(&scratch, WIDTH * BYTE_STEP);
  f32 *stored = carve(&scratch, 4 * BLOCK), *row_scales = carve(&scratch, 4 * BLOCK);
  f32 *scales = carve(&scratch, 4 * WIDTH), *sums = carve(&scratch, 4 * MAX_TOKENS * BLOCK);
  RowOrder order;
  order_rows_for(&order, stages, BYTE_TILES);
  prefetch_bytes(codes_at(m, s.from, 0), MIN(VECTORS_AHEAD, m->cols / DIM) * BLOCK * stages);
  decode_16_bits(stored, m->scales + 2 * s.from, F16, rows);
  for (i64 r = 0; r < BLOCK; r++) row_scales[order.places[r]] = r < rows ? stored[r] * m->books->sixteenth : 0;
  fill_row(sums, 0, tokens * BLOCK);
  for (i64 from = 0; from < m->cols; from += BYTE_STEP)
    for (i64 row = 0; row < BLOCK; row += WIDTH) {
      // Whatever a tile holds past the matrix's last column meets activations of zero.
      i64 count = MIN(BYTE_STEP, m->cols - from);
      WordColumn largest =
          paired_words(words, m->books, codes_at(m, s.from + row, from / DIM), count / DIM, &order, stages);
      WordColumn factors = {narrowing_factors(scales, row_scales + row, largest.first),
                            narrowing_factors(scales + WORD_ROWS, row_scales + row + WORD_ROWS, largest.second)};
      narrow_columns(tiles, words, count / DIM, factors);
      for (int i = 0; i < 2; i++)
        tile_products(sums + row + i * WORD_ROWS, tiles + i * TILE_VECTORS, scales + i * WORD_ROWS, s.p, from, count,
                      1);
    }
  for (i64 t = 0; t < tokens; t++)
    for (i64 r = 0; r < rows; r++) ROW(s.p->out, t)[s.from + r] = sums[t * BLOCK + order.places[r]];
}

KERNEL(multiply_rvq_tiles, ProductArgs) {
  Share s = rows_of(a, task);
  switch (s.p->w.books->are_paired ? s.p->w.stages : 0) {
  case 2: multiply_paired_tiles(s, scratch, 2); break;
  case 3: multiply_paired_tiles(s, scratch, 3); break;
  case 4: multiply_paired_tiles(s, scratch, 4); break;
  case 5: multiply_paired_tiles(s, scratch, 5); break;
  case 6: multiply_paired_tiles(s, scratch, 6); break;
  default: multiply_tiles(a, task, scratch, 1);
  }
}
