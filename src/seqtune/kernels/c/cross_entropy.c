// Cross-entropy over a vocabulary, in fp32 whatever the logits are.

typedef struct {
    Rows rows;
    Array logits, targets, sums;  // a row's largest logit, and the sum of exp(logit - largest) over all but its target
    Array losses, logits_grad;    // in the backward pass, `losses` holds their gradients
} CrossEntropy;

KERNEL(cross_entropy, CrossEntropy) {
    const CrossEntropy a = *arguments;
    FOR_OWN_ROWS (a.rows, row) {
        Int target = ((Int *)a.targets.at)[row];
        Vec tops = all(-INFINITE), sum = all(0);
        ALONG(a.rows, row, tops = larger(tops, choose(first_lanes(left), get(a.logits, place, left), tops)));
        float top = tops[0];
        for (int lane = 1; lane < LANES; lane++) top = tops[lane] > top ? tops[lane] : top;
        ALONG(a.rows, row, {
            Ints counted = first_lanes(left) & (lane_numbers() != (int32_t)(target - column));
            sum += choose(counted, two_to((get(a.logits, place, left) - top) * LOG2_E, 0), all(0));
        });
        float others = sum_of(sum), own = get(a.logits, row * a.rows.width + target, 1)[0] - top;
        ((float *)a.sums.at)[2 * row] = top;
        ((float *)a.sums.at)[2 * row + 1] = others;
        ((float *)a.losses.at)[row] = __builtin_log(others + __builtin_exp(own)) - own;
    }
}

KERNEL(cross_entropy_backward, CrossEntropy) {
    const CrossEntropy a = *arguments;
    FOR_OWN_ROWS (a.rows, row) {
        Int target = row * a.rows.width + ((Int *)a.targets.at)[row];
        float top = ((float *)a.sums.at)[2 * row], others = ((float *)a.sums.at)[2 * row + 1];
        float factor = ((float *)a.losses.at)[row] / (others + __builtin_expf(get(a.logits, target, 1)[0] - top));
        ALONG(a.rows, row,
              put(a.logits_grad, place, left, two_to((get(a.logits, place, left) - top) * LOG2_E, 0) * factor));
        // Taking one from its probability would lose the gradient of a token that is nearly certain.
        put(a.logits_grad, target, 1, all(-others * factor));
    }
}
