# A parsed schema as plain tuples, from which ndport/_schema.py makes its classes.

cdef object describe_dim(const ndp_schema *schema, const ndp_dim *dim):
    if dim.kind == NDP_DIM_CONSTANT:
        return dim.value
    if dim.kind == NDP_DIM_ANY:
        return "_"
    if dim.kind == NDP_DIM_NAME:
        return schema.variables[dim.value].name.decode()
    if dim.kind == NDP_DIM_PACK:
        return "*_" if dim.value < 0 else "*" + schema.variables[dim.value].name.decode()
    return (("+", "-", "*", "//")[dim.kind - NDP_DIM_ADD],
            describe_dim(schema, dim.left), describe_dim(schema, dim.right))


cdef tuple describe_param(const ndp_schema *schema, const ndp_param *param):
    cdef const ndp_constraint *braces = param.constraint
    dtype = shape = None
    if braces and braces.dtype_variable >= 0:
        dtype = schema.variables[braces.dtype_variable].name.decode()
    elif braces and braces.dtype.lanes:
        dtype = dtype_object(braces.dtype)
    if braces and braces.dim_count >= 0:
        shape = tuple([describe_dim(schema, &braces.dims[i]) for i in range(braces.dim_count)])
    return (param.name.decode(), text(ndp_type_text(param.type)),
            (ndpy_unbox(param.default_value, 0),) if param.default_value else (),
            (param.flags & NDP_PARAM_KEYWORD_ONLY) != 0, (param.flags & NDP_PARAM_WRITTEN) != 0,
            (param.flags & NDP_PARAM_DECLARED) != 0, param.source if param.source >= 0 else None,
            dtype, shape, braces != NULL and braces.contiguous, braces.alignment if braces else 0)


cdef tuple describe_schema(const ndp_schema *schema):
    cdef const ndp_signature *signature = &schema.signature
    choices = {}
    for i in range(schema.variable_count):
        if schema.variables[i].allowed_count:
            choices[schema.variables[i].name.decode()] = tuple(
                [dtype_object(schema.variables[i].allowed[j])
                 for j in range(schema.variables[i].allowed_count)])
    return ([describe_param(schema, &signature.args[i]) for i in range(signature.arg_count)],
            [describe_param(schema, &signature.results[i]) for i in range(signature.result_count)],
            choices)
