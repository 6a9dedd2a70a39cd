// The three products of a linear layer. They read the fp32 weights where they lie, and add to gradients in place.
//
// A panel of the right matrix is packed into the second cache, and tiles of the left one's rows then pass over it.

#define TILE_ROWS 6
#define TILE_VECTORS (LANES / 4)
#define PANEL (TILE_VECTORS * LANES)
#define STRIP (3 * LANES)  // whole tiles and whole vectors
#define DEPTH 512          // words

// A matrix, or with `addresses` the fp32 rows of several, in any order.
typedef struct {
    Array array, addresses;
    Int pitch;
} Operand;

INLINE Array row_of(Operand operand, Int row) {
    if (operand.addresses.at) return (Array){((void **)operand.addresses.at)[row], 0};
    return (Array){(char *)operand.array.at + row * operand.pitch * (operand.array.half ? 2 : 4), operand.array.half};
}

typedef struct {
    Operand left, right, out;
    Array bias, left_sums, room;  // `left_sums` gets the sum of each row of a left matrix that is stored transposed
    Int rows, columns, depth, left_transposed, right_transposed, add, paired, rows_each, columns_each, room_each;
} Multiply;

typedef struct {
    Int first, count;
} Range;

// to[k][n] = source[k][n], and sums[n] += source[k][n]
INLINE void pack_upright(float *to, int vectors, Operand source, Range ks, Range ns, float *sums, int paired) {
    Vec totals[4] = {0};
    for (Int k = 0; k < ks.count; k += 1 + paired, to += vectors * LANES) {
        int has_second = paired && k + 1 < ks.count;
        Array first = row_of(source, ks.first + k), second = row_of(source, ks.first + k + has_second);
        Array ahead = row_of(source, ks.first + lesser(k + 16, ks.count - 1));
        Array second_ahead = row_of(source, ks.first + lesser(k + 17, ks.count - 1));
        UNROLLED_FOR (int v = 0; v < vectors; v++) {
            Int place = ns.first + v * LANES, left = greater(0, ns.count - v * LANES);
            fetch(ahead, place);
            if (paired) fetch(second_ahead, place);
            Vec one = get(first, place, left), other = has_second ? get(second, place, left) : all(0);
            AT(to + v * LANES) = paired ? in_pairs(one, other) : one;
            totals[v] += one + other;
        }
    }
    UNROLLED_FOR (int v = 0; v < vectors; v++)
        if (sums) AT(sums + v * LANES) += totals[v];
}

// to[k][n] = source[n][k]
INLINE void pack_turned(float *to, Operand source, Range ks, Range ns, int paired) {
    for (Int n = 0; n < PANEL; n += LANES) {
        for (Int k = 0; k < ks.count; k += LANES << paired) {
            Vec square[LANES];
            for (int line = 0; line < LANES; line++) {
                Int left = n + line < ns.count ? ks.count - k : 0, place = ks.first + k;
                Array row = row_of(source, ns.first + (left ? n + line : 0));
                fetch(row, place + 4 * LANES);
                square[line] = get(row, place, left);
                if (!paired) continue;
                fetch(row, place + 5 * LANES);
                square[line] = end_to_end(square[line], get(row, place + LANES, greater(0, left - LANES)));
            }
            transpose(square);
            for (int line = 0; line < LANES; line++) AT(to + ((k >> paired) + line) * PANEL + n) = square[line];
        }
    }
}

INLINE void multiply_tile(float *found, const float *left[TILE_ROWS], Int step, const float *panel, Int depth,
                          int paired) {
    Vec sums[TILE_ROWS * TILE_VECTORS];
    UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)
        UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++) sums[row * TILE_VECTORS + v] = all(0);
    Int k = 0;
    do {
        UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++) {
            Vec factor = all(left[row][k]), *own = sums + row * TILE_VECTORS;
            UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
                own[v] = multiply_add(own[v], AT(panel + v * LANES), factor, paired);
        }
        k += step;
        panel += PANEL;
    } while (--depth);
    UNROLLED_FOR (int row = 0; row < TILE_ROWS; row++)
        UNROLLED_FOR (int v = 0; v < TILE_VECTORS; v++)
            AT(found + row * PANEL + v * LANES) = sums[row * TILE_VECTORS + v];
}

INLINE void multiply_block(const Multiply *a, Range rows, Range columns, float *room, int paired) {
    float *panel = room, *sums = panel + DEPTH * PANEL, *strips = sums + a->rows_each;
    // A bf16 result is rounded once, so its partial sums wait here. Such an item has one panel, and no strips.
    Operand partial = {{strips, 0}, {0}, PANEL};
    Int pieces = (a->depth - 1) / (DEPTH << paired) + 1, each = round_up((a->depth - 1) / pieces + 1, 2 * LANES);
    int summing = a->left_sums.at && !columns.first, waits = a->out.array.half;
    if (summing) memset(sums, 0, a->rows_each * sizeof(float));
    for (Int k = 0; k < a->depth; k += each) {
        Range ks = {k, lesser(each, a->depth - k)};
        Int depth = words(ks.count, paired), last = k + each >= a->depth;
        for (Int row = 0; a->left_transposed && row < rows.count; row += STRIP) {
            Range own = {rows.first + row, rows.count - row};
            pack_upright(strips + row * depth, STRIP / LANES, a->left, ks, own, summing ? sums + row : 0, paired);
        }
        for (Int column = columns.first; column < columns.first + columns.count; column += PANEL) {
            Range ns = {column, lesser(PANEL, a->columns - column)};
            if (a->right_transposed) pack_turned(panel, a->right, ks, ns, paired);
            else pack_upright(panel, TILE_VECTORS, a->right, ks, ns, 0, paired);
            for (Int row = 0; row < rows.count; row += TILE_ROWS) {
                const float *left[TILE_ROWS];
                float found[TILE_ROWS * PANEL] __attribute__((aligned(64)));
                Int count = lesser(TILE_ROWS, rows.count - row), place = row % STRIP;
                for (int line = 0; line < TILE_ROWS; line++) {
                    Int own = rows.first + row + lesser(line, count - 1);
                    left[line] = a->left_transposed ? strips + (row - place) * depth + place + line
                                                    : (float *)row_of(a->left, own).at + (k >> paired);
                    for (Int n = 0; n < PANEL; n += 16) fetch(row_of(a->out, own), column + n);
                }
                multiply_tile(found, left, a->left_transposed ? STRIP : 1, panel, depth, paired);
                for (int line = 0; line < count; line++) {
                    Array out = row_of(a->out, rows.first + row + line), kept = row_of(partial, row + line);
                    for (Int n = 0; n < ns.count; n += LANES) {
                        Vec sum = AT(found + line * PANEL + n);
                        if (k && waits) sum += AT((float *)kept.at + n);
                        else if (k || a->add) sum += get(out, column + n, ns.count - n);
                        if (last && a->bias.at) sum += get(a->bias, column + n, ns.count - n);
                        if (!last && waits) AT((float *)kept.at + n) = sum;
                        else put(out, column + n, ns.count - n, sum);
                    }
                }
            }
        }
    }
    if (summing) memcpy((float *)a->left_sums.at + rows.first, sums, rows.count * sizeof(float));
}

// out = or += left @ right + bias. `rows_each` is a multiple of STRIP, and `columns_each` of PANEL.
KERNEL(multiply, Multiply) {
    const Multiply a = *arguments;
    Int across = (a.columns - 1) / a.columns_each + 1, row = item / across * a.rows_each,
        column = item % across * a.columns_each;
    Range rows = {row, lesser(a.rows_each, a.rows - row)},
          columns = {column, lesser(a.columns_each, a.columns - column)};
    float *room = (float *)a.room.at + thread * a.room_each;
    if (PAIRS && a.paired) multiply_block(&a, rows, columns, room, 1);
    else multiply_block(&a, rows, columns, room, 0);
}

const Int panel_columns = PANEL, multiplies_bf16 = PAIRS, multiplies_fp32 = AMD;
