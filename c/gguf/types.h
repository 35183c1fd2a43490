// GGUF's quantised types. In every one, a weight is scale * level - minimum, where a level is a byte, and a group of 16
// or 32 columns shares the other two. So a type is a row of BLOCK_TYPES and a case in each of the two functions below.
// Kernels take a row in superblocks of 256 columns, which for the older types are eight of their blocks.
#pragma once
#include "grids.h"
#include "levels.h"

#define SUPERBLOCK 256
#define MAX_SUPERBLOCK_BYTES 272
#define FIRST_BLOCK_TYPE 64 // a Matrix's format is this plus the type's number in GGUF

// name, number in GGUF, bytes of a superblock, columns of a group, bits of a level, and the level of a weight of zero.
// Levels of 8 bits are signed. A zero of -1 means that the type stores its minimums.
#define BLOCK_TYPES(X)                                                                                                 \
  X(Q4_0, 2, 144, 32, 4, 8)                                                                                            \
  X(Q4_1, 3, 160, 32, 4, -1)                                                                                           \
  X(Q5_0, 6, 176, 32, 5, 16)                                                                                           \
  X(Q5_1, 7, 192, 32, 5, -1)                                                                                           \
  X(Q8_0, 8, 272, 32, 8, 0)                                                                                            \
  X(Q2_K, 10, 84, 16, 2, -1)                                                                                           \
  X(Q3_K, 11, 110, 16, 3, 4)                                                                                           \
  X(Q4_K, 12, 144, 32, 4, -1)                                                                                          \
  X(Q5_K, 13, 176, 32, 5, -1)                                                                                          \
  X(Q6_K, 14, 210, 16, 6, 32)                                                                                          \
  X(IQ2_XXS, 16, 66, 32, 7, 64)                                                                                        \
  X(IQ2_XS, 17, 74, 16, 7, 64)                                                                                         \
  X(IQ3_XXS, 18, 98, 32, 7, 64)                                                                                        \
  X(IQ4_NL, 20, 144, 32, 8, 0)                                                                                         \
  X(IQ3_S, 21, 110, 32, 5, 16)                                                                                         \
  X(IQ2_S, 22, 82, 16, 7, 64)                                                                                          \
  X(IQ4_XS, 23, 136, 32, 8, 0)                                                                                         \
  X(MXFP4_BLOCKS, 39, 136, 32, 5, 12)

#define AS_NAME(name, number, ...) name = FIRST_BLOCK_TYPE + number,
enum { BLOCK_TYPES(AS_NAME) };

typedef struct {
  int format, bytes, group, bits, zero;
} BlockType;

INLINE BlockType block_type(i64 format) {
#define AS_TRAITS(name, number, bytes, group, bits, zero)                                                              \
  case name: return (BlockType){name, bytes, group, bits, zero};
  switch (format) { BLOCK_TYPES(AS_TRAITS) }
  return (BlockType){0, 0, 32, 0, 0};
}

static const u8 IQ4_LEVELS[16] = {129, 152, 173, 191, 207, 221, 234, 246, 1, 13, 25, 38, 53, 69, 89, 113};
// 12 + twice each FP4 value
static const u8 FP4_LEVELS[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

#define WORD_OF(byte) (0x0101010101010101ull * (byte))

INLINE u64 load_u64(const u8 *p) { return load_u32(p) | (u64)load_u32(p + 4) << 32; }
INLINE f32 half_at(const u8 *p) { return half_to_float(load_u16(p)); }

// `bits` bits of each byte, from bit `from` on, moved to bit `to`.
INLINE Levels field(const u8 *p, int from, int bits, int to) {
  Levels bytes = read_levels(p);
  return (from >= to ? bytes >> (from - to) : bytes << (to - from)) & BYTES_OF(((1u << bits) - 1) << to);
}

// Eight nibbles, the lowest first, as bytes.
INLINE u64 nibbles_to_bytes(u32 nibbles) {
  u64 x = (nibbles | (u64)nibbles << 16) & 0x0000ffff0000ffff;
  x = (x | x << 8) & 0x00ff00ff00ff00ff;
  return (x | x << 4) & WORD_OF(15);
}

INLINE u64 less_32(u64 bytes) { return ((bytes | WORD_OF(128)) - WORD_OF(32)) ^ WORD_OF(128); }

// The signs of an IQ2 or IQ3 superblock, a bit for each weight. Three of the types store seven signs of each eight, and
// the eighth makes their count even. Their signs are completed in `out`.
INLINE const u8 *signs_of(u32 *out, BlockType type, const u8 *b) {
  if (type.format == IQ2_S || type.format == IQ3_S) return b + (type.format == IQ2_S ? 34 : 74);
  if (type.format != IQ2_XXS && type.format != IQ2_XS && type.format != IQ3_XXS) return b;
  for (int k = 0; type.format == IQ2_XS && k < 32; k++) ((u8 *)out)[k] = (u8)(load_u16(b + 2 + 2 * k) >> 9);
  for (int j = 0; type.format == IQ2_XXS && j < 8; j++) out[j] = load_u32(b + 6 + 8 * j);
  for (int i = 0; i < 32; i += LEVEL_COLS) {
    Levels x = read_levels((type.format == IQ3_XXS ? b + 66 : (const u8 *)out) + i);
    if (type.format != IQ2_XS) x = (x & 0x7f) | (x << 1 & 0x7f00) | (x << 2 & 0x7f0000) | (x << 3 & 0x7f000000);
    Levels parity = x ^ x >> 4;
    parity ^= parity >> 2;
    write_levels((u8 *)out + i, x | ((parity ^ parity >> 1) & BYTES_OF(1)) << 7);
  }
  FORGET_LOADS; // a broadcast from memory is a load, where one from a register is a shuffle
  return (const u8 *)out;
}

// The magnitudes from column i on, of 32 weights of an IQ2 type, which has a point of a grid for each eight.
INLINE Levels iq2_sizes(BlockType type, const u8 *b, int j, int i) {
  u64 points[4];
  UNROLL
  for (int k = 0; k < 4; k++)
    points[k] = type.format == IQ2_XXS  ? IQ2_XXS_GRID[b[2 + 8 * j + k]]
                : type.format == IQ2_XS ? IQ2_XS_GRID[load_u16(b + 2 + 8 * j + 2 * k) & 511]
                                        : IQ2_S_GRID[b[2 + 4 * j + k] | (b[66 + j] >> 2 * k & 3) << 8];
  return join_eights(points, i);
}

// The same for an IQ3 type, which has a point for each four.
INLINE Levels iq3_sizes(BlockType type, const u8 *b, int j, int i) {
  u32 points[8];
  UNROLL
  for (int k = 0; k < 8; k++) {
    u32 index = b[2 + 8 * j + k];
    points[k] = type.format == IQ3_XXS ? IQ3_XXS_GRID[index] : IQ3_S_GRID[index | (b[66 + j] >> k & 1) << 8];
  }
  return join_fours(points, i);
}

// The sizes, with a bit of `signs` for each, as levels.
INLINE Levels signed_levels(BlockType type, Levels sizes, u32 signs) {
  Levels negative = sizes & spread_bits(signs);
  return sizes + BYTES_OF(type.zero) - negative - negative;
}

// The levels of a superblock `b`, from column 32 j + i on.
INLINE Levels levels_of(BlockType type, const u8 *b, const u8 *signs, int j, int i) {
  const u8 *own = b + j * type.bytes / 8; // for the types whose blocks are 32 columns
  switch (type.format) {
  case Q4_0: return split_nibbles(own + 2, i);
  case Q4_1: return split_nibbles(own + 4, i);
  case Q5_0: return split_nibbles(own + 6, i) | (spread_bits(load_u32(own + 2) >> i) & BYTES_OF(16));
  case Q5_1: return split_nibbles(own + 8, i) | (spread_bits(load_u32(own + 4) >> i) & BYTES_OF(16));
  case Q8_0: return read_levels(own + 2 + i);
  case IQ4_NL: return look_up_levels(IQ4_LEVELS, split_nibbles(own + 2, i));
  case MXFP4_BLOCKS: return look_up_levels(FP4_LEVELS, split_nibbles(own + 1, i));
  case IQ4_XS: return look_up_levels(IQ4_LEVELS, split_nibbles(b + 8 + 16 * j, i));
  case Q2_K: return field(b + 16 + j / 4 * 32 + i, j % 4 * 2, 2, 0);
  case Q3_K: return field(b + 32 + j / 4 * 32 + i, j % 4 * 2, 2, 0) | field(b + i, j, 1, 2);
  case Q4_K: return field(b + 16 + j / 2 * 32 + i, j % 2 * 4, 4, 0);
  case Q5_K: return field(b + 48 + j / 2 * 32 + i, j % 2 * 4, 4, 0) | field(b + 16 + i, j, 1, 4);
  case Q6_K:
    return field(b + j / 4 * 64 + j % 2 * 32 + i, j % 4 / 2 * 4, 4, 0) |
           field(b + 128 + j / 4 * 32 + i, j % 4 * 2, 2, 4);
  case IQ3_XXS:
  case IQ3_S: return signed_levels(type, iq3_sizes(type, b, j, i), load_u32(signs + 4 * j) >> i);
  default: return signed_levels(type, iq2_sizes(type, b, j, i), load_u32(signs + 4 * j) >> i);
  }
}

// The scale and the minimum of each group of a superblock.
typedef struct {
  f32 scales[16], minimums[16];
} GroupScales;

INLINE void scales_of(GroupScales *out, BlockType type, const u8 *b) {
  f32 *scales = out->scales, *minimums = out->minimums;
  u64 bytes = 0;
  switch (type.format) {
  case Q4_1:
  case Q5_1:
    gather_halves(minimums, b + 2, type.bytes / 8);
    scale_eight(minimums, minimums, -1);
    // fall through
  case Q4_0:
  case Q5_0:
  case Q8_0:
  case IQ4_NL: gather_halves(scales, b, type.bytes / 8); break;
  case MXFP4_BLOCKS: // 2^(e - 128), as the levels are doubled
    for (int g = 0; g < 8; g++) {
      u32 e = b[17 * g];
      scales[g] = float_from_bits(e < 2 ? 0x00200000u << e : (e - 1) << 23);
    }
    break;
  case Q2_K:
    for (int g = 0; g < 16; g += 8) {
      scale_bytes(scales + g, load_u64(b + g) & WORD_OF(15), half_at(b + 80));
      scale_bytes(minimums + g, load_u64(b + g) >> 4 & WORD_OF(15), half_at(b + 82));
    }
    break;
  case Q3_K:
    for (int g = 0; g < 16; g += 8) {
      u32 high = load_u32(b + 104) >> g / 2;
      bytes = (load_u64(b + 96) >> g / 2 & WORD_OF(15)) | ((high | (u64)(high >> 2) << 32) & WORD_OF(3)) << 4;
      scale_bytes(scales + g, less_32(bytes), half_at(b + 108));
    }
    break;
  case Q4_K:
  case Q5_K:
    for (int k = 0; k < 2; k++) {
      u32 own = load_u32(b + 4 + 4 * k), later = (load_u32(b + 12) >> 4 * k & BYTES_OF(15)) | (own >> 2 & BYTES_OF(48));
      scale_bytes(k ? minimums : scales, (own & BYTES_OF(63)) | (u64)later << 32, half_at(b + 2 * k));
    }
    break;
  case Q6_K:
    for (int g = 0; g < 16; g += 8) scale_bytes(scales + g, load_u64(b + 192 + g), half_at(b + 208));
    break;
  case IQ4_XS:
    for (int g = 0; g < 8; g++) bytes |= (u64)(load_u16(b + 2) >> 2 * g & 3) << (8 * g + 4);
    scale_bytes(scales, less_32(bytes | nibbles_to_bytes(load_u32(b + 4))), half_at(b));
    break;
  // In the other types a nibble n stands for a scale of 2 n + 1.
  case IQ2_XXS:
  case IQ3_XXS:
    for (int g = 0; g < 8; g++) bytes |= (u64)(b[type.format == IQ2_XXS ? 9 + 8 * g : 69 + 4 * g] >> 4) << 8 * g;
    scale_bytes(scales, 2 * bytes + WORD_OF(1), half_at(b) * (type.format == IQ2_XXS ? 0.125f : 0.25f));
    break;
  case IQ2_XS:
  case IQ2_S:
    for (int g = 0; g < 16; g += 8) {
      bytes = nibbles_to_bytes(load_u32(b + type.bytes - 8 + g / 2));
      scale_bytes(scales + g, 2 * bytes + WORD_OF(1), half_at(b) * 0.125f);
    }
    break;
  case IQ3_S: scale_bytes(scales, 2 * nibbles_to_bytes(load_u32(b + 106)) + WORD_OF(1), half_at(b)); break;
  }
  for (int g = 0; type.zero >= 0 && g < SUPERBLOCK / type.group; g += 8)
    scale_eight(minimums + g, scales + g, (f32)type.zero);
}

// A row may end in the middle of a superblock, whose rest then is the next row's, and meets activations of zero. Only
// at the matrix's end, which is `room` bytes from the row's start, is it copied into `spare` and followed by zeros.
INLINE const u8 *superblock_at(BlockType type, const u8 *row, i64 room, i64 index, u8 *spare) {
  i64 left = room - index * type.bytes;
  if (left >= type.bytes) return row + index * type.bytes;
  for (int i = 0; i < type.bytes; i += 8) *(u64 *)(spare + i) = 0;
  for (i64 i = 0; i < left; i++) spare[i] = row[index * type.bytes + i];
  return spare;
}

#define SPARE_SUPERBLOCK(name) u8 name[MAX_SUPERBLOCK_BYTES] __attribute__((aligned(8)))

// A superblock in the form that all types share.
typedef struct {
  u8 levels[SUPERBLOCK];
  GroupScales groups;
} Unpacked;

INLINE void unpack_typed(Unpacked *out, BlockType type, const u8 *row, i64 room, i64 index) {
  SPARE_SUPERBLOCK(spare);
  const u8 *b = superblock_at(type, row, room, index, spare);
  u32 own_signs[8];
  const u8 *signs = signs_of(own_signs, type, b);
  scales_of(&out->groups, type, b);
  UNROLL
  for (int j = 0; j < 8; j++)
    for (int i = 0; i < 32; i += LEVEL_COLS) write_levels(out->levels + 32 * j + i, levels_of(type, b, signs, j, i));
}

// Unpacks superblock `index` of a row. The switch makes each type a constant, for which the code above is folded.
static void unpack_superblock(Unpacked *restrict out, i64 format, const u8 *restrict row, i64 room, i64 index) {
#define AS_UNPACKING(name, ...)                                                                                        \
  case name: unpack_typed(out, block_type(name), row, room, index); break;
  switch (format) { BLOCK_TYPES(AS_UNPACKING) }
}

// out = `count` weights of a row, from column `from` on. Both are multiples of 32.
static void decode_blocks(f32 *out, i64 format, const u8 *row, i64 room, i64 from, i64 count) {
  BlockType type = block_type(format);
  Unpacked u;
  for (i64 at = from; at < from + count; at += 16, out += 16) {
    i64 column = at % SUPERBLOCK, group = type.group == 16 ? column / 16 : column / 32;
    if (at == from || column == 0) unpack_superblock(&u, format, row, room, at / SUPERBLOCK);
    for (int i = 0; i < 16; i += LANES)
      vf_store(out + i, vf_load_bytes(u.levels + column + i) * u.groups.scales[group] - u.groups.minimums[group]);
  }
}
