// Asks an x86-64 CPU what it can run. It is linked before any tier is chosen.

#include "../base.h"

EXPORT void waste_cpuid(unsigned *out, unsigned leaf, unsigned subleaf) {
  unsigned a, b, c, d;
  __asm__ volatile("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(leaf), "c"(subleaf));
  out[0] = a, out[1] = b, out[2] = c, out[3] = d;
}

// The registers that the operating system saves. Call it only when CPUID reports OSXSAVE.
EXPORT unsigned waste_xcr0(void) {
  unsigned low, high;
  __asm__ volatile(".byte 0x0f, 0x01, 0xd0" : "=a"(low), "=d"(high) : "c"(0)); // xgetbv
  return low;
}
