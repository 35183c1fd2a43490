// One tier's kernels as a single translation unit. The tier's folder is on the include path, and supplies vec.h.

#include "base.h"
#include "vec.h"
#include "maths.h"

#include "matrix.c"
#include "product.h"
#include "matmul_floats.c"
#include "rvq_tables.h"
#if SIMD
#include "lookup.h"
#include "matmul_q4.c"
#include "matmul_words.c"
#include "rvq_tables.c"
#else
#include "portable/rvq_tables.c"
#endif

#include "rowwise.c"
#include "kda.c"
#include "attention.c"
#include "mla.c"

#include "encode_groups.c"
#include "encode_rvq.c"
#include "noise.c"

EXPORT i32 waste_lanes(void) { return LANES; }

// Every thread enters the kernels here.
EXPORT void waste_call(void (*kernel)(const void *, i64, u8 *), const void *args, i32 task, u8 *scratch) {
  u32 mode = flush_subnormals();
  kernel(args, task, scratch);
  restore_subnormals(mode);
}
