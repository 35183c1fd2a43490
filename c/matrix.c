// Weight matrices as they are stored, and their decoding to floats. docs/format.md describes each layout.

enum { F32 = 0, F16 = 1, Q8G = 2, Q4G = 3, RVQ = 4, Q3G = 7, BF16 = 9, MXFP4 = 10, FP8 = 11, INT4 = 12 };

#define GROUP 128   // columns that share a scale in Q8G, Q4G and Q3G
#define MX_GROUP 32 // the same in MXFP4
#define DIM 8       // weights in a codebook vector
#define ENTRIES 256 // smaller codebooks are padded with zeros, so no index can reach outside one
#define BLOCK 64    // rows whose codes are interleaved
#define MAX_STAGES 8
#define HALF_ENTRIES 16 // in each of the two halves whose sums a paired book lists

// One stage's codebook, in the forms that the kernels read.
typedef struct {
  f32 vectors[ENTRIES][DIM];
  f32 columns[DIM][ENTRIES];
  i16 words[ENTRIES][DIM]; // hadamard_vectors(vectors) / word_scale
  f32 word_scale;          // the same in all stages of a matrix
  i32 are_paired;          // likewise
  f32 sixteenth;           // likewise
  f32 padding[13];
  // The halves of paired books, in signed bytes: hadamard_vectors(half) / sixteenth = 16 * levels + sixteenths
  u8 levels[2][DIM][HALF_ENTRIES], sixteenths[2][DIM][HALF_ENTRIES];
} Codebook;

typedef struct {
  i64 format, rows, cols;
  i64 row_bytes; // for RVQ, the bytes of one vector's indices
  i64 stages;    // for FP8 and INT4, the columns that share a scale
  i64 index_bits;
  const u8 *data, *scales;
  const Codebook *books;
} Matrix;

// For a row-major format, the bytes from the start of a row to the matrix's end.
INLINE i64 room_from(const Matrix *m, i64 row) { return (m->rows - row) * m->row_bytes; }

INLINE f32 load_half(const u8 *halves, i64 index) { return half_to_float(load_u16(halves + 2 * index)); }

INLINE void store_half(u8 *halves, i64 index, u16 half) {
  halves[2 * index] = (u8)half, halves[2 * index + 1] = (u8)(half >> 8);
}

// Where the indices of a row's vector are.
INLINE const u8 *codes_at(const Matrix *m, i64 row, i64 vector) {
  return m->data + ((row / BLOCK * (m->cols / DIM) + vector) * BLOCK + row % BLOCK) * m->row_bytes;
}

INLINE u32 code_of(const u8 *codes, i64 stage, i64 index_bits) {
  return index_bits == 8 ? codes[stage] : (load_u16(codes) | (u32)codes[2] << 16) >> 6 * stage & 63;
}

static void decode_rvq(f32 *out, const Matrix *m, i64 row, i64 from, i64 count) {
  const u8 *codes = codes_at(m, row, from / DIM);
  f32 scale = load_half(m->scales, row);
  for (i64 i = 0; i < count; i += DIM, codes += BLOCK * m->row_bytes) {
#if SIMD
    f32x8 sum = {0};
    for (i64 s = 0; s < m->stages; s++) sum += *(const f32x8 *)m->books[s].vectors[code_of(codes, s, m->index_bits)];
    *(f32x8 *)(out + i) = sum * scale;
#else
    for (i64 s = 0; s < m->stages; s++) {
      const f32 *vector = m->books[s].vectors[code_of(codes, s, m->index_bits)];
      for (int j = 0; j < DIM; j++) out[i + j] = s ? out[i + j] + vector[j] : vector[j];
    }
    for (int j = 0; j < DIM; j++) out[i + j] *= scale;
#endif
  }
}

static void decode_groups(f32 *out, const Matrix *m, i64 row, i64 from, i64 count) {
  const u8 *bytes = m->data + row * m->row_bytes;
  for (i64 start = from; start < from + count; start += GROUP, out += GROUP) {
    f32 scale = load_half(m->scales, row * CEIL_DIV(m->cols, GROUP) + start / GROUP);
    if (m->format == Q8G)
      for (i64 i = 0; i < GROUP; i += LANES) vf_store(out + i, vf_load_bytes(bytes + start + i) * scale);
    else if (m->format == Q4G)
      for (i64 i = 0; i < GROUP / 8; i++) unpack8(out + 8 * i, load_u32(bytes + start / 2 + 4 * i), 4, 8, scale);
    else // the row's spare byte makes the last four-byte read safe
      for (i64 i = 0; i < GROUP / 8; i++) unpack8(out + 8 * i, load_u32(bytes + start / 8 * 3 + 3 * i), 3, 4, scale);
  }
}

static void decode_mxfp4(f32 *out, const Matrix *m, i64 row, i64 from, i64 count) {
  const u8 *bytes = m->data + row * m->row_bytes + from / 2, *exponents = m->scales + (row * m->cols + from) / MX_GROUP;
  for (i64 i = 0; i < count; i += MX_GROUP) {
    u32 exponent = exponents[i / MX_GROUP];
    f32 scale = float_from_bits(exponent == 255 ? 0x7fc00000 : exponent ? exponent << 23 : 0x00400000);
    for (i64 j = i; j < i + MX_GROUP; j += 8) unpack8_fp4(out + j, load_u32(bytes + j / 2), scale);
  }
}

// E4M3's bits, moved into a half's, give 1/256 of its value. It has no infinity, and all ones is NaN.
static void decode_scaled(f32 *out, const Matrix *m, i64 row, i64 from, i64 count) {
  const u8 *bytes = m->data + row * m->row_bytes, *scales = m->scales + 4 * row * CEIL_DIV(m->cols, m->stages);
  for (i64 at = from, end = from + count, stop; at < end; out += stop - at, at = stop) {
    f32 scale = float_from_bits(load_u32(scales + 4 * (at / m->stages)));
    stop = MIN(end, MIN(at + GROUP, (at / m->stages + 1) * m->stages));
    if (m->format == INT4) {
      for (i64 i = 0; i < stop - at; i += 8) unpack8(out + i, load_u32(bytes + (at + i) / 2), 4, 8, scale);
      continue;
    }
    u16 halves[GROUP] = {0};
    for (i64 i = 0; i < stop - at; i++) {
      u32 byte = bytes[at + i], size = byte & 127;
      halves[i] = (u16)((byte & 128) << 8 | (size == 127 ? 0x7e00 : size << 7));
    }
    for (i64 i = 0; i < stop - at; i += LANES)
      vf_store_n(out + i, vf_load_halves((const u8 *)(halves + i)) * 256.0f * scale, stop - at - i);
  }
}

static void decode_16_bits(f32 *out, const u8 *bytes, i64 format, i64 count) {
  i64 i = 0;
  for (; i + LANES <= count; i += LANES)
    vf_store(out + i, format == F16 ? vf_load_halves(bytes + 2 * i) : vf_load_bfloats(bytes + 2 * i));
  for (; i < count; i++) out[i] = format == F16 ? load_half(bytes, i) : float_from_bits(load_u16(bytes + 2 * i) << 16);
}

// out = W[row, from : from + count], then zeros up to a whole GROUP. `from` is a multiple of GROUP.
static void decode_row(f32 *out, const Matrix *m, i64 row, i64 from, i64 count) {
  switch (m->format) {
  case F32: scale_row(out, (const f32 *)(m->data + row * m->row_bytes) + from, 1, count); break;
  case F16:
  case BF16: decode_16_bits(out, m->data + row * m->row_bytes + 2 * from, m->format, count); break;
  case RVQ: decode_rvq(out, m, row, from, count); break;
  case MXFP4: decode_mxfp4(out, m, row, from, count); break;
  case FP8:
  case INT4: decode_scaled(out, m, row, from, count); break;
  case Q8G:
  case Q4G:
  case Q3G: decode_groups(out, m, row, from, count); break;
#define AS_CASE(name, ...) case name:
    BLOCK_TYPES(AS_CASE) decode_blocks(out, m->format, m->data + row * m->row_bytes, room_from(m, row), from, count);
    break;
  default: fill_row(out, float_from_bits(0x7fc00000), count); // NaN, which no caller takes for weights
  }
  fill_row(out + count, 0, ROUND_UP(count, GROUP) - count);
}

typedef struct {
  Rows out;
  Matrix w;
  i64 rows_per_task;
  i32 *not_finite; // set to 1 if any value is infinite or NaN
} DequantizeArgs;

// out = W
KERNEL(dequantize, DequantizeArgs) {
  f32 *piece = (f32 *)scratch;
  i64 step = 32 * GROUP, end = MIN(a->w.rows, (task + 1) * a->rows_per_task);
  vf poison = vf_splat(0);
  for (i64 row = task * a->rows_per_task; row < end; row++)
    for (i64 from = 0; from < a->w.cols; from += step) {
      i64 count = MIN(step, a->w.cols - from);
      decode_row(piece, &a->w, row, from, count);
      for (i64 i = 0; i < count; i += LANES) {
        vf x = vf_load(piece + i);
        poison += x - x;
        vf_store_n(ROW(a->out, row) + from + i, x, count - i);
      }
    }
  if (vf_sum(poison) != 0) *a->not_finite = 1;
}
