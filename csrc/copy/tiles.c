/* Runs a plan, in two-dimensional tiles that threads take from a shared supply.

   A tile is gathered into a buffer if the cast cannot read it where it lies, cast, and scattered
   from a second buffer if the cast cannot write it in place. The buffers stay in the cache, so
   memory sees one pass. */
#include <stdlib.h>
#include <string.h>

#include "copy/copy.h"
#include "copy/packed.h"
#include "copy/plan.h"
#include "copy/pool.h"

enum {
    LINE = 64,
    TILE_BYTES = 8 << 10,             /* of a buffered tile */
    TRANSPOSED_TILE_BYTES = 32 << 10, /* larger, as it must be long both ways */
    SHARE_BYTES = 256 << 10,          /* what a thread takes at a time */
    BYTES_PER_THREAD = 1 << 20,       /* read plus written: less does not pay for waking one */
    SCRATCH_BUDGET = 640 << 10,       /* over all threads */
    STACK_SCRATCH = 2 << 10,
    SHORT_ROW = 32 /* items; shorter rows are not worth a call to the cast each */
};

typedef struct job {
    const ndp_plan *plan;
    ndp_axis rows, columns; /* the two axes that tiles span */
    int64_t tile_rows, tile_columns;
    bool gather, scatter;
    int64_t gather_bytes, scratch_bytes; /* of each thread */
    char *scratch;

    /* The plan's axes, with those two counted in tiles. Columns are last. */
    ndp_axis axes[NDP_MAX_DIMS + 2];
    int ndim, row_axis;
    int64_t tiles, share;

    _Atomic int64_t next;
    atomic_bool failed;
    uint64_t misfit;
} job;

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t divide_up(int64_t a, int64_t b) { return a <= b ? 1 : (a - 1) / b + 1; }
static int64_t whole_lines(int64_t bytes) { return (bytes + LINE - 1) & -(int64_t)LINE; }

static bool cast_tile(const ndp_cast *cast, const ndp_grid *out, const ndp_grid *in, int64_t rows,
                      int64_t columns, uint64_t *misfit) {
    if (in->row_step == columns * cast->from_size && out->row_step == columns * cast->to_size)
        return ndp_cast_run(cast, out->data, in->data, rows * columns, misfit);
    for (int64_t row = 0; row < rows; row++)
        if (!ndp_cast_run(cast, out->data + row * out->row_step, in->data + row * in->row_step,
                          columns, misfit))
            return false;
    return true;
}

static bool copy_tile(const job *job, char *scratch, int64_t to_start, int64_t from_start,
                      int64_t rows, int64_t columns, uint64_t *misfit) {
    const ndp_side *to = &job->plan->to, *from = &job->plan->from;
    const ndp_cast *cast = &job->plan->cast;
    const ndp_loops *loops = cast->loops;

    ndp_grid values = {scratch, columns * from->size, from->size};
    if (from->packed_bits) {
        const ndp_packed_grid source = {from->data, from->packed_bits, from_start,
                                        job->rows.from_step, job->columns.from_step};
        ndp_unpack(loops, &values, &source, rows, columns);
    } else {
        const ndp_grid source = {from->data + from_start, job->rows.from_step,
                                 job->columns.from_step};
        if (job->gather)
            loops->move(&values, &source, rows, columns, from->size);
        else
            values = source;
    }

    if (job->scatter) {
        const ndp_grid results = {scratch + job->gather_bytes, columns * to->size, to->size};
        if (!cast_tile(cast, &results, &values, rows, columns, misfit)) return false;
        values = results;
    }

    if (to->packed_bits) {
        const ndp_packed_grid target = {to->data, to->packed_bits, to_start, job->rows.to_step,
                                        job->columns.to_step};
        ndp_pack(loops, &target, &values, rows, columns);
        return true;
    }
    const ndp_grid target = {to->data + to_start, job->rows.to_step, job->columns.to_step};
    if (cast->count && !job->scatter)
        return cast_tile(cast, &target, &values, rows, columns, misfit);
    loops->move(&target, &values, rows, columns, to->size);
    return true;
}

static bool copy_tiles(const job *job, char *scratch, int64_t first, int64_t count,
                       uint64_t *misfit) {
    const int last = job->ndim - 1;
    int64_t index[NDP_MAX_DIMS + 2], to = job->plan->to.start, from = job->plan->from.start;
    for (int i = last; i >= 0; i--) {
        const ndp_axis *axis = &job->axes[i];
        index[i] = first ? first % axis->extent : 0;
        if (first) first /= axis->extent;
        to += index[i] * axis->to_step;
        from += index[i] * axis->from_step;
    }
    for (;;) {
        const int64_t rows = job->rows.extent - index[job->row_axis] * job->tile_rows;
        const int64_t columns = job->columns.extent - index[last] * job->tile_columns;
        if (!copy_tile(job, scratch, to, from, smaller(rows, job->tile_rows),
                       smaller(columns, job->tile_columns), misfit))
            return false;
        if (--count == 0) return true;
        int i = last;
        for (; index[i] == job->axes[i].extent - 1; index[i--] = 0) {
            to -= index[i] * job->axes[i].to_step;
            from -= index[i] * job->axes[i].from_step;
        }
        index[i]++;
        to += job->axes[i].to_step;
        from += job->axes[i].from_step;
    }
}

static void work(void *context, int seat) {
    job *job = context;
    char *scratch = job->scratch + seat * job->scratch_bytes;
    const uint64_t mode = ndp_enter_default_float_mode();
    uint64_t misfit;
    for (;;) {
        const int64_t first =
            atomic_fetch_add_explicit(&job->next, job->share, memory_order_relaxed);
        if (first >= job->tiles || job->failed) break;
        const int64_t count = smaller(job->share, job->tiles - first);
        if (!copy_tiles(job, scratch, first, count, &misfit) &&
            !atomic_exchange(&job->failed, true))
            job->misfit = misfit;
    }
    ndp_leave_default_float_mode(mode);
}

/* The axis to pair with the innermost, or -1 if there is no other. */
static int choose_row_axis(const ndp_plan *plan, bool *transposed) {
    const int last = plan->ndim - 1;
    const ndp_axis *axes = plan->axes;
    int nearest = last;
    for (int i = last - 1; i >= 0; i--)
        if (axes[i].from_step && llabs(axes[i].from_step) < llabs(axes[nearest].from_step))
            nearest = i;
    *transposed = nearest != last;
    const int row = *transposed ? nearest : last - 1;
    if (row < 0 || axes[row].extent * axes[last].extent >= SHORT_ROW) return row;
    /* Such tiny tiles would be all overhead. */
    int longest = row;
    for (int i = last - 1; i >= 0 && axes[longest].extent < SHORT_ROW; i--)
        if (axes[i].extent > axes[longest].extent) longest = i;
    *transposed = *transposed && longest == row;
    return longest;
}

static void choose_buffers(job *job, bool transposed) {
    const ndp_plan *plan = job->plan;
    const ndp_axis *rows = &job->rows, *columns = &job->columns;
    const bool casts = plan->cast.count > 0;
    const bool short_rows = casts && rows->extent > 1 && columns->extent < SHORT_ROW;
    const bool reads_in_place =
        columns->from_step == plan->from.size &&
        (!short_rows || rows->from_step == columns->extent * plan->from.size);
    const bool writes_in_place = columns->to_step == plan->to.size &&
                                 (!short_rows || rows->to_step == columns->extent * plan->to.size);
    /* Long rows a power of two apart evict each other, so a large transpose is buffered too. */
    const bool thrashes = transposed && smaller(rows->extent, columns->extent) > 4 &&
                          rows->extent * columns->extent * plan->to.size > TRANSPOSED_TILE_BYTES;
    job->gather =
        plan->from.packed_bits || thrashes || ((casts || plan->to.packed_bits) && !reads_in_place);
    job->scatter = casts && (plan->to.packed_bits || !writes_in_place);
}

static void choose_tile(job *job, bool transposed) {
    const ndp_side *to = &job->plan->to, *from = &job->plan->from;
    const int64_t buffered = job->gather * from->size + job->scatter * to->size;
    int64_t rows = job->rows.extent, columns = job->columns.extent;
    const bool thin = smaller(rows, columns) <= 4;
    const int64_t bytes = transposed && !thin                             ? TRANSPOSED_TILE_BYTES
                          : buffered || columns < SHORT_ROW || transposed ? TILE_BYTES
                                                                          : SHARE_BYTES;
    const int64_t size = buffered ? buffered : larger(to->size, from->size);
    if (rows * columns * size > bytes) {
        /* Powers of two keep vector loops whole, and packed tiles on byte boundaries. */
        const int scale = 63 - __builtin_clzll((uint64_t)(bytes / size));
        const int64_t items = INT64_C(1) << scale;
        const int64_t tall = transposed ? smaller(rows, INT64_C(1) << scale / 2) : 1;
        columns = smaller(columns, items / tall & -(int64_t)16);
        rows = smaller(rows, items / columns);
        if (rows < job->rows.extent && rows > LINE) rows &= -(int64_t)LINE;
    }
    job->tile_rows = rows;
    job->tile_columns = columns;
    job->gather_bytes = whole_lines(job->gather * rows * columns * from->size);
    job->scratch_bytes = job->gather_bytes + whole_lines(job->scatter * rows * columns * to->size);
}

static ndp_axis in_tiles(ndp_axis axis, int64_t length) {
    if (length == axis.extent) return (ndp_axis){1, 0, 0};
    return (ndp_axis){divide_up(axis.extent, length), axis.to_step * length,
                      axis.from_step * length};
}

static void lay_out(job *job, const ndp_plan *plan) {
    bool transposed;
    const int row = choose_row_axis(plan, &transposed);
    job->plan = plan;
    job->columns = plan->axes[plan->ndim - 1];
    job->rows = row < 0 ? (ndp_axis){1, 0, 0} : plan->axes[row];
    choose_buffers(job, transposed);
    choose_tile(job, transposed);

    job->ndim = row < 0 ? 2 : plan->ndim;
    job->row_axis = row < 0 ? 0 : row;
    job->tiles = 1;
    for (int i = 0; i < job->ndim; i++) {
        job->axes[i] = i == job->row_axis   ? in_tiles(job->rows, job->tile_rows)
                       : i == job->ndim - 1 ? in_tiles(job->columns, job->tile_columns)
                                            : plan->axes[i];
        job->tiles *= job->axes[i].extent;
    }
}

/* Whether two tiles might write one byte. They cannot if each row of each starts on a byte. */
static bool tiles_share_bytes(const ndp_plan *plan) {
    const int bits = plan->to.packed_bits, last = plan->ndim - 1;
    if (!bits) return false;
    int64_t starts = plan->to.start;
    for (int i = 0; i < last; i++) starts |= plan->axes[i].to_step;
    return plan->axes[last].to_step != 1 || (starts & 7) * bits % 8 != 0;
}

static int choose_threads(const job *job) {
    const ndp_plan *plan = job->plan;
    int64_t threads =
        smaller(plan->count * (plan->to.size + plan->from.size) / BYTES_PER_THREAD, job->tiles);
    if (threads < 2 || tiles_share_bytes(plan)) return 1;
    if (job->scratch_bytes) threads = smaller(threads, SCRATCH_BUDGET / job->scratch_bytes);
    return (int)smaller(threads, ndp_get_num_threads());
}

static bool run_job(job *job, int threads) {
    const int64_t tile_bytes =
        job->tile_rows * job->tile_columns * larger(job->plan->to.size, job->plan->from.size);
    job->share = threads == 1 ? job->tiles : divide_up(SHARE_BYTES, tile_bytes);
    atomic_init(&job->next, 0);
    atomic_init(&job->failed, false);
    ndp_pool_run(work, job, threads);
    return !job->failed;
}

ndp_status ndp_plan_run(const ndp_plan *plan, uint64_t *misfit) {
    job job;
    lay_out(&job, plan);
    const int threads = choose_threads(&job);
    _Alignas(LINE) char stack[STACK_SCRATCH];
    char *heap = NULL;
    job.scratch = stack;
    if (threads * job.scratch_bytes > STACK_SCRATCH) {
        heap = malloc((size_t)(threads * job.scratch_bytes + LINE));
        if (!heap) return NDP_MEMORY_ERROR;
        job.scratch = heap + (-(uintptr_t)heap & (LINE - 1));
    }
    /* After a failure one thread goes again, so that the misfit reported is always the same. */
    const bool done = run_job(&job, threads) || (threads > 1 && run_job(&job, 1));
    free(heap);
    if (done) return NDP_OK;
    *misfit = job.misfit;
    return NDP_OVERFLOW_ERROR;
}
