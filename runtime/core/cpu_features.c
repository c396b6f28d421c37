/* Detects the CPU features that a native blob may name. An unknown name counts as a feature that the machine lacks. */
#include "model.h"

typedef struct {
  char name[12];
  uint8_t word, bit;
  uint8_t saved; /* x86: the registers that the operating system must save, as bits of XCR0 */
} feature;

#if defined(__x86_64__)
#include <cpuid.h>

#ifdef _WIN32
const char cpu_architecture[] = "x86_64-windows"; /* Its calling convention is its own. */
#else
const char cpu_architecture[] = "x86_64";
#endif
enum { LEAF1_ECX, LEAF1_EDX, LEAF7_EBX, LEAF7_ECX, LEAF7_EDX, LEAF7_1_EAX, WORDS, YMM = 0x06, ZMM = 0xe6 };
static const feature FEATURES[] = {
    {"sse2", LEAF1_EDX, 26, 0},          {"sse3", LEAF1_ECX, 0, 0},
    {"ssse3", LEAF1_ECX, 9, 0},          {"sse4.1", LEAF1_ECX, 19, 0},
    {"sse4.2", LEAF1_ECX, 20, 0},        {"popcnt", LEAF1_ECX, 23, 0},
    {"movbe", LEAF1_ECX, 22, 0},         {"bmi", LEAF7_EBX, 3, 0},
    {"bmi2", LEAF7_EBX, 8, 0},           {"avx", LEAF1_ECX, 28, YMM},
    {"fma", LEAF1_ECX, 12, YMM},         {"f16c", LEAF1_ECX, 29, YMM},
    {"avx2", LEAF7_EBX, 5, YMM},         {"avxvnni", LEAF7_1_EAX, 4, YMM},
    {"avx512f", LEAF7_EBX, 16, ZMM},     {"avx512dq", LEAF7_EBX, 17, ZMM},
    {"avx512cd", LEAF7_EBX, 28, ZMM},    {"avx512bw", LEAF7_EBX, 30, ZMM},
    {"avx512vl", LEAF7_EBX, 31, ZMM},    {"avx512vbmi", LEAF7_ECX, 1, ZMM},
    {"avx512vnni", LEAF7_ECX, 11, ZMM},  {"avx512fp16", LEAF7_EDX, 23, ZMM},
    {"avx512bf16", LEAF7_1_EAX, 5, ZMM},
};

static bool present(const feature *wanted) {
  unsigned words[WORDS] = {0}, a, b, c, saved = 0;
  __get_cpuid(1, &a, &b, &words[LEAF1_ECX], &words[LEAF1_EDX]);
  if (wanted->word == LEAF7_1_EAX)
    __get_cpuid_count(7, 1, &words[LEAF7_1_EAX], &a, &b, &c);
  else if (wanted->word >= LEAF7_EBX)
    __get_cpuid_count(7, 0, &a, &words[LEAF7_EBX], &words[LEAF7_ECX], &words[LEAF7_EDX]);
  if (words[LEAF1_ECX] & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(b) : "c"(0));
#ifdef __APPLE__ /* macOS begins to save a thread's AVX-512 registers only at their first use. */
  if (os_cpu_capabilities(0)) saved |= ZMM;
#endif
  return (words[wanted->word] >> wanted->bit & 1) && (saved & wanted->saved) == wanted->saved;
}

#else
enum { HWCAP, HWCAP2, ALWAYS };

#if defined(__aarch64__)
const char cpu_architecture[] = "aarch64";
static const feature FEATURES[] = {
    {"neon", ALWAYS, 0, 0}, {"fullfp16", HWCAP, 10, 0}, {"rdm", HWCAP, 12, 0},   {"dotprod", HWCAP, 20, 0},
    {"sve", HWCAP, 22, 0},  {"sve2", HWCAP2, 1, 0},     {"i8mm", HWCAP2, 13, 0}, {"bf16", HWCAP2, 14, 0},
};
#elif defined(__arm__) && __ARM_ARCH_PROFILE != 'M'
const char cpu_architecture[] = "arm";
static const feature FEATURES[] = {
    {"neon", HWCAP, 12, 0},  {"vfp3", HWCAP, 13, 0},    {"vfp4", HWCAP, 16, 0},
    {"hwdiv", HWCAP, 17, 0}, {"dotprod", HWCAP, 24, 0},
};
#elif defined(__riscv) && __riscv_xlen == 64
const char cpu_architecture[] = "riscv64";
static const feature FEATURES[] = {
    {"c", HWCAP, 'c' - 'a', 0}, {"d", HWCAP, 'd' - 'a', 0}, {"f", HWCAP, 'f' - 'a', 0},
    {"m", HWCAP, 'm' - 'a', 0}, {"v", HWCAP, 'v' - 'a', 0},
};
#elif defined(__arm__)
const char cpu_architecture[] = "thumb";
static const feature FEATURES[] = {
    {"", ALWAYS, 0, 0},
#ifdef __ARM_FEATURE_DSP
    {"dsp", ALWAYS, 0, 0},
#endif
#ifdef __ARM_FEATURE_MVE
    {"mve", ALWAYS, 0, 0},
#endif
};
#else /* Code is linked in here, so the toolchain has checked it. */
#ifdef __wasm32__
const char cpu_architecture[] = "wasm32";
#else
const char cpu_architecture[] = "another architecture";
#endif
static const feature FEATURES[] = {{"simd128", ALWAYS, 0, 0}};
#endif

static bool present(const feature *wanted) {
  return wanted->word == ALWAYS || (os_cpu_capabilities(wanted->word) >> wanted->bit & 1);
}
#endif

bool cpu_has(const char *name) {
  for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++)
    if (!strcmp(FEATURES[i].name, name)) return present(&FEATURES[i]);
  return false;
}
