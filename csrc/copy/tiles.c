#include "copy/tiles.h"

#include "copy/packed.h"
#include "copy/rows.h"
#include "copy/strips.h"

static void copy_spaced(const ndp_plan *plan, const ndp_tiling *tiling, int64_t to_start,
                        int64_t from_start, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        tiling->spaced->run(plan->to.data + to_start + row * tiling->rows.to_step,
                            plan->from.data + from_start + row * tiling->rows.from_step,
                            tiling->columns.from_step, columns);
}

static bool copy_grid(const ndp_plan *plan, const ndp_tiling *tiling, char *scratch,
                      int64_t to_start, int64_t from_start, int64_t rows, int64_t columns,
                      uint64_t *misfit) {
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

static bool copy_narrowed(const ndp_plan *plan, const ndp_tiling *tiling, char *scratch,
                          int64_t to_start, int64_t from_start, int64_t rows, int64_t columns,
                          uint64_t *misfit) {
    const int64_t size = plan->to.size;
    const ndp_grid source = {plan->from.data + from_start, tiling->columns.from_step,
                             plan->from.size};
    if (!ndp_cast_rows(&plan->cast, (ndp_grid){scratch, rows * size, size}, source, columns, rows,
                       misfit))
        return false;
    const ndp_grid target = {plan->to.data + to_start, tiling->rows.to_step,
                             tiling->columns.to_step};
    plan->cast.loops->move(&target, &(ndp_grid){scratch, size, rows * size}, rows, columns, size);
    return true;
}

static bool copy_stack(const ndp_plan *plan, const ndp_tiling *tiling, char *scratch,
                       int64_t to_start, int64_t from_start, int64_t layers, uint64_t *misfit) {
    const int64_t rows = tiling->rows.extent, columns = tiling->columns.extent;
    const ndp_grid source = {plan->from.data + from_start, tiling->rows.from_step,
                             tiling->columns.from_step};
    char *target = plan->to.data + to_start;
    plan->cast.loops->move_stack(tiling->gather ? scratch : target, &source,
                                 tiling->layers.from_step, layers, rows, columns, plan->from.size);
    return !tiling->gather ||
           ndp_cast_run(&plan->cast, target, scratch, layers * rows * columns, misfit);
}

/* The length of tile number `index` along an axis: the last may be short. */
static int64_t length_at(int64_t index, ndp_axis axis, int64_t length) {
    return ndp_min(length, axis.extent - index * length);
}

static bool copy_at(const ndp_plan *plan, const ndp_tiling *tiling, char *scratch,
                    const int64_t *index, int64_t to, int64_t from, uint64_t *misfit) {
    const int64_t innermost = index[tiling->ndim - 1];
    if (tiling->kind == NDP_STACKS)
        return copy_stack(plan, tiling, scratch, to, from,
                          length_at(innermost, tiling->layers, tiling->tile_layers), misfit);
    const int64_t rows = length_at(index[tiling->row_axis], tiling->rows, tiling->tile_rows);
    if (tiling->kind == NDP_STRIPS)
        return ndp_copy_strip(plan, tiling, scratch, plan->to.data + to, plan->from.data + from,
                              rows, innermost * tiling->tile_columns, misfit);
    const int64_t columns = length_at(innermost, tiling->columns, tiling->tile_columns);
    if (tiling->kind == NDP_NARROWED)
        return copy_narrowed(plan, tiling, scratch, to, from, rows, columns, misfit);
    if (tiling->kind == NDP_GRIDS)
        return copy_grid(plan, tiling, scratch, to, from, rows, columns, misfit);
    copy_spaced(plan, tiling, to, from, rows, columns);
    return true;
}

bool ndp_copy_tiles(const ndp_plan *plan, const ndp_tiling *tiling, char *scratch, int64_t first,
                    int64_t count, uint64_t *misfit) {
    const ndp_axis *axes = tiling->axes;
    const int last = tiling->ndim - 1;
    int64_t index[NDP_MAX_DIMS + 2], to = plan->to.start, from = plan->from.start;
    for (int i = last; i >= 0; i--) {
        index[i] = first ? first % axes[i].extent : 0;
        if (first) first /= axes[i].extent;
        to += index[i] * axes[i].to_step;
        from += index[i] * axes[i].from_step;
    }
    for (;;) {
        if (!copy_at(plan, tiling, scratch, index, to, from, misfit)) return false;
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
