// Attention on a pack as it lies, in blocks, so that no table of scores is ever whole.
//
// A block of scores has a row for each key and a lane for each query. So softmax needs no sum across lanes.
// Scores are kept in base 2.

#define QUERIES (4 * LANES)
#define KEYS 64

typedef struct {
    Array queries, keys, output, log_sums;  // `keys` ends in keys and values. `log_sums` is (heads, query rows).
    Array offsets, key_offsets;
    Array bias;  // (heads, 2 * reach), by query position less key position, from -reach
    Array room;  // `room_each` words for each thread
    Array output_grad, queries_grad, keys_grad, bias_grad;  // the last has a `bias` for each sequence
    Int query_rows, query_width, key_width, heads, heads_each, size, reach, room_each;
    Int before, after;  // the farthest key that a query sees, on each side
    double scale;
    Dropout dropout;
} Attention;

// One head of one sequence.
typedef struct {
    Part query, key, value, output;
    Array log_sums;
    float *bias, *bias_grad, *room;
    Int before, after;
    float scale;
    Dropout dropout;
    uint32_t dropout_key;
} Head;

static Head find_head(const Attention *a, Int sequence, Int head, Int thread) {
    const Int *at = (Int *)a->offsets.at + sequence, *key_at = (Int *)a->key_offsets.at + sequence;
    Int size = a->size, width = a->heads * size, number = sequence * a->heads + head;
    Int queries = at[1] - at[0], keys = key_at[1] - key_at[0], keys_end = (key_at[0] + 1) * a->key_width;
    return (Head){
        .query = {a->queries, at[0] * a->query_width + head * size, a->query_width, queries, size},
        .key = {a->keys, keys_end - 2 * width + head * size, a->key_width, keys, size},
        .value = {a->keys, keys_end - width + head * size, a->key_width, keys, size},
        .output = {a->output, at[0] * width + head * size, width, queries, size},
        .log_sums = {(float *)a->log_sums.at + head * a->query_rows + at[0], 0},
        .bias = a->bias.at ? (float *)a->bias.at + (2 * head + 1) * a->reach : 0,
        .bias_grad = a->bias_grad.at ? (float *)a->bias_grad.at + (2 * number + 1) * a->reach : 0,
        .room = (float *)a->room.at + thread * a->room_each,
        .before = a->before,
        .after = a->after,
        .scale = a->scale,
        .dropout = a->dropout,
        .dropout_key = stream_key(a->dropout, number),
    };
}

INLINE Part within(Array array, Part like) { return (Part){array, like.start, like.pitch, like.rows, like.columns}; }

INLINE Matrix take(Head *head, Int rows, Int columns) {
    Matrix matrix = {head->room, round_up(columns, LANES)};
    head->room += round_up(rows, LANES) * matrix.pitch;
    return matrix;
}

INLINE Matrix take_upright(Head *head, Part part) { return take(head, part.rows, part.columns); }

// An odd number of vectors keeps its rows from competing for a few sets of the cache.
INLINE Matrix take_transposed(Head *head, Part part) {
    return take(head, part.columns, round_up(part.rows, LANES) | LANES);
}

INLINE void clear(Matrix matrix, Int rows) {
    memset(matrix.at, 0, round_up(rows, LANES) * matrix.pitch * sizeof(float));
}

typedef struct {
    Int query, queries, key, keys;  // the first and how many, of each
} Block;

#define FOR_KEY_BLOCKS(head, block, first_query)                                                                       \
    for (Block block = {first_query, lesser(QUERIES, head.query.rows - first_query),                                   \
                        greater(0, first_query - head.before) & -ROW_MULTIPLE};                                        \
         (block.keys = lesser(KEYS, lesser(head.key.rows, block.query + block.queries + head.after) - block.key)) > 0; \
         block.key += KEYS)

// out = left.T @ right. Each size of word has one copy of each product.
static __attribute__((noinline)) void by_transpose(Matrix out, Matrix left, Matrix right, Int rows, Int columns,
                                                   Int depth, int add, int paired) {
    if (PAIRS && paired) product(out, left.at, 1, left.pitch, right, rows, columns, words(depth, 1), add, 1);
    else product(out, left.at, 1, left.pitch, right, rows, columns, depth, add, 0);
}

// out += block @ right
static __attribute__((noinline)) void add_by_block(Matrix out, const float *block, Matrix right, Int rows, Int columns,
                                                   Int depth, int paired) {
    if (PAIRS && paired) product(out, block, QUERIES / 2, 1, right, rows, columns, words(depth, 1), 1, 1);
    else product(out, block, QUERIES, 1, right, rows, columns, depth, 1, 0);
}

// Bias and mask a block of query-key products, which stay unscaled. Its rows are filled up with keys that none sees.
static void adjust(const Head *head, Block block, Matrix scores) {
    Int nearest = block.query - block.key - block.keys + 1, farthest = block.query + block.queries - 1 - block.key;
    int masked = farthest > head->before || -nearest > head->after;
    for (Int row = head->bias || masked ? 0 : block.keys; row < round_up(block.keys, ROW_MULTIPLE); row++) {
        for (Int lane = 0; lane < block.queries; lane += LANES) {
            float *score = from(scores, row, lane).at;
            Int distance = block.query + lane - block.key - row;
            Ints each = lane_numbers() + (int32_t)distance;
            if (head->bias) AT(score) += AT(head->bias + distance) * (1 / head->scale);
            Ints seen = (each <= (int32_t)head->before) & (-each <= (int32_t)head->after);
            AT(score) = row < block.keys ? choose(seen, AT(score), all(-INFINITE)) : all(-INFINITE);
        }
    }
}

INLINE Vec kept_weights(const Head *head, Block block, Int row, Int lane) {
    return kept(head->dropout, head->dropout_key, (block.key + row) * head->query.rows + block.query + lane);
}

INLINE void forward(Head head, int paired) {
    const Matrix none = {0};
    Int size = head.query.columns;
    float scale = head.scale * LOG2_E;
    Matrix query_t = take_transposed(&head, head.query), key_t = take_transposed(&head, head.key);
    Matrix value = take_upright(&head, head.value), mixed = take(&head, QUERIES, size),
           scores = take(&head, KEYS, QUERIES);
    pack(head.query, none, query_t, paired);
    pack(head.key, none, key_t, paired);
    pack(head.value, value, none, paired);

    for (Int first = 0; first < head.query.rows; first += QUERIES) {
        Int count = lesser(QUERIES, head.query.rows - first);
        float tops[QUERIES], sums[QUERIES], factors[QUERIES];
        for (Int lane = 0; lane < QUERIES; lane += LANES) AT(tops + lane) = all(-3e38f), AT(sums + lane) = all(0);
        int begun = 0;
        FOR_KEY_BLOCKS (head, block, first) {
            by_transpose(scores, from(key_t, 0, block.key), from(query_t, 0, first), block.keys, count, size, 0,
                         paired);
            adjust(&head, block, scores);
            for (Int lane = 0; lane < count; lane += LANES) {
                float *score = scores.at + lane;
                Vec top = all(-INFINITE), odd_top = top, sum = all(0);
                for (Int row = 0; row < block.keys; row += 2) {
                    top = larger(top, AT(score + row * QUERIES));
                    odd_top = larger(odd_top, AT(score + (row + 1) * QUERIES));
                }
                top = larger(AT(tops + lane), larger(top, odd_top) * scale);
                for (Int row = 0; row < block.keys; row += 2) {
                    Vec even = two_to(AT(score + row * QUERIES) * scale - top, paired);
                    Vec odd = two_to(AT(score + (row + 1) * QUERIES) * scale - top, paired);
                    sum += even + odd;
                    if (head.dropout.threshold) {
                        even *= kept_weights(&head, block, row, lane);
                        odd *= kept_weights(&head, block, row + 1, lane);
                    }
                    if (paired) AT(score + row / 2 * QUERIES) = in_pairs(even, odd);
                    else AT(score + row * QUERIES) = even, AT(score + (row + 1) * QUERIES) = odd;
                }
                // What earlier keys gave was measured against a lower top.
                AT(factors + lane) = two_to(AT(tops + lane) - top, 0);
                AT(sums + lane) = AT(sums + lane) * AT(factors + lane) + sum;
                AT(tops + lane) = top;
            }
            for (Int row = 0; begun && row < count; row++)
                for (Int column = 0; column < size; column += LANES) AT(from(mixed, row, column).at) *= factors[row];
            by_transpose(mixed, scores, from(value, block.key >> paired, 0), count, size, block.keys, begun, paired);
            begun = 1;
        }
        for (Int lane = 0; lane < count; lane += LANES) {
            AT(factors + lane) = 1 / AT(sums + lane);
            put(head.log_sums, first + lane, count - lane, AT(tops + lane) + log_two(AT(sums + lane)));
        }
        unpack(head.output, first, count, mixed, factors, 1);
    }
}

// Each query's output times its gradient.
static void project_gradients(Part output, Part output_grad, Int first, Int count, float *found) {
    for (Int row = 0; row < QUERIES; row++) {
        Vec sum = all(0);
        for (Int column = 0; row < count && column < output.columns; column += LANES)
            sum += get_part(output, first + row, column) * get_part(output_grad, first + row, column);
        found[row] = sum_of(sum);
    }
}

// Two rows of a block, as `add_by_block` reads them.
INLINE void put_rows(float *block, Int row, Int lane, Vec even, Vec odd, int paired) {
    if (paired) {
        Vec both = end_to_end(even, odd);
        memcpy(block + (row * QUERIES + lane) / 2, &both, sizeof both / 2);
        memcpy(block + ((row + 1) * QUERIES + lane) / 2, (float *)&both + LANES / 2, sizeof both / 2);
    } else {
        AT(block + row * QUERIES + lane) = even;
        AT(block + (row + 1) * QUERIES + lane) = odd;
    }
}

INLINE void backward(Head head, const Attention *a, int paired) {
    const Matrix none = {0};
    Int size = head.query.columns;
    float scale = head.scale * LOG2_E;
    Part output_grad = within(a->output_grad, head.output);
    Matrix query = take_upright(&head, head.query), query_t = take_transposed(&head, head.query);
    Matrix grad = take_upright(&head, head.query), grad_t = take_transposed(&head, head.query);
    Matrix key = take_upright(&head, head.key), key_t = take_transposed(&head, head.key);
    Matrix value_t = take_transposed(&head, head.key), query_grad = take(&head, QUERIES, size);
    Matrix key_grad = take_upright(&head, head.key), value_grad = take_upright(&head, head.key);
    Matrix scores = take(&head, KEYS, QUERIES), slopes = take(&head, KEYS, QUERIES);
    // Pairs of keys take the place of the slopes, but pairs of queries need room of their own.
    float *weight_rows = paired ? take(&head, KEYS / 2, QUERIES).at : scores.at;
    float *slope_rows = paired ? take(&head, KEYS / 2, QUERIES).at : slopes.at;
    pack(head.query, query, query_t, paired);
    pack(output_grad, grad, grad_t, paired);
    pack(head.key, key, key_t, paired);
    pack(head.value, none, value_t, paired);
    clear(key_grad, head.key.rows);
    clear(value_grad, head.key.rows);

    for (Int first = 0; first < head.query.rows; first += QUERIES) {
        Int count = lesser(QUERIES, head.query.rows - first);
        float projections[QUERIES];
        project_gradients(head.output, output_grad, first, count, projections);
        clear(query_grad, count);
        FOR_KEY_BLOCKS (head, block, first) {
            by_transpose(scores, from(key_t, 0, block.key), from(query_t, 0, first), block.keys, count, size, 0,
                         paired);
            by_transpose(slopes, from(value_t, 0, block.key), from(grad_t, 0, first), block.keys, count, size, 0,
                         paired);
            adjust(&head, block, scores);
            for (Int lane = 0; lane < count; lane += LANES) {
                Vec log_sum =
                    choose(first_lanes(count - lane), get(head.log_sums, first + lane, count - lane), all(INFINITE));
                Vec projection = AT(projections + lane);
                for (Int row = 0; row < round_up(block.keys, ROW_MULTIPLE); row += 2) {
                    Vec weight[2], slope[2];
                    UNROLLED_FOR (int n = 0; n < 2; n++) {
                        Vec whole = two_to(AT(scores.at + (row + n) * QUERIES + lane) * scale - log_sum, paired);
                        weight[n] = head.dropout.threshold ? whole * kept_weights(&head, block, row + n, lane) : whole;
                        slope[n] = weight[n] * AT(slopes.at + (row + n) * QUERIES + lane) - whole * projection;
                        if (head.bias_grad) AT(head.bias_grad + first + lane - block.key - row - n) += slope[n];
                    }
                    put_rows(weight_rows, row, lane, weight[0], weight[1], paired);
                    put_rows(slope_rows, row, lane, slope[0], slope[1], paired);
                    if (paired) AT(slopes.at + row / 2 * QUERIES + lane) = in_pairs(slope[0], slope[1]);
                }
            }
            add_by_block(from(value_grad, block.key, 0), weight_rows, from(grad, first >> paired, 0), block.keys, size,
                         count, paired);
            add_by_block(from(key_grad, block.key, 0), slope_rows, from(query, first >> paired, 0), block.keys, size,
                         count, paired);
            by_transpose(query_grad, slopes, from(key, block.key >> paired, 0), count, size, block.keys, 1, paired);
        }
        unpack(within(a->queries_grad, head.query), first, count, query_grad, &head.scale, 0);
    }
    unpack(within(a->keys_grad, head.key), 0, head.key.rows, key_grad, &head.scale, 0);
    unpack(within(a->keys_grad, head.value), 0, head.key.rows, value_grad, &(float){1}, 0);
}

// An item is some neighbouring heads of one sequence, so that two threads seldom write to one line of the cache.
KERNEL(attend, Attention) {
    const Attention *a = arguments;
    Int groups = (a->heads + a->heads_each - 1) / a->heads_each, first = item % groups * a->heads_each;
    for (Int number = first; number < lesser(a->heads, first + a->heads_each); number++) {
        Head head = find_head(a, item / groups, number, thread);
        if (PAIRS && a->queries.half) a->output_grad.at ? backward(head, a, 1) : forward(head, 1);
        else a->output_grad.at ? backward(head, a, 0) : forward(head, 0);
    }
}
