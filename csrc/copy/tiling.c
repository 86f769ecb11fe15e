#include "copy/tiling.h"

#include <stdlib.h>

#include "copy/strips.h"

enum {
    FLAT_TILE_BYTES = 32 << 10,    /* nothing is read twice, so this only divides the work */
    THIN_TILE_BYTES = 8 << 10,     /* stays in the first-level cache */
    SQUARE_TILE_BYTES = 16 << 10,  /* larger, as it must be several lines long both ways */
    DIRECT_TILE_BYTES = 256 << 10, /* of a transpose with no buffer, which likes long runs */
    INTERLEAVED_BYTES = 4 << 10,   /* of a tile that takes turns with others for one source */
    INTERLEAVED_TRAFFIC = 4 << 20, /* below which a plain copy gains nothing by that */
    SMALL_GRID_BYTES = 2 << 10,    /* as a tile of its own, it would be mostly overhead */
    NARROWED_ROWS = 256,           /* of a tile that is cast before it is transposed */
    THIN = 4,                      /* items */
    SHORT_ROW = 32                 /* items; shorter rows are not worth a call to a loop each */
};

/* The axis to pair with the innermost, or -1 if there is no other. The copy is `transposed` if the
   source's items are closer along that axis. */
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

static void choose_buffers(ndp_tiling *tiling, const ndp_plan *plan, bool square) {
    const ndp_axis *rows = &tiling->rows, *columns = &tiling->columns;
    const bool casts = plan->cast.count > 0;
    bool reads_in_place = columns->from_step == plan->from.size;
    bool writes_in_place = columns->to_step == plan->to.size && !plan->to.packed_bits;
    /* Gathering costs by the bytes that are read, and a call for each row does not. */
    const bool wide_source = plan->cast.count == 1 && plan->from.size >= 8 && plan->to.size >= 4 &&
                             columns->extent * plan->from.size >= 2 * NDP_LINE;
    const bool short_rows =
        !wide_source && (columns->extent < SHORT_ROW ||
                         columns->extent * ndp_min(plan->from.size, plan->to.size) < 2 * NDP_LINE);
    if (casts && rows->extent > 1 && short_rows) {
        reads_in_place &= rows->from_step == columns->extent * plan->from.size;
        writes_in_place &= rows->to_step == columns->extent * plan->to.size;
    }
    /* A transpose is buffered too, so that the rows of its destination can be asked for early. */
    const bool spills = square && plan->pace != NDP_CACHED && plan->to.size < NDP_LINE / 2 &&
                        rows->extent * columns->extent * plan->to.size > 2 * SQUARE_TILE_BYTES;
    tiling->gather =
        plan->from.packed_bits || spills || ((casts || plan->to.packed_bits) && !reads_in_place);
    tiling->scatter = casts && !writes_in_place;
}

static bool narrows_first(const ndp_tiling *tiling, const ndp_plan *plan) {
    return plan->pace == NDP_CACHED && plan->to.size < plan->from.size && !plan->to.packed_bits &&
           tiling->rows.from_step == plan->from.size && tiling->rows.extent >= 2 * SHORT_ROW;
}

/* The loop that casts a grid's rows without gathering them, if there is one and it pays. */
static const ndp_spaced_loop *spaced_loop(const ndp_tiling *tiling, const ndp_plan *plan) {
    const ndp_cast *cast = &plan->cast;
    const int64_t step = tiling->columns.from_step;
    if (cast->count != 1 || cast->stages[0].parts != 1 || tiling->scatter ||
        tiling->tile_columns < NDP_LINE / 2 || step <= plan->from.size || step >= NDP_LINE ||
        plan->from.packed_bits || plan->to.packed_bits)
        return NULL;
    for (int i = 0; i < NDP_SPACED_LOOPS; i++)
        if (cast->loops->spaced[i].adjacent == cast->stages[0].loop) return &cast->loops->spaced[i];
    return NULL;
}

static int64_t whole_lines(int64_t bytes) { return (bytes + NDP_LINE - 1) & -(int64_t)NDP_LINE; }

static void choose_tile(ndp_tiling *tiling, const ndp_plan *plan, bool transposed, bool square,
                        int threads) {
    const int64_t gathered = tiling->gather * plan->from.size;
    const int64_t scattered = tiling->scatter * plan->to.size;
    int64_t rows = tiling->rows.extent, columns = tiling->columns.extent;
    int64_t size = gathered + scattered, bytes = square ? SQUARE_TILE_BYTES : THIN_TILE_BYTES;
    if (size == 0) {
        size = ndp_max(plan->to.size, plan->from.size);
        /* Four tiles or more for each thread keep them about equally busy. */
        const int64_t share = threads == 1 ? plan->traffic : plan->traffic / 2 / (4 * threads);
        if (square && size > 1 && size <= 8 && columns > NDP_NARROW_ROW)
            bytes = ndp_max(bytes, ndp_min(share, DIRECT_TILE_BYTES));
        if (!transposed && columns >= SHORT_ROW)
            bytes = plan->pace == NDP_CACHED ? FLAT_TILE_BYTES : 8 * FLAT_TILE_BYTES;
    }
    if (rows * columns * size > bytes) {
        /* Round lengths keep vector loops whole, and packed tiles on byte boundaries. */
        const int scale = 63 - __builtin_clzll((uint64_t)(bytes / size));
        const int64_t items = INT64_C(1) << scale;
        const int64_t tall = transposed ? ndp_min(rows, INT64_C(1) << scale / 2) : 1;
        const int64_t wide = items / tall;
        columns = ndp_min(columns, wide & -(int64_t)(wide > NDP_LINE ? NDP_LINE : 8));
        rows = ndp_min(rows, items / columns);
        if (rows < tiling->rows.extent && rows > NDP_LINE) rows &= -(int64_t)NDP_LINE;
    }
    tiling->tile_rows = rows;
    tiling->tile_columns = columns;
    tiling->gather_bytes = whole_lines(rows * columns * gathered);
    tiling->scratch_bytes = tiling->gather_bytes + whole_lines(rows * columns * scattered);
}

/* A tile is tall, as the cast reads each of its columns as one run. Each thread gets equal bands of
   whole rows, so that two seldom write one cache line. */
static void init_narrowed(ndp_tiling *tiling, const ndp_plan *plan, int threads) {
    const int64_t rows = tiling->rows.extent;
    const int64_t bands = ((rows - 1) / (NARROWED_ROWS * threads) + 1) * threads;
    tiling->kind = NDP_NARROWED;
    tiling->tile_rows = ndp_min(rows, ndp_max(2 * SHORT_ROW, ((rows - 1) / bands | 15) + 1));
    tiling->tile_columns = ndp_min(tiling->columns.extent, 2 * NDP_LINE / plan->to.size);
    tiling->scratch_bytes = whole_lines(tiling->tile_rows * tiling->tile_columns * plan->to.size);
}

static ndp_axis in_tiles(ndp_axis axis, int64_t length) {
    if (length == axis.extent) return (ndp_axis){1, 0, 0};
    return (ndp_axis){(axis.extent - 1) / length + 1, axis.to_step * length,
                      axis.from_step * length};
}

static bool stacks(const ndp_plan *plan) {
    if (plan->ndim < 3 || plan->to.packed_bits || plan->from.packed_bits) return false;
    const ndp_axis *layers = &plan->axes[plan->ndim - 3], *rows = layers + 1, *columns = layers + 2;
    return rows->from_step == plan->from.size && columns->to_step == plan->to.size &&
           rows->to_step == columns->extent * columns->to_step &&
           layers->to_step == rows->extent * rows->to_step &&
           rows->extent * columns->extent * plan->from.size <= SMALL_GRID_BYTES &&
           ndp_max(rows->extent, columns->extent) <= SHORT_ROW && layers->extent >= THIN;
}

static void count_tiles(ndp_tiling *tiling) {
    tiling->tiles = 1;
    for (int i = 0; i < tiling->ndim; i++) tiling->tiles *= tiling->axes[i].extent;
}

static void init_stacked(ndp_tiling *tiling, const ndp_plan *plan) {
    const int layer = plan->ndim - 3;
    tiling->kind = NDP_STACKS;
    tiling->layers = plan->axes[layer];
    tiling->rows = plan->axes[layer + 1];
    tiling->columns = plan->axes[layer + 2];
    const int64_t bytes = tiling->rows.extent * tiling->columns.extent * plan->from.size;
    tiling->tile_layers = ndp_min(tiling->layers.extent, THIN_TILE_BYTES / bytes);
    tiling->gather = plan->cast.count > 0;
    tiling->scratch_bytes = whole_lines(tiling->gather * tiling->tile_layers * bytes);
    tiling->ndim = layer + 1;
    for (int i = 0; i < layer; i++) tiling->axes[i] = plan->axes[i];
    tiling->axes[layer] = in_tiles(tiling->layers, tiling->tile_layers);
    count_tiles(tiling);
}

/* Whether short rows are interleaved in the source with those of the next axis out, as attention
   heads are. Tiles that take turns along that axis then read the source nearly in order. */
static bool interleaves(const ndp_tiling *tiling, const ndp_plan *plan, int row) {
    if (!plan->cast.count && plan->traffic < INTERLEAVED_TRAFFIC) return false;
    return row > 0 && plan->axes[row - 1].from_step &&
           llabs(plan->axes[row - 1].from_step) < llabs(tiling->rows.from_step) &&
           tiling->tile_columns * plan->to.size <= INTERLEAVED_BYTES / 8;
}

void ndp_tiling_init(ndp_tiling *tiling, const ndp_plan *plan, int threads) {
    if (stacks(plan)) {
        init_stacked(tiling, plan);
        return;
    }
    bool transposed;
    const int row = choose_row_axis(plan, &transposed);
    tiling->columns = plan->axes[plan->ndim - 1];
    tiling->rows = row < 0 ? (ndp_axis){1, 0, 0} : plan->axes[row];
    const bool square = transposed && ndp_min(tiling->rows.extent, tiling->columns.extent) > THIN;
    if (square && ndp_choose_strips(tiling, plan)) {
        tiling->kind = NDP_STRIPS;
    } else if (square && narrows_first(tiling, plan)) {
        init_narrowed(tiling, plan, threads);
    } else {
        choose_buffers(tiling, plan, square);
        choose_tile(tiling, plan, transposed, square, threads);
        tiling->spaced = spaced_loop(tiling, plan);
        tiling->kind = tiling->spaced ? NDP_SPACED : NDP_GRIDS;
    }

    tiling->ndim = row < 0 ? 2 : plan->ndim;
    tiling->row_axis = row < 0 ? 0 : row;
    for (int i = 0; i < plan->ndim; i++) tiling->axes[i] = plan->axes[i];
    if (!transposed && interleaves(tiling, plan, row)) {
        const int64_t rows = INTERLEAVED_BYTES / (tiling->tile_columns * plan->to.size);
        tiling->tile_rows = ndp_min(tiling->tile_rows, rows);
        tiling->axes[row] = plan->axes[row - 1];
        tiling->row_axis = row - 1;
    }
    tiling->axes[tiling->row_axis] = in_tiles(tiling->rows, tiling->tile_rows);
    tiling->axes[tiling->ndim - 1] = in_tiles(tiling->columns, tiling->tile_columns);
    count_tiles(tiling);
}

/* They cannot if each row of each tile is a run that starts on a byte. */
bool ndp_tiles_share_bytes(const ndp_plan *plan) {
    const int bits = plan->to.packed_bits, last = plan->ndim - 1;
    if (!bits) return false;
    int64_t starts = plan->to.start;
    for (int i = 0; i < last; i++) starts |= plan->axes[i].to_step;
    return plan->axes[last].to_step != 1 || (starts & 7) * bits % 8 != 0;
}
