// Builds the avx512 tier as a shared library on SIMDe's emulated intrinsics, so that any x86-64 CPU with AVX2 can test
// it: pass the library's path to the tests as WASTE_EMULATED_AVX512.

import { compileTier, findCompiler } from "../src/native/compile.ts";

const header = `${import.meta.dir}/../test/support/emulated-avx512.h`;
const flags = ["-include", header, "-mavx2", "-mfma", "-mf16c", "-Wno-psabi", "-shared", "-fPIC", "-lm"];
compileTier(findCompiler() ?? ["cc"], { folder: "avx512", flags }, process.argv[2]);
