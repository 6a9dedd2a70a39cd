// A kernel is a function that does one item of work. Items are independent, so no result depends on who does which.

#define KERNEL(name, Type)                 \
    const Int name##_bytes = sizeof(Type); \
    void name(const Type *arguments, Int item, Int thread)

typedef void (*Kernel)(const void *arguments, Int item, Int thread);
typedef void (*Parallel)(void (*work)(void *), void *team, unsigned threads, unsigned flags);

typedef struct {
    Kernel kernel;
    const void *arguments;
    Int items, next_item, next_thread;
} Team;

#define FLUSH_TO_ZERO 0x8040

static void take_items(void *shared) {
    Team *team = shared;
    Int thread = __atomic_fetch_add(&team->next_thread, 1, __ATOMIC_RELAXED), item;
    unsigned usual = _mm_getcsr();
    _mm_setcsr(usual | FLUSH_TO_ZERO);  // arithmetic on subnormal numbers is many times slower
    while ((item = __atomic_fetch_add(&team->next_item, 1, __ATOMIC_RELAXED)) < team->items)
        team->kernel(team->arguments, item, thread);
    _mm_setcsr(usual);
}

// `parallel` starts torch's own OpenMP threads. A second pool would compete with them while they spin.
void run(Parallel parallel, Kernel kernel, const void *arguments, Int items, Int threads) {
    Team team = {kernel, arguments, items, 0, 0};
    if (threads > 1 && items > 1) parallel(take_items, &team, threads, 0);
    else take_items(&team);
}

// A matrix, of which each item takes some rows.
typedef struct {
    Int count, width, each;
} Rows;

#define FOR_OWN_ROWS(rows, row) \
    for (Int row = item * rows.each; row < lesser(rows.count, (item + 1) * rows.each); row++)

// Do something for each vector of a row. It has `left` values from `column` on, at `place` in the whole matrix.
// The statement is compiled twice, since whole vectors need no masks.
#define ALONG(rows, row, ...)                                                   \
    do {                                                                        \
        Int column = 0, place = row * rows.width, left = LANES;                 \
        for (; column + LANES <= rows.width; column += LANES, place += LANES) { \
            __VA_ARGS__;                                                        \
        }                                                                       \
        if ((left = rows.width - column)) {                                     \
            __VA_ARGS__;                                                        \
        }                                                                       \
    } while (0)
