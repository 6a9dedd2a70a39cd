// A dropout mask is a hash of the seed and the place, so the backward pass makes it again and none is kept.

typedef struct {
    Int seed, threshold;  // a 32-bit draw below the threshold drops its value
    double scale;
} Dropout;

// SplitMix64's mixing step.
INLINE uint32_t stream_key(Dropout dropout, Int stream) {
    uint64_t x = (uint64_t)dropout.seed + (uint64_t)stream * 0x9e3779b97f4a7c15u;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x >> 32;
}

// Zero or the scale, for each place from `first` on in a stream. The mixing is MurmurHash3's.
INLINE Vec kept(Dropout dropout, uint32_t key, Int first) {
    const uint32_t step = 0x9e3779b9u;
    Bits x = key + (uint32_t)first * step + (Bits)lane_numbers() * step;
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return choose(x >= (uint32_t)dropout.threshold, all(dropout.scale), all(0));
}
