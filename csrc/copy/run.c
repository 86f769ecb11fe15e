/* Runs a plan, tile by tile. Threads take tiles from a shared supply. A tile's buffers stay in the
   cache, so however many steps it takes, memory sees one pass. */
#include <stdlib.h>
#include <string.h>

#include "copy/copy.h"
#include "copy/packed.h"
#include "copy/pool.h"
#include "copy/rows.h"
#include "copy/tiling.h"
#include "core/memory.h"

enum {
    SHARE_BYTES = 256 << 10,    /* what a thread takes at a time */
    BYTES_PER_THREAD = 2 << 20, /* read plus written: less may not pay for waking one */
    SCRATCH_BUDGET = 640 << 10, /* over all threads */
    STACK_SCRATCH = 2 << 10
};

typedef struct job {
    const ndp_plan *plan;
    ndp_tiling tiling;
    char *scratch;
    int64_t share; /* in tiles */
    _Atomic int64_t next;
    atomic_bool failed;
} job;

static bool copy_tile(const job *job, char *scratch, int64_t to_start, int64_t from_start,
                      int64_t rows, int64_t columns, uint64_t *misfit) {
    const ndp_plan *plan = job->plan;
    const ndp_tiling *tiling = &job->tiling;
    const ndp_side *to = &plan->to, *from = &plan->from;
    const ndp_loops *loops = plan->cast.loops;

    ndp_grid values = {scratch, columns * from->size, from->size};
    if (from->packed_bits) {
        const ndp_packed_grid source = {from->data, from->packed_bits, from_start,
                                        tiling->rows.from_step, tiling->columns.from_step};
        ndp_unpack(loops, &values, &source, rows, columns);
    } else {
        const ndp_grid source = {from->data + from_start, tiling->rows.from_step,
                                 tiling->columns.from_step};
        if (tiling->gather)
            loops->move(&values, &source, rows, columns, from->size);
        else
            values = source;
    }
    const unsigned reads = tiling->gather ? 0 : NDP_READS_MEMORY;

    if (tiling->scatter) {
        const ndp_grid results = {scratch + tiling->gather_bytes, columns * to->size, to->size};
        if (!ndp_copy_rows(plan, results, values, rows, columns, reads, misfit)) return false;
        values = results;
    }

    if (to->packed_bits) {
        const ndp_packed_grid target = {to->data, to->packed_bits, to_start, tiling->rows.to_step,
                                        tiling->columns.to_step};
        ndp_pack(loops, &target, &values, rows, columns);
        return true;
    }
    const ndp_grid target = {to->data + to_start, tiling->rows.to_step, tiling->columns.to_step};
    if (!tiling->scatter && target.column_step == to->size && values.column_step == from->size)
        return ndp_copy_rows(plan, target, values, rows, columns, reads | NDP_WRITES_MEMORY,
                             misfit);
    loops->move(&target, &values, rows, columns, to->size);
    return true;
}

static bool copy_tiles(const job *job, char *scratch, int64_t first, int64_t count,
                       uint64_t *misfit) {
    const ndp_tiling *tiling = &job->tiling;
    const ndp_axis *axes = tiling->axes;
    const int last = tiling->ndim - 1;
    int64_t index[NDP_MAX_DIMS + 2], to = job->plan->to.start, from = job->plan->from.start;
    for (int i = last; i >= 0; i--) {
        index[i] = first ? first % axes[i].extent : 0;
        if (first) first /= axes[i].extent;
        to += index[i] * axes[i].to_step;
        from += index[i] * axes[i].from_step;
    }
    for (;;) {
        const int64_t rows = tiling->rows.extent - index[tiling->row_axis] * tiling->tile_rows;
        const int64_t columns = tiling->columns.extent - index[last] * tiling->tile_columns;
        if (!copy_tile(job, scratch, to, from, ndp_min(rows, tiling->tile_rows),
                       ndp_min(columns, tiling->tile_columns), misfit))
            return false;
        if (--count == 0) return true;
        int i = last;
        for (; index[i] == axes[i].extent - 1; index[i--] = 0) {
            to -= index[i] * axes[i].to_step;
            from -= index[i] * axes[i].from_step;
        }
        index[i]++;
        to += axes[i].to_step;
        from += axes[i].from_step;
    }
}

static void work(void *context, int seat) {
    job *job = context;
    char *scratch = job->scratch + seat * job->tiling.scratch_bytes;
    const uint64_t mode = ndp_enter_default_float_mode();
    uint64_t misfit;
    while (!job->failed) {
        const int64_t first =
            atomic_fetch_add_explicit(&job->next, job->share, memory_order_relaxed);
        const int64_t count = ndp_min(job->share, job->tiling.tiles - first);
        if (count <= 0) break;
        if (!copy_tiles(job, scratch, first, count, &misfit)) job->failed = true;
    }
    ndp_leave_default_float_mode(mode);
}

static bool run_alone(job *job, uint64_t *misfit) {
    const uint64_t mode = ndp_enter_default_float_mode();
    const bool fits = copy_tiles(job, job->scratch, 0, job->tiling.tiles, misfit);
    ndp_leave_default_float_mode(mode);
    return fits;
}

static bool run_shared(job *job, int threads) {
    const int64_t tile_bytes = job->tiling.tile_rows * job->tiling.tile_columns *
                               ndp_max(job->plan->to.size, job->plan->from.size);
    job->share = ndp_max(1, SHARE_BYTES / tile_bytes);
    atomic_init(&job->next, 0);
    atomic_init(&job->failed, false);
    ndp_pool_run(work, job, threads);
    return !job->failed;
}

static int choose_threads(const ndp_plan *plan, const ndp_tiling *tiling) {
    int64_t threads = ndp_min(plan->traffic / BYTES_PER_THREAD, tiling->tiles);
    if (threads < 2 || ndp_tiles_share_bytes(plan)) return 1;
    if (tiling->scratch_bytes) threads = ndp_min(threads, SCRATCH_BUDGET / tiling->scratch_bytes);
    return (int)ndp_min(threads, ndp_get_num_threads());
}

/* The commonest copy, and one for which tiling would be much of the cost. */
static bool run_whole(const ndp_plan *plan, uint64_t *misfit) {
    char *out = plan->to.data + plan->to.start;
    const char *in = plan->from.data + plan->from.start;
    if (!plan->cast.count) {
        memcpy(out, in, (size_t)(plan->count * plan->to.size));
        return true;
    }
    const uint64_t mode = ndp_enter_default_float_mode();
    const bool fits = ndp_cast_run(&plan->cast, out, in, plan->count, misfit);
    ndp_leave_default_float_mode(mode);
    return fits;
}

ndp_status ndp_plan_run(const ndp_plan *plan, uint64_t *misfit) {
    if (plan->pace == NDP_CACHED && ndp_plan_is_run(plan))
        return run_whole(plan, misfit) ? NDP_OK : NDP_OVERFLOW_ERROR;
    job job;
    job.plan = plan;
    ndp_tiling_init(&job.tiling, plan);
    const int threads = choose_threads(plan, &job.tiling);
    const int64_t scratch_bytes = threads * job.tiling.scratch_bytes;
    _Alignas(NDP_LINE) char stack[STACK_SCRATCH];
    char *heap = NULL;
    job.scratch = stack;
    if (scratch_bytes > STACK_SCRATCH) {
        heap = malloc((size_t)scratch_bytes + NDP_LINE);
        if (!heap) return NDP_MEMORY_ERROR;
        job.scratch = ndp_align_up(heap, NDP_LINE);
    }
    /* If threads meet a misfit, one goes again, so that it is always the first that is reported. */
    const bool fits = (threads > 1 && run_shared(&job, threads)) || run_alone(&job, misfit);
    free(heap);
    return fits ? NDP_OK : NDP_OVERFLOW_ERROR;
}
