// Quantises expert matrices to residual VQ codes: each stage takes the codeword nearest to what is left of a vector.

#define REACH 5.0f        // the longest vector to encode; one in 600 Gaussian vectors of unit RMS is longer
#define BATCH (2 * LANES) // vectors searched together, one in each lane

// norms[c] = |book[c]|^2 / 2
static void half_norms(f32 *norms, const Codebook *book, i64 entries) {
  for (i64 c = 0; c < entries; c++) norms[c] = dot(book->vectors[c], book->vectors[c], DIM) / 2;
}

// nearest[i] = the c that minimises |book[c]|^2 / 2 - x[i] . book[c]. `x` is [DIM][BATCH], negated.
static void search(f32 *nearest, const f32 *x, const Codebook *book, const f32 *norms, i64 entries) {
  for (int first = 0; first < BATCH; first += LANES) {
    vf input[DIM], best[2], choice[2], entry = vf_splat(0);
    UNROLL
    for (int j = 0; j < DIM; j++) input[j] = vf_load(x + j * BATCH + first);
    best[0] = best[1] = vf_splat(3e38f);
    choice[0] = choice[1] = entry;
    for (i64 c = 0; c < entries; c += 2, entry += 2.0f) {
      UNROLL
      for (int odd = 0; odd < 2; odd++) {
        const f32 *vector = book->vectors[c + odd];
        vf cost = vf_splat(norms[c + odd]);
        UNROLL
        for (int j = 0; j < DIM; j++) cost = vf_fma(input[j], vf_splat(vector[j]), cost);
        choice[odd] = vf_if_less(cost, best[odd], entry, choice[odd]);
        best[odd] = vf_min(cost, best[odd]);
      }
    }
    vf_store(nearest + first, vf_if_less(best[1], best[0], choice[1] + 1.0f, choice[0]));
  }
}

// Encodes up to BATCH vectors of x * factor. Writes codes[i][stage], and leaves the negated residuals in `left`.
static void encode_vectors(u8 *codes, f32 *left, const f32 *x, f32 factor, i64 count, const Codebook *books,
                           const f32 *norms, i64 stages, i64 entries) {
  f32 nearest[BATCH];
  for (i64 i = 0; i < BATCH; i++)
    for (int j = 0; j < DIM; j++) left[j * BATCH + i] = i < count ? -x[i * DIM + j] * factor : 0;
  for (i64 s = 0; s < stages; s++) {
    search(nearest, left, books + s, norms + s * ENTRIES, entries);
    for (i64 i = 0; i < count; i++) {
      u8 code = codes[i * stages + s] = (u8)(i32)nearest[i];
      for (int j = 0; j < DIM; j++) left[j * BATCH + i] += books[s].vectors[code][j];
    }
  }
}

typedef struct {
  u8 *codes;
  const f32 *x; // [count][DIM]
  const Codebook *book;
  i64 count, entries, vectors_per_task;
} AssignArgs;

// codes[i] = the codeword nearest to x[i]: the assignment step of k-means.
KERNEL(assign_codes, AssignArgs) {
  f32 norms[ENTRIES], left[DIM * BATCH];
  i64 end = MIN(a->count, (task + 1) * a->vectors_per_task);
  half_norms(norms, a->book, a->entries);
  for (i64 i = task * a->vectors_per_task; i < end; i += BATCH)
    encode_vectors(a->codes + i, left, a->x + i * DIM, 1, MIN(BATCH, end - i), a->book, norms, 1, a->entries);
}

typedef struct {
  Matrix out; // zeroed, so that the padding rows are
  Rows x;
  i64 rows_per_task;
} RvqEncodeArgs;

// The factor that brings a row to unit RMS, or lower if a vector would then lie beyond the codewords' reach. Clipping
// such an outlier costs little in squared error, but models depend on them.
static f32 row_factor(const f32 *x, i64 cols) {
  f32 longest = 0;
  for (i64 i = 0; i < cols; i += DIM) {
    f32 squares = 0;
    for (int j = 0; j < DIM; j++) squares += x[i + j] * x[i + j];
    longest = MAX(longest, squares);
  }
  f32 factor = inverse_rms(x, cols, 1e-30), length = square_root(longest);
  return length * factor > REACH ? REACH / length : factor;
}

// A row's scale is then the least-squares fit of the codewords to the row.
KERNEL(encode_rvq, RvqEncodeArgs) {
  const Matrix *m = &a->out;
  i64 entries = 1 << m->index_bits, vectors = m->cols / DIM;
  f32 *norms = (f32 *)scratch, left[DIM * BATCH];
  u8 codes[BATCH * MAX_STAGES];
  for (i64 s = 0; s < m->stages; s++) half_norms(norms + s * ENTRIES, m->books + s, entries);
  for (i64 row = task * a->rows_per_task; row < MIN(m->rows, (task + 1) * a->rows_per_task); row++) {
    const f32 *x = ROW(a->x, row);
    f32 factor = row_factor(x, m->cols), along = 0, squares = 0;
    for (i64 first = 0; first < vectors; first += BATCH) {
      i64 count = MIN(BATCH, vectors - first);
      encode_vectors(codes, left, x + first * DIM, factor, count, m->books, norms, m->stages, entries);
      for (i64 i = 0; i < count; i++) {
        u8 *out = (u8 *)codes_at(m, row, first + i);
        u64 word = 0;
        for (i64 s = 0; s < m->stages; s++) word |= (u64)codes[i * m->stages + s] << m->index_bits * s;
        for (i64 b = 0; b < m->row_bytes; b++) out[b] = (u8)(word >> 8 * b);
        for (int j = 0; j < DIM; j++) {
          f32 value = x[(first + i) * DIM + j], rebuilt = value * factor + left[j * BATCH + i];
          along += rebuilt * value, squares += rebuilt * rebuilt;
        }
      }
    }
    u16 half = float_to_half(squares > 0 ? along / squares : 0);
    u8 *scale = (u8 *)m->scales + 2 * row;
    scale[0] = (u8)half, scale[1] = (u8)(half >> 8);
  }
}
