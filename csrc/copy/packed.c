#include "copy/packed.h"

/* A 6-bit scalar may straddle two bytes. The second is touched only if it does. */
static inline uint8_t read_scalar(const uint8_t *data, int64_t position, int bits) {
    const uint8_t *byte = data + (position * bits >> 3);
    const int shift = (int)(position * bits & 7);
    const unsigned word = shift + bits > 8 ? byte[0] | (unsigned)byte[1] << 8 : byte[0];
    return (uint8_t)(word >> shift & ((1u << bits) - 1));
}

static inline void write_scalar(uint8_t *data, int64_t position, int bits, unsigned code) {
    uint8_t *byte = data + (position * bits >> 3);
    const int shift = (int)(position * bits & 7);
    const unsigned keep = ~(((1u << bits) - 1) << shift);
    byte[0] = (uint8_t)((byte[0] & keep) | code << shift);
    if (shift + bits > 8) byte[1] = (uint8_t)((byte[1] & keep >> 8) | code << shift >> 8);
}

/* Inlined with constant `bits` and `packing`. In an adjacent row, the groups of scalars that fill
   whole bytes go to a vector loop, and only the ends are handled singly. */
static inline __attribute__((always_inline)) void transfer(ndp_loop whole_groups,
                                                           ndp_packed_grid packed, ndp_grid bytes,
                                                           int64_t rows, int64_t columns, int bits,
                                                           bool packing) {
    const int64_t group = bits == 4 ? 2 : 4;
    uint8_t *data = (uint8_t *)packed.data;
    for (int64_t row = 0; row < rows; row++) {
        uint8_t *codes = (uint8_t *)bytes.data + row * bytes.row_step;
        const int64_t start = packed.start + row * packed.row_step;
        int64_t head = columns, groups = 0;
        if (packed.column_step == 1 && columns >= 2 * group) {
            head = -start & (group - 1);
            groups = (columns - head) / group;
            uint8_t *first = data + ((start + head) * bits >> 3);
            whole_groups(packing ? first : codes + head, packing ? codes + head : first,
                         (size_t)groups, NULL);
        }
        for (int64_t single = 0; single < columns - groups * group; single++) {
            const int64_t i = single < head ? single : single + groups * group;
            const int64_t position = start + i * packed.column_step;
            if (packing)
                write_scalar(data, position, bits, codes[i]);
            else
                codes[i] = read_scalar(data, position, bits);
        }
    }
}

static void unpack_rows(const ndp_loops *loops, const ndp_grid *bytes,
                        const ndp_packed_grid *packed, int64_t rows, int64_t columns) {
    if (packed->bits == 4)
        transfer(loops->unpack4, *packed, *bytes, rows, columns, 4, false);
    else
        transfer(loops->unpack6, *packed, *bytes, rows, columns, 6, false);
}

/* Where it is the columns that are adjacent, they are unpacked as rows and then transposed. */
void ndp_unpack(const ndp_loops *loops, const ndp_grid *bytes, const ndp_packed_grid *packed,
                int64_t rows, int64_t columns) {
    enum { TALL = 128, WIDE = 16 };
    if (packed->row_step != 1 || rows < WIDE) {
        unpack_rows(loops, bytes, packed, rows, columns);
        return;
    }
    _Alignas(NDP_LINE) char buffer[WIDE * TALL];
    for (int64_t column = 0; column < columns; column += WIDE)
        for (int64_t row = 0; row < rows; row += TALL) {
            const int64_t tall = ndp_min(TALL, rows - row), wide = ndp_min(WIDE, columns - column);
            const int64_t start = packed->start + row + column * packed->column_step;
            const ndp_packed_grid part = {packed->data, packed->bits, start, packed->column_step,
                                          1};
            unpack_rows(loops, &(ndp_grid){buffer, TALL, 1}, &part, wide, tall);
            const ndp_grid target = {bytes->data + row * bytes->row_step + column, bytes->row_step,
                                     1};
            loops->move(&target, &(ndp_grid){buffer, 1, TALL}, tall, wide, 1);
        }
}

void ndp_pack(const ndp_loops *loops, const ndp_packed_grid *packed, const ndp_grid *bytes,
              int64_t rows, int64_t columns) {
    if (packed->bits == 4)
        transfer(loops->pack4, *packed, *bytes, rows, columns, 4, true);
    else
        transfer(loops->pack6, *packed, *bytes, rows, columns, 6, true);
}
