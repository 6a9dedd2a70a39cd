// Layer norm, and RMS norm, which is the same but not `centred`.

typedef struct {
    Rows rows;
    Array values, weight, moments;  // a mean and one over the deviation, for each row
    Array bias, output;
    Int centred;
    double eps;
} Norm;

KERNEL(normalise, Norm) {
    const Norm a = *arguments;
    FOR_OWN_ROWS (a.rows, row) {
        Vec sum = all(0), squares = all(0);
        if (a.centred) ALONG(a.rows, row, sum += get(a.values, place, left));
        float mean = sum_of(sum) / a.rows.width;
        ALONG(a.rows, row, {
            Vec apart = choose(first_lanes(left), get(a.values, place, left) - mean, all(0));
            squares += apart * apart;
        });
        float factor = 1 / __builtin_sqrtf(sum_of(squares) / a.rows.width + (float)a.eps);
        ((float *)a.moments.at)[2 * row] = mean;
        ((float *)a.moments.at)[2 * row + 1] = factor;
        ALONG(a.rows, row, {
            Vec scaled = (get(a.values, place, left) - mean) * factor * get(a.weight, column, left);
            put(a.output, place, left, a.bias.at ? scaled + get(a.bias, column, left) : scaled);
        });
    }
}

typedef struct {
    Rows rows;
    Array values, weight, moments;
    Array output_grad, values_grad, shares;  // each item's share of the weight's gradient, and of the bias's
    Int centred;
} NormBackward;

KERNEL(normalise_backward, NormBackward) {
    const NormBackward a = *arguments;
    Int width = a.rows.width;
    Array of_weight = {(float *)a.shares.at + 2 * item * width, 0}, of_bias = {(float *)of_weight.at + width, 0};
    memset(of_weight.at, 0, 2 * width * sizeof(float));
    FOR_OWN_ROWS (a.rows, row) {
        float mean = ((float *)a.moments.at)[2 * row], factor = ((float *)a.moments.at)[2 * row + 1];
        Vec sum = all(0), aligned = all(0);
        ALONG(a.rows, row, {
            Vec grad = get(a.output_grad, place, left), weight = get(a.weight, column, left);
            Vec along = grad * (get(a.values, place, left) - mean) * factor;
            sum += grad * weight;
            aligned += along * weight;
            put(of_weight, column, left, get(of_weight, column, left) + along);
            put(of_bias, column, left, get(of_bias, column, left) + grad);
        });
        float shift = a.centred ? sum_of(sum) / width : 0, tilt = sum_of(aligned) / width * factor;
        ALONG(a.rows, row, {
            Vec grad = get(a.output_grad, place, left) * get(a.weight, column, left);
            put(a.values_grad, place, left, (grad - shift - (get(a.values, place, left) - mean) * tilt) * factor);
        });
    }
}
