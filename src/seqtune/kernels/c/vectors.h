// Vectors of floats as wide as the processor's: AVX-512, or else AVX2.

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

#ifdef __AVX512F__
#define LANES 16
#define X86(name) _mm512_##name
typedef __m512i Register;
#else
#define LANES 8
#define X86(name) _mm256_##name
typedef __m256i Register;
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED_FOR(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)
#define INFINITE __builtin_inff()
#define LOG2_E 1.44269504f

typedef int64_t Int;
typedef float Vec __attribute__((vector_size(4 * LANES)));
typedef float Stored __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
#define AT(address) (*(Stored *)(address))

// A contiguous tensor. `get` and `put` read and write it as bf16 if it is `half`, and else as fp32.
typedef struct {
    void *at;
    Int half;
} Array;

INLINE Int lesser(Int a, Int b) { return a < b ? a : b; }
INLINE Int greater(Int a, Int b) { return a > b ? a : b; }
INLINE Int round_up(Int count, Int power_of_two) { return (count + power_of_two - 1) & -power_of_two; }

INLINE Vec all(float value) { return X86(set1_ps)(value); }
INLINE Vec larger(Vec a, Vec b) { return X86(max_ps)(a, b); }  // b, if either is NaN
INLINE Vec choose(Ints when, Vec yes, Vec no) { return (Vec)((when & (Ints)yes) | (~when & (Ints)no)); }

INLINE Ints lane_numbers(void) {
    Ints numbers;
    UNROLLED_FOR (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

INLINE Ints first_lanes(Int count) { return lane_numbers() < (int32_t)lesser(count, LANES); }

INLINE void fetch(Array array, Int place) { __builtin_prefetch((char *)array.at + place * (array.half ? 2 : 4)); }

// Each lane's nearest bf16, in its lower half.
INLINE Bits to_halves(Vec values) {
    Bits bits = (Bits)values, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return (Bits)choose(values == values, (Vec)rounded, (Vec)((Bits){0} + 0x7fc0));
}

// `get` and `put` move `count` values at most. Lanes beyond them are read as zeros.
#ifdef __AVX512F__

INLINE __mmask16 lane_mask(Int count) { return count >= LANES ? 0xffff : (1 << count) - 1; }

INLINE Vec get(Array array, Int place, Int count) {
    if (!array.half) return _mm512_maskz_loadu_ps(lane_mask(count), (float *)array.at + place);
    __m256i halves = _mm256_maskz_loadu_epi16(lane_mask(count), (uint16_t *)array.at + place);
    return (Vec)((Bits)_mm512_cvtepu16_epi32(halves) << 16);
}

INLINE void put(Array array, Int place, Int count, Vec values) {
    if (!array.half) {
        _mm512_mask_storeu_ps((float *)array.at + place, lane_mask(count), values);
        return;
    }
#ifdef __AVX512BF16__
    __m256i halves = (__m256i)_mm512_cvtneps_pbh(values);
#else
    __m256i halves = _mm512_cvtepi32_epi16((__m512i)to_halves(values));
#endif
    _mm256_mask_storeu_epi16((uint16_t *)array.at + place, lane_mask(count), halves);
}

INLINE float sum_of(Vec values) { return _mm512_reduce_add_ps(values); }
INLINE Vec nearest_whole(Vec values) { return _mm512_roundscale_ps(values, 8); }
INLINE Vec times_two_to(Vec values, Vec whole) { return _mm512_scalef_ps(values, whole); }
INLINE Vec swap_neighbours(Vec values) { return _mm512_permute_ps(values, 0xb1); }

INLINE Vec interleave(Vec a, Vec b, int from) {
    Ints lanes = lane_numbers();
    return _mm512_permutex2var_ps(a, (__m512i)(from + (lanes >> 1) + (lanes & 1) * LANES), b);
}

#else

static __attribute__((noinline)) void copy_few(void *to, const void *from, Int bytes) { memcpy(to, from, bytes); }

INLINE Vec get(Array array, Int place, Int count) {
    Int each = array.half ? 2 : 4;
    void *from = (char *)array.at + place * each;
    Vec few;
    if (count < LANES) {
        few = all(0);
        copy_few(&few, from, count * each);
        from = &few;
    }
    if (!array.half) return AT(from);
    return (Vec)((Bits)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)) << 16);
}

INLINE void put(Array array, Int place, Int count, Vec values) {
    Int each = array.half ? 2 : 4;
    Vec few;
    void *place_at = (char *)array.at + place * each, *to = count < LANES ? &few : place_at;
    if (array.half) {
        __m256i halves = (__m256i)to_halves(values);
        _mm_storeu_si128(to, _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
    } else {
        AT(to) = values;
    }
    if (count < LANES) copy_few(place_at, &few, count * each);
}

INLINE float sum_of(Vec values) {
    __m128 four = _mm256_castps256_ps128(values) + _mm256_extractf128_ps(values, 1);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

INLINE Vec nearest_whole(Vec values) { return _mm256_round_ps(values, 8); }
INLINE Vec times_two_to(Vec values, Vec whole) { return values * (Vec)(((Bits)_mm256_cvtps_epi32(whole) + 127) << 23); }
INLINE Vec swap_neighbours(Vec values) { return _mm256_permute_ps(values, 0xb1); }

INLINE Vec interleave(Vec a, Vec b, int from) {
    Vec low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    return from ? _mm256_permute2f128_ps(low, high, 0x31) : _mm256_permute2f128_ps(low, high, 0x20);
}

#endif

// Riffling a square's two halves once for each bit of a row's number transposes it.
INLINE void transpose(Vec square[LANES]) {
    for (int bit = 1; bit < LANES; bit *= 2) {
        Vec riffled[LANES];
        UNROLLED_FOR (int row = 0; row < LANES; row++)
            riffled[row] = interleave(square[row / 2], square[row / 2 + LANES / 2], row % 2 * LANES / 2);
        UNROLLED_FOR (int row = 0; row < LANES; row++) square[row] = riffled[row];
    }
}

// 2 ** power, for powers up to 127. It is off by 1e-7, or by 1e-4 if `rough`, which is finer than bf16.
INLINE Vec two_to(Vec power, int rough) {
    power = larger(all(-127), power);
    Vec whole = nearest_whole(power), x = power - whole;
    Vec rest =
        rough ? 0.693368689f + x * (0.24221838f + x * 0.0545928281f)
              : 0.693146856f + x * (0.240222379f + x * (0.0555089306f + x * (0.00967170722f + x * 0.00132186773f)));
    return times_two_to(1 + x * rest, whole);
}

// The logarithm to base 2 of positive numbers, as a series in (m - 1) / (m + 1) for their mantissas m near one.
INLINE Vec log_two(Vec values) {
    Ints whole = ((Ints)values - (Ints)all(0.70710678f)) >> 23;
    Vec mantissa = (Vec)((Ints)values - whole * (1 << 23)), x = (mantissa - 1) / (mantissa + 1), square = x * x;
    Vec series = x * (1 + square * (1.f / 3 + square * (1.f / 5 + square * (1.f / 7 + square * (1.f / 9)))));
    return (Vec)X86(cvtepi32_ps)((Register)whole) + 2 * LOG2_E * series + (values - values);  // the last keeps a NaN
}
