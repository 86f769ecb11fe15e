/* The braces of a schema, and the variables that they share. */
#include "core/dtype.h"
#include "core/memory.h"
#include "dispatch/parser.h"

enum { MAX_ALIGNMENT = 1 << 30 };

static const char *const kind_names[] = {"a size", "a *name", "a dtype"};

static ndp_draft *find_draft(const ndp_parser *parser, ndp_word name) {
    ndp_draft *draft = parser->drafts;
    while (draft && !ndp_word_is(name, draft->variable.name)) draft = draft->next;
    return draft;
}

static ndp_status use_variable(ndp_parser *parser, ndp_word name, ndp_variable_kind kind,
                               int32_t *index) {
    ndp_draft *draft = find_draft(parser, name);
    if (!draft) {
        const char *copy = ndp_parser_copy(parser, name.start, name.length);
        if (!copy || !(draft = ndp_parser_allocate(parser, sizeof *draft))) return NDP_MEMORY_ERROR;
        *draft = (ndp_draft){.variable = {.name = copy, .kind = kind, .argument = -1},
                             .first_use = name.start,
                             .in_argument = !parser->in_results,
                             .index = parser->schema->variable_count++,
                             .next = parser->drafts};
        parser->drafts = draft;
    }
    if (draft->variable.kind != kind)
        return ndp_parser_fail(parser, name.start, "%.*s is %s here, but %s earlier",
                               NDP_WORD(name), kind_names[kind], kind_names[draft->variable.kind]);
    *index = draft->index;
    return NDP_OK;
}

static ndp_status parse_sum(ndp_parser *parser, ndp_dim *out);

static ndp_status parse_factor(ndp_parser *parser, ndp_dim *out) {
    if (parser->in_results && *parser->at == '(') {
        NDP_TRY(ndp_parser_nest(parser));
        ndp_parser_advance(parser, 1);
        NDP_TRY(parse_sum(parser, out));
        parser->depth--;
        return ndp_parser_require(parser, ")");
    }
    if (ndp_is_digit(*parser->at)) {
        *out = (ndp_dim){.kind = NDP_DIM_CONSTANT};
        return ndp_parser_integer(parser, &out->value);
    }
    ndp_word name;
    int32_t index;
    NDP_TRY(ndp_parser_name(parser, "a size: an integer, a name, _ or *name", &name));
    if (ndp_word_is(name, "_"))
        return ndp_parser_fail(parser, name.start, "_ cannot be part of an expression");
    NDP_TRY(use_variable(parser, name, NDP_VAR_SIZE, &index));
    *out = (ndp_dim){.kind = NDP_DIM_NAME, .value = index};
    return NDP_OK;
}

/* Makes `*left` the operation on itself and on what `parse` reads next. */
static ndp_status combine(ndp_parser *parser, ndp_dim_kind kind, ndp_dim *left,
                          ndp_status (*parse)(ndp_parser *, ndp_dim *)) {
    ndp_dim *operands = ndp_parser_allocate(parser, 2 * sizeof *operands);
    if (!operands) return NDP_MEMORY_ERROR;
    operands[0] = *left;
    *left = (ndp_dim){.kind = kind, .left = &operands[0], .right = &operands[1]};
    return parse(parser, &operands[1]);
}

static ndp_status parse_product(ndp_parser *parser, ndp_dim *out) {
    NDP_TRY(parse_factor(parser, out));
    for (;;) {
        const bool times = ndp_parser_accept(parser, "*");
        if (!times && !ndp_parser_accept(parser, "//")) return NDP_OK;
        NDP_TRY(combine(parser, times ? NDP_DIM_MULTIPLY : NDP_DIM_DIVIDE, out, parse_factor));
    }
}

static ndp_status parse_sum(ndp_parser *parser, ndp_dim *out) {
    NDP_TRY(parse_product(parser, out));
    for (;;) {
        const bool plus = ndp_parser_accept(parser, "+");
        if (!plus && !ndp_parser_accept(parser, "-")) return NDP_OK;
        NDP_TRY(combine(parser, plus ? NDP_DIM_ADD : NDP_DIM_SUBTRACT, out, parse_product));
    }
}

static ndp_status parse_dim(ndp_parser *parser, ndp_dim *out) {
    if (ndp_parser_accept(parser, "*")) {
        ndp_word name;
        int32_t index = -1;
        NDP_TRY(ndp_parser_name(parser, "a name after '*'", &name));
        if (!ndp_word_is(name, "_")) NDP_TRY(use_variable(parser, name, NDP_VAR_PACK, &index));
        *out = (ndp_dim){.kind = NDP_DIM_PACK, .value = index};
        return NDP_OK;
    }
    if (ndp_parser_accept_word(parser, "_")) {
        *out = (ndp_dim){.kind = NDP_DIM_ANY};
        return NDP_OK;
    }
    if (parser->in_results) return parse_sum(parser, out);
    NDP_TRY(parse_factor(parser, out));
    if (*parser->at && strchr("+-*/", *parser->at))
        return ndp_parser_fail(parser, parser->at, "only a result's shape may use arithmetic");
    return NDP_OK;
}

static ndp_status parse_shape(ndp_parser *parser, ndp_constraint *constraint) {
    const char *const start = parser->at;
    ndp_dim dims[NDP_MAX_DIMS];
    int32_t count = 0;
    ndp_parser_advance(parser, 1);
    for (; *parser->at != ']'; count++) {
        if (count && !ndp_parser_accept(parser, ","))
            return ndp_parser_expected(parser, "',' or ']'");
        const char *const entry = parser->at;
        if (count == NDP_MAX_DIMS)
            return ndp_parser_fail(parser, entry, "the rank is past the limit of %d", NDP_MAX_DIMS);
        NDP_TRY(parse_dim(parser, &dims[count]));
        if (dims[count].kind != NDP_DIM_PACK) continue;
        if (constraint->pack >= 0)
            return ndp_parser_fail(parser, entry, "a shape may have only one *name");
        constraint->pack = count;
    }
    constraint->dim_count = count;
    constraint->dims = ndp_parser_copy(parser, dims, (size_t)count * sizeof *dims);
    constraint->shape_text = ndp_parser_copy(parser, start, (size_t)(parser->at + 1 - start));
    ndp_parser_advance(parser, 1);
    return constraint->dims && constraint->shape_text ? NDP_OK : NDP_MEMORY_ERROR;
}

static ndp_status parse_alignment(ndp_parser *parser, size_t *out) {
    int64_t value;
    NDP_TRY(ndp_parser_require(parser, "="));
    const char *const start = parser->at;
    NDP_TRY(ndp_parser_integer(parser, &value));
    if (value < 0 || value > MAX_ALIGNMENT || !ndp_is_power_of_two((uint64_t)value))
        return ndp_parser_fail(parser, start, "expected a power of two up to %d", MAX_ALIGNMENT);
    *out = (size_t)value;
    return NDP_OK;
}

static ndp_status parse_part(ndp_parser *parser, ndp_constraint *constraint) {
    const char *const start = parser->at;
    const char *repeated;
    if (*start == '[') {
        if (constraint->dim_count < 0) return parse_shape(parser, constraint);
        repeated = "a shape";
    } else if (ndp_parser_accept_word(parser, "contiguous")) {
        if (!constraint->contiguous) return constraint->contiguous = true, NDP_OK;
        repeated = "contiguous";
    } else if (ndp_parser_accept_word(parser, "align")) {
        if (!constraint->alignment) return parse_alignment(parser, &constraint->alignment);
        repeated = "align";
    } else {
        ndp_word name;
        NDP_TRY(ndp_parser_name(parser, "a dtype, a [shape], contiguous, align=N or '}'", &name));
        if (constraint->dtype.lanes || constraint->dtype_variable >= 0)
            return ndp_parser_fail(parser, start,
                                   "expected a [shape], contiguous, align=N or '}', got '%.*s'",
                                   NDP_WORD(name));
        DLDataType dtype;
        if (ndp_dtype_parse(name.start, name.length, &dtype))
            return constraint->dtype = dtype, NDP_OK;
        return use_variable(parser, name, NDP_VAR_DTYPE, &constraint->dtype_variable);
    }
    return ndp_parser_fail(parser, start, "these braces already have %s", repeated);
}

ndp_status ndp_parse_constraint(ndp_parser *parser, const ndp_constraint **out) {
    ndp_constraint *constraint = ndp_parser_allocate(parser, sizeof *constraint);
    if (!constraint) return NDP_MEMORY_ERROR;
    constraint->dtype_variable = constraint->dim_count = constraint->pack = -1;
    while (!ndp_parser_accept(parser, "}")) NDP_TRY(parse_part(parser, constraint));
    *out = constraint;
    return NDP_OK;
}

static int32_t find_argument(const ndp_signature *signature, const char *name, uint8_t tag) {
    for (int32_t i = 0; i < signature->arg_count; i++) {
        const ndp_param *arg = &signature->args[i];
        if (arg->type->tag == tag && !strcmp(arg->name, name)) return i;
    }
    return -1;
}

/* "T: float32 | bfloat16" */
static ndp_status parse_choice(ndp_parser *parser) {
    ndp_word name;
    NDP_TRY(ndp_parser_name(parser, "a dtype variable", &name));
    ndp_draft *draft = find_draft(parser, name);
    if (!draft || draft->variable.kind != NDP_VAR_DTYPE)
        return ndp_parser_fail(parser, name.start, "no braces use %.*s as a dtype", NDP_WORD(name));
    if (draft->variable.allowed)
        return ndp_parser_fail(parser, name.start, "%.*s is listed twice", NDP_WORD(name));
    NDP_TRY(ndp_parser_require(parser, ":"));
    size_t most = 1;
    for (const char *at = parser->at; *at && *at != ','; at++) most += *at == '|';
    DLDataType *allowed = ndp_parser_allocate(parser, most * sizeof *allowed);
    if (!allowed) return NDP_MEMORY_ERROR;
    draft->variable.allowed = allowed;
    do {
        name = ndp_parser_peek(parser);
        if (!ndp_dtype_parse(name.start, name.length, &allowed[draft->variable.allowed_count++]))
            return ndp_parser_expected(parser, "a dtype such as float32");
        ndp_parser_advance(parser, name.length);
    } while (ndp_parser_accept(parser, "|"));
    return NDP_OK;
}

static ndp_status resolve(ndp_parser *parser, ndp_draft *draft) {
    ndp_variable *variable = &draft->variable;
    const bool is_dtype = variable->kind == NDP_VAR_DTYPE;
    if (variable->kind != NDP_VAR_PACK)
        variable->argument = find_argument(&parser->schema->signature, variable->name,
                                           is_dtype ? NDP_DTYPE : NDP_INT);
    if (variable->argument >= 0) return NDP_OK;
    /* Otherwise a misspelt dtype would pass as a variable, and accept every dtype. */
    if (is_dtype && !variable->allowed && !(*variable->name >= 'A' && *variable->name <= 'Z'))
        return ndp_parser_fail(parser, draft->first_use,
                               "%.60s is not a dtype; a dtype variable starts with a capital, is "
                               "listed after 'where', or names a ScalarType argument",
                               variable->name);
    if (!draft->in_argument)
        return ndp_parser_fail(parser, draft->first_use, "no argument gives %.60s; %s",
                               variable->name,
                               is_dtype ? "leave the dtype out if the kernel chooses it"
                                        : "write _ for a size that the kernel chooses");
    return NDP_OK;
}

ndp_status ndp_parse_variables(ndp_parser *parser) {
    if (ndp_parser_accept_word(parser, "where")) {
        do NDP_TRY(parse_choice(parser));
        while (ndp_parser_accept(parser, ","));
    }
    if (*parser->at) return ndp_parser_expected(parser, "the end of the schema");
    ndp_schema *schema = parser->schema;
    ndp_variable *variables =
        ndp_parser_allocate(parser, (size_t)schema->variable_count * sizeof *variables);
    if (!variables) return NDP_MEMORY_ERROR;
    /* The list is newest first, so the last failure written is the first in the text. */
    ndp_status status = NDP_OK;
    for (ndp_draft *draft = parser->drafts; draft; draft = draft->next) {
        if (resolve(parser, draft) != NDP_OK) status = NDP_VALUE_ERROR;
        variables[draft->index] = draft->variable;
    }
    schema->variables = variables;
    return status;
}
