/* Tokens, memory and error positions for the schema parser. */
#include "dispatch/parser.h"

#include <stdio.h>
#include <stdlib.h>

struct ndp_chunk {
    struct ndp_chunk *next;
    max_align_t bytes[];
};

void *ndp_parser_allocate(ndp_parser *parser, size_t size) {
    struct ndp_chunk *chunk = calloc(1, sizeof *chunk + size);
    if (!chunk) {
        (void)ndp_out_of_memory(parser->error);
        return NULL;
    }
    chunk->next = parser->schema->memory;
    parser->schema->memory = chunk;
    return chunk->bytes;
}

void *ndp_parser_copy(ndp_parser *parser, const void *from, size_t size) {
    void *copy = ndp_parser_allocate(parser, size + 1);
    return copy && size ? memcpy(copy, from, size) : copy;
}

void ndp_schema_free(ndp_schema *schema) {
    if (!schema) return;
    for (struct ndp_chunk *chunk = schema->memory, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(schema);
}

static bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

static int characters(const char *from, const char *to) {
    int count = 0;
    for (; from < to; from++) count += !continues_character(*from);
    return count;
}

void ndp_parser_describe(ndp_parser *parser, const char *where, const char *format, ...) {
    enum { BEFORE = 70, AFTER = 30 };
    char reason[400], line_text[24] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);

    const char *line = parser->text;
    int line_number = 1;
    for (const char *at = line; at < where; at++)
        if (*at == '\n') line = at + 1, line_number++;
    if (line_number > 1) snprintf(line_text, sizeof line_text, "line %d, ", line_number);

    const char *from = where - line > BEFORE ? where - BEFORE : line, *to = where;
    while (from < where && continues_character(*from)) from++;
    while (*to && *to != '\n' && to - where < AFTER) to++;
    while (to > where && continues_character(*to)) to--;
    ndp_error_format(parser->error, NDP_VALUE_ERROR,
                     "invalid schema at %scolumn %d: %s\n  %.*s\n  %*s^", line_text,
                     characters(line, where) + 1, reason, (int)(to - from), from,
                     characters(from, where), "");
}

void ndp_parser_describe_next(ndp_parser *parser, const char *what) {
    ndp_word next = ndp_parser_peek(parser);
    if (!*parser->at) {
        ndp_parser_describe(parser, parser->at, "expected %s, but the schema ends", what);
        return;
    }
    if (!next.length) {
        next.length = 1;
        while (continues_character(next.start[next.length])) next.length++;
    }
    ndp_parser_describe(parser, parser->at, "expected %s, got '%.*s'", what, NDP_WORD(next));
}

ndp_status ndp_parser_nest(ndp_parser *parser) {
    if (++parser->depth <= NDP_MAX_NESTING) return NDP_OK;
    return ndp_parser_fail(parser, parser->at, "nested more than the limit of %d deep",
                           NDP_MAX_NESTING);
}

void ndp_parser_advance(ndp_parser *parser, size_t count) {
    parser->at += count;
    parser->at += strspn(parser->at, " \t\r\n");
}

static size_t identifier_length(const char *text) {
    size_t length = 0;
    for (char c; (c = text[length]); length++) {
        const bool letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
        if (!letter && !(length && ndp_is_digit(c))) break;
    }
    return length;
}

bool ndp_is_identifier(const char *name) { return *name && !name[identifier_length(name)]; }

ndp_word ndp_parser_peek(const ndp_parser *parser) {
    return (ndp_word){parser->at, identifier_length(parser->at)};
}

bool ndp_parser_accept(ndp_parser *parser, const char *symbol) {
    const size_t length = strlen(symbol);
    if (strncmp(parser->at, symbol, length)) return false;
    ndp_parser_advance(parser, length);
    return true;
}

bool ndp_parser_accept_word(ndp_parser *parser, const char *word) {
    return ndp_word_is(ndp_parser_peek(parser), word) && ndp_parser_accept(parser, word);
}

ndp_status ndp_parser_require(ndp_parser *parser, const char *symbol) {
    if (ndp_parser_accept(parser, symbol)) return NDP_OK;
    char quoted[8];
    snprintf(quoted, sizeof quoted, "'%s'", symbol);
    return ndp_parser_expected(parser, quoted);
}

ndp_status ndp_parser_name(ndp_parser *parser, const char *what, ndp_word *out) {
    *out = ndp_parser_peek(parser);
    if (!out->length) return ndp_parser_expected(parser, what);
    ndp_parser_advance(parser, out->length);
    return NDP_OK;
}

ndp_status ndp_parser_integer(ndp_parser *parser, int64_t *out) {
    const bool negative = *parser->at == '-';
    const char *at = parser->at + negative;
    if (!ndp_is_digit(*at)) return ndp_parser_expected(parser, "an integer");
    int64_t value = 0;
    for (; ndp_is_digit(*at); at++)
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, negative ? '0' - *at : *at - '0', &value))
            return ndp_parser_fail(parser, parser->at, "this integer does not fit in int64");
    if (*at == '.' || identifier_length(at))
        return ndp_parser_fail(parser, parser->at, "expected an integer");
    ndp_parser_advance(parser, (size_t)(at - parser->at));
    *out = value;
    return NDP_OK;
}
