// Dropout, activations and rotary positions, each in one pass over memory.

typedef struct {
    Rows rows;
    Array values, residual, output;
    Dropout dropout;
} Drop;

KERNEL(drop, Drop) {
    const Drop a = *arguments;
    FOR_OWN_ROWS (a.rows, row) {
        uint32_t key = stream_key(a.dropout, row);
        ALONG(a.rows, row, {
            Vec values = get(a.values, place, left);
            if (a.dropout.threshold) values *= kept(a.dropout, key, column);
            put(a.output, place, left, a.residual.at ? values + get(a.residual, place, left) : values);
        });
    }
}

enum { GELU, GELU_TANH, RELU, SILU };

// x * sigmoid(inner), where `rise` is the derivative of `inner`.
INLINE Vec gated(Vec x, Vec inner, Vec rise, int slope) {
    Ints positive = inner > 0;
    Vec small = two_to(choose(positive, -inner, inner) * LOG2_E, 0), large_share = 1 / (1 + small);
    Vec small_share = small * large_share, share = choose(positive, large_share, small_share);
    return slope ? share + x * rise * large_share * small_share : x * share;
}

// The activation, or its derivative.
INLINE Vec activated(Vec x, Int kind, int slope) {
    if (kind == RELU) return choose(x <= 0, all(0), slope ? all(1) : x);
    if (kind == SILU) return gated(x, x, all(1), slope);
    if (kind == GELU_TANH)
        return gated(x, x * (1.59576912f + 0.0713548163f * x * x), 1.59576912f + 0.214064449f * x * x, slope);
    // The normal distribution's tail, to 8e-8: formula 26.2.17 of Abramowitz and Stegun.
    Vec density = 0.39894228f * two_to(x * x * (-LOG2_E / 2), 0), t = 1 / (1 + 0.2316419f * larger(-x, x));
    Vec tail =
        density * t * (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
    Vec below = choose(x > 0, 1 - tail, tail);
    return slope ? below + x * density : x * below;
}

typedef struct {
    Rows rows;
    Array values, output_grad, output;  // given `output_grad`, the output is the gradient of the values
    Dropout dropout;
    Int kind;
} Activate;

INLINE void activate_as(const Activate a, Int item, Int kind, int slope) {
    FOR_OWN_ROWS (a.rows, row) {
        uint32_t key = stream_key(a.dropout, row);
        ALONG(a.rows, row, {
            Vec x = get(a.values, place, left);
            x = slope ? activated(x, kind, 1) * get(a.output_grad, place, left) : activated(x, kind, 0);
            put(a.output, place, left, a.dropout.threshold ? x * kept(a.dropout, key, column) : x);
        });
    }
}

KERNEL(activate, Activate) {
    const Activate *a = arguments;
    if (a->kind != GELU) activate_as(*a, item, a->kind, !!a->output_grad.at);
    else if (a->output_grad.at) activate_as(*a, item, GELU, 1);
    else activate_as(*a, item, GELU, 0);
}

typedef struct {
    Rows rows;
    Array values, turns, output;  // `turns` has a cosine and a sine for each pair in a head, for query, key and value
    Int head_size;
    double direction;
} Rotate;

KERNEL(rotate, Rotate) {
    const Rotate a = *arguments;
    Int size = a.head_size, part_width = a.rows.width / 3;
    Ints first_of_pair = (lane_numbers() & 1) == 0;
    FOR_OWN_ROWS (a.rows, row) {
        for (Int part = 3 * row; part < 3 * row + 3; part++) {
            for (Int column = 0; column < size; column += LANES) {
                Vec turn = get(a.turns, part * size + column, size - column), swapped = swap_neighbours(turn);
                Vec cosine = choose(first_of_pair, turn, swapped);
                Vec sine = choose(first_of_pair, -swapped, turn) * (float)a.direction;
                for (Int place = part * part_width + column; place < (part + 1) * part_width; place += size) {
                    Vec x = get(a.values, place, size - column);
                    put(a.output, place, size - column, x * cosine + swap_neighbours(x) * sine);
                }
            }
        }
    }
}
