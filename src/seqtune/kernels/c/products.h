// Small matrix products that stay in the first cache.
//
// They work on 32-bit words. A word is one float or, if `paired`, two bf16 that are neighbours in the sum.

#ifdef __SSE4A__  // only AMD has these instructions
#define AMD 1
#else
#define AMD 0
#endif

// Only AMD's instruction for pairs is faster than two multiplications in fp32.
#ifdef __AVX512BF16__
#define PAIRS AMD
#else
#define PAIRS 0
#endif

#define ROW_MULTIPLE 8
#define SUMS LANES  // half of the registers

typedef struct {
    float *at;
    Int pitch;  // words from one row to the next
} Matrix;

INLINE Matrix from(Matrix matrix, Int row, Int column) {
    return (Matrix){matrix.at + row * matrix.pitch + column, matrix.pitch};
}

INLINE Int words(Int count, int paired) { return (count + paired) >> paired; }

INLINE Vec multiply_add(Vec sum, Vec a, Vec b, int paired) {
#if PAIRS
    if (paired) return _mm512_dpbf16_ps(sum, (__m512bh)b, (__m512bh)a);
#endif
    return sum + a * b;
}

// Both vectors in bf16: the first in the lower half, or else lane by lane.
#if PAIRS
INLINE Vec end_to_end(Vec first, Vec second) { return (Vec)_mm512_cvtne2ps_pbh(second, first); }
INLINE Vec in_pairs(Vec first, Vec second) {
    Ints order = lane_numbers() * 0x10001 + (LANES << 16);
    return (Vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)end_to_end(first, second));
}
#else
INLINE Vec end_to_end(Vec first, Vec second) { __builtin_unreachable(); }
INLINE Vec in_pairs(Vec first, Vec second) { __builtin_unreachable(); }
#endif

INLINE void tile(Matrix out, const float *left, Int down, Int along, Matrix right, Int depth, int rows, int vectors,
                 int add, int paired) {
    Vec sums[SUMS];
    UNROLLED_FOR (int n = 0; n < rows * vectors; n++)
        sums[n] = add ? (Vec)AT(from(out, n / vectors, n % vectors * LANES).at) : all(0);
    do {
        UNROLLED_FOR (int n = 0; n < rows * vectors; n++)
            sums[n] = multiply_add(sums[n], all(left[n / vectors * down]), AT(right.at + n % vectors * LANES), paired);
        left += along;
        right.at += right.pitch;
    } while (--depth);
    UNROLLED_FOR (int n = 0; n < rows * vectors; n++) AT(from(out, n / vectors, n % vectors * LANES).at) = sums[n];
}

// out[row] = or += the sum over k of left[row * down + k * along] * right[k]
//
// Rows are rounded up to ROW_MULTIPLE and columns to LANES. `down` must be a constant, or registers run out.
INLINE void product(Matrix out, const float *left, Int down, Int along, Matrix right, Int rows, Int columns, Int depth,
                    int add, int paired) {
    rows = round_up(rows, ROW_MULTIPLE);
    for (Int column = 0; column < columns; column += 2 * LANES) {
        Matrix own = from(right, 0, column);
        Int row = 0;
        if (columns - column > LANES)
            for (; row < rows; row += SUMS / 2)
                tile(from(out, row, column), left + row * down, down, along, own, depth, SUMS / 2, 2, add, paired);
        for (; SUMS > ROW_MULTIPLE && rows - row > ROW_MULTIPLE; row += SUMS)
            tile(from(out, row, column), left + row * down, down, along, own, depth, SUMS, 1, add, paired);
        for (; row < rows; row += ROW_MULTIPLE)
            tile(from(out, row, column), left + row * down, down, along, own, depth, ROW_MULTIPLE, 1, add, paired);
    }
}

// Some columns of some rows of an array: one head of one sequence.
typedef struct {
    Array array;
    Int start, pitch, rows, columns;
} Part;

INLINE Vec get_part(Part part, Int row, Int column) {
    return get(part.array, part.start + row * part.pitch + column, part.columns - column);
}

// Copy a part as it is and transposed, where those matrices are given. Both are filled with zeros to whole vectors.
static void pack(Part part, Matrix upright, Matrix transposed, int paired) {
    for (Int row = 0; row < part.rows; row += LANES) {
        for (Int column = 0; column < part.columns; column += LANES) {
            Vec square[LANES];
            for (int n = 0; n < LANES; n++) square[n] = row + n < part.rows ? get_part(part, row + n, column) : all(0);
            for (int turned = 0; turned < 1 + !!transposed.at; turned++) {
                if (turned) transpose(square);
                else if (!upright.at) continue;
                Matrix to = turned ? from(transposed, column >> paired, row) : from(upright, row >> paired, column);
                if (PAIRS && paired)
                    for (int n = 0; n < LANES; n += 2) AT(from(to, n / 2, 0).at) = in_pairs(square[n], square[n + 1]);
                else
                    for (int n = 0; n < LANES; n++) AT(from(to, n, 0).at) = square[n];
            }
        }
    }
}

// Write `count` rows of a part from `first` on, each times `factors[row * step]`.
static void unpack(Part part, Int first, Int count, Matrix rows, const float *factors, Int step) {
    for (Int row = 0; row < count; row++)
        for (Int column = 0; column < part.columns; column += LANES)
            put(part.array, part.start + (first + row) * part.pitch + column, part.columns - column,
                AT(from(rows, row, column).at) * factors[row * step]);
}
