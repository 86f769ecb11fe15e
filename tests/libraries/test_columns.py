"""What offers only __array__, and the libraries of columns and tables."""

import itertools

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import xarray as xr

import ndport as nd
from dtype_names import BUILTIN, sample

REAL = [name for name in BUILTIN if "complex" not in name]
COLUMNS = {
    "pandas Series": pd.Series,
    "pandas array": lambda values: pd.Series(values).array,
    "pandas in Arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "polars Series": pl.Series,
    "xarray DataArray": xr.DataArray,
    "xarray Variable": lambda values: xr.Variable("x", values),
    "xarray on dask": lambda values: xr.DataArray(values).chunk(3),
    "dask array": lambda values: da.from_array(values, 3),
    "Arrow array": pa.array,
    "Arrow column": lambda values: pa.table({"a": values})["a"],
    "Arrow chunks": lambda values: pa.chunked_array([values[:3], values[3:]]),
}
COMPUTED = ["xarray on dask", "dask array", "Arrow chunks"]
TABLES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "Arrow table": pa.table,
    "Arrow batch": pa.record_batch,
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_of_every_dtype_is_read(kind):
    for dtype in REAL:
        values = sample(dtype, (7,))
        column = COLUMNS[kind](values)
        for found in nd.asarray(column), nd.convert(column, "torch"):
            assert (nd.axes(found).dtype, found.tolist()) == (dtype, values.tolist())
        assert nd.asarray(column[1::2], dtype="float64").tolist() == values[1::2].tolist()
        assert nd.asarray(column[:0]).shape == (0,)


@pytest.mark.parametrize("kind", COLUMNS)
def test_copy_false_shares_a_column_or_refuses(kind):
    column = COLUMNS[kind](np.arange(7.0))
    if kind in COMPUTED:
        with pytest.raises(nd.CopyRequiredError, match=r"needed: (dask must|it is in several)"):
            nd.asarray(column, copy=False)
        return
    shared = nd.asarray(column, copy=False)
    assert shared.data_ptr == np.asarray(column).ctypes.data == nd.asarray(column).data_ptr
    assert nd.asarray(column, copy=True).data_ptr != shared.data_ptr


@pytest.mark.parametrize("kind", [kind for kind in COLUMNS if kind.startswith(("Arrow", "pol"))])
def test_an_immutable_column_is_not_changed_through_torch(kind):
    column = COLUMNS[kind](np.arange(7.0))
    nd.convert(column, "torch").zero_()
    assert np.asarray(column).tolist() == list(range(7))


def test_an_index_is_not_changed_through_torch():
    for index in pd.Index([0, 1]), pd.RangeIndex(2), pd.Index([0, 1], dtype="Int64"):
        nd.convert(index, "torch").zero_()
        assert np.asarray(index).tolist() == [0, 1]


def test_a_dask_array_does_not_give_away_its_chunk():
    lazy = da.from_array(np.arange(3.0), chunks=-1)
    nd.convert(lazy, "torch").zero_()
    assert lazy.compute().tolist() == [0, 1, 2]


MASKED = np.ma.MaskedArray([1.0, 2.0], [False, True])
WITH_NULLS = {
    "pandas Int64": lambda: pd.Series([1, None], dtype="Int64"),
    "pandas Float32": lambda: pd.array([1, None], dtype="Float32"),
    "pandas boolean": lambda: pd.Series([True, None], dtype="boolean"),
    "pandas in Arrow": lambda: pd.Series([1, None], dtype="double[pyarrow]"),
    "pandas category": lambda: pd.Series([1, None], dtype="category"),
    "pandas index": lambda: pd.Index([1, None], dtype="Int64"),
    "pandas frame": lambda: pd.DataFrame({"a": [1.0, None]}, dtype="Float64"),
    "polars Series": lambda: pl.Series([1, None]),
    "polars nested": lambda: pl.Series([[1, None]], dtype=pl.Array(pl.Int32, 2)),
    "polars frame": lambda: pl.DataFrame({"a": [1.0, None], "b": [1.0, 2.0]}),
    "Arrow array": lambda: pa.array([1.0, None]),
    "Arrow booleans": lambda: pa.array([True, None]),
    "Arrow chunks": lambda: pa.chunked_array([[1], [None, 2]]),
    "Arrow table": lambda: pa.table({"a": [1, None]}),
    "Arrow nested": lambda: pa.array([[1, None]], pa.list_(pa.int32(), 2)),
    "xarray on pandas": lambda: xr.Dataset({"a": pd.Series([1, None], dtype="Int64")})["a"],
    "masked dask": lambda: da.from_array(MASKED, 1, asarray=False),
    "dask series": lambda: dask_frame(pd.Series([1, None], dtype="Int64")),
    "masked __array__": lambda: Offers(lambda: MASKED),
    "in a list": lambda: [pl.Series([1, None]), pl.Series([1, 2])],
}


def dask_frame(frame):
    import dask.dataframe

    return dask.dataframe.from_pandas(frame, 2)


@pytest.mark.parametrize("kind", WITH_NULLS)
@pytest.mark.parametrize("copy", [None, True])
def test_nulls_and_masks_are_refused(kind, copy):
    with pytest.raises(BufferError, match="nulls|mask"):
        nd.asarray(WITH_NULLS[kind](), dtype="float64", copy=copy)


def test_nan_is_a_value_and_a_nullable_dtype_without_nulls_is_taken():
    for column in pd.Series([np.nan]), pl.Series([np.nan]), pa.array([np.nan]):
        assert np.isnan(nd.asarray(column).item())
    for dtype, name in ("Int32", "int32"), ("boolean", "bool"), ("category", "int64"):
        found = nd.asarray(pd.Series([1, 0], dtype=dtype))
        assert (found.dtype, found.tolist()) == (name, [1, 0])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(["a"]),
        pd.Series(pd.to_datetime(["2020-01-01"])),
        pd.Series([1, None], dtype=object),
        pl.Series(["a"]),
        pl.Series([[1], [1, 2]]),
        pl.Series([{"a": 1}]),
        pl.Series([2**70 + 1], dtype=pl.Int128),
        pl.Series([1]).cast(pl.Date),
        pl.Series([1]).cast(pl.Decimal(10, 2)),
        pa.chunked_array([["a"]]),
        pa.array([1], pa.timestamp("s")),
        pa.array([[1], [1, 2]]),
        xr.DataArray(["a"]),
    ],
    ids=lambda column: type(column).__module__.partition(".")[0],
)
def test_what_is_no_number_is_refused(column):
    with pytest.raises(BufferError):
        nd.asarray(column)


def test_a_refusal_names_the_columns_own_dtype():
    for column in pd.Series(["a"], dtype="string"), pl.Series(["a"]):
        with pytest.raises(BufferError, match=r"its dtype, [sS]tring, is not"):
            nd.asarray(column)


LISTS = {
    "Arrow": pa.array,
    "Arrow, large": lambda rows: pa.array(rows, pa.large_list(pa.array(rows).type.value_type)),
    "Arrow chunks": lambda rows: pa.chunked_array([pa.array(rows)[:1], pa.array(rows)[1:]]),
    "polars": pl.Series,
    "pandas": pd.Series,
    "pandas from Arrow": lambda rows: pa.array(rows).to_pandas(),
}


@pytest.mark.parametrize("kind", LISTS)
def test_a_column_of_lists_of_one_length_is_a_matrix(kind):
    rows = [[1, 2], [3, 4], [5, 6]]
    assert nd.convert(LISTS[kind](rows), "torch").tolist() == rows
    assert nd.asarray(LISTS[kind]([[0], *rows])[1:]).tolist() == rows
    assert nd.asarray(LISTS[kind]([rows, rows])).tolist() == [rows, rows]
    with pytest.raises(BufferError, match="1 to 3 items"):
        nd.asarray(LISTS[kind]([[1, 2], [3], [4, 5, 6]]))
    with pytest.raises(BufferError):
        nd.asarray(LISTS[kind]([[1, 2], None]))


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("other", [[1, 2], [0.5, 1.5]])
def test_a_dtype_does_not_round_a_tables_integers(kind, other):
    table = TABLES[kind]({"x": other, "id": [2**24 + 1, 2]})
    for cast in nd.asarray, lambda x, dtype: nd.convert(x, "torch", dtype=dtype, saturate=True):
        with pytest.raises(BufferError, match="'id' has integers that float32 would round"):
            cast(table, dtype="float32")
    with pytest.raises(OverflowError, match="float16"):
        nd.asarray(table, dtype="float16")
    assert nd.convert(table, "numpy", dtype="float16", saturate=True)[:, 1].tolist() == [65504, 2]


def test_a_column_of_embeddings_is_a_matrix():
    rows = [[0.0, 1], [2, 3], [4, 5]]
    arrow = pa.array(rows, pa.list_(pa.float32(), 2))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(rows, np.float32))
    for column in pl.Series(arrow), arrow, pa.chunked_array([arrow]), tensors:
        assert nd.asarray(column[1:], copy=False).tolist() == rows[1:]
    assert nd.asarray(pa.chunked_array([arrow, arrow])).tolist() == rows + rows


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_a_matrix_of_its_columns(kind):
    make = TABLES[kind]
    same = nd.asarray(make({"a": np.float32([1, 2]), "b": np.float32([3, 4])}))
    assert (same.dtype, same.tolist()) == ("float32", [[1, 3], [2, 4]])
    mixed = make({"a": [1, 2], "b": [0.5, 1.5], "c": [True, False]})
    assert nd.convert(mixed, "jax", dtype="float32").tolist() == [[1, 0.5, 1], [2, 1.5, 0]]
    with pytest.raises(nd.CopyRequiredError):
        nd.asarray(mixed, copy=False)
    with pytest.raises(BufferError, match="column 'b'"):
        nd.asarray(make({"a": [1], "b": ["x"]}))
    for large in 2**53 + 1, 2**63 - 1:
        with pytest.raises(BufferError, match="column 'a'.*would round"):
            nd.asarray(make({"a": [large], "b": [0.5]}))


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("target", ["numpy", "torch", "ndport"])
def test_a_joined_table_is_the_callers_own_and_is_not_copied_again(kind, target):
    table = TABLES[kind]({"a": [1, 2], "b": [0.5, 1.5]})
    with nd.profile() as profile:
        matrix = nd.convert(table, target)
    assert profile.copies[-1].reason == "its columns are apart in memory"
    snapshot = nd.convert(matrix[:], "arrow")
    nd.copyto(matrix, 0)
    assert snapshot.to_numpy().tolist() == nd.asarray(table).tolist() == [[1, 0.5], [2, 1.5]]


def test_a_joined_table_that_can_be_written_is_not_shared_with_jax():
    matrix = nd.asarray(pa.table({"a": np.float32([1, 2]), "b": np.float32([3, 4])}))
    snapshot = nd.convert(matrix, "jax")
    nd.copyto(matrix, 0)
    assert snapshot.tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("kind", TABLES)
def test_a_long_table_is_joined_exactly_or_refused(kind):
    columns = {"a": np.arange(6000), "b": np.full(6000, 1e300)}
    assert nd.asarray(TABLES[kind](columns)).tolist() == [[i, 1e300] for i in range(6000)]
    columns["a"][-1] = -(2**53) - 1
    with pytest.raises(BufferError, match="column 'a'.*would round"):
        nd.asarray(TABLES[kind](columns))


@pytest.mark.parametrize("kind", TABLES)
def test_any_two_columns_join_as_numpy_joins_them(kind):
    for first, second in itertools.product(REAL, REAL):
        columns = {"a": extremes(first), "b": extremes(second), "c": extremes(first)}
        expected = np.stack(list(columns.values()), axis=1)[1:]
        found = nd.convert(TABLES[kind](columns)[1:], "numpy")
        np.testing.assert_array_equal(found, expected, f"{first} and {second}", strict=True)
        assert found.flags.c_contiguous or first == second


def extremes(dtype):
    """Of those that a float64 holds."""
    if dtype == "bool":
        return np.array([True, False, True])
    if "float" in dtype:
        return np.array([0, np.nan, np.finfo(dtype).max], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, max(limits.min, 1 - 2**53), min(limits.max, 2**53 - 1)], dtype)


@pytest.mark.parametrize("kind", TABLES)
def test_each_table_in_a_stream_is_checked(kind):
    make = TABLES[kind]
    assert nd.asarray(make({"a": [0.5], "b": [2.0**60]})).tolist() == [[0.5, 2**60]]
    assert nd.asarray(make({"a": [0.5], "b": [-(2**60)]})).tolist() == [[0.5, -(2**60)]]
    with pytest.raises(BufferError, match="column 'b'.*would round"):
        nd.asarray(make({"a": [0.5], "b": [-(2**53) - 1]}))
    with pytest.raises(BufferError, match="column 'a'.*would round"):
        nd.asarray(make({"a": np.uint64([2**64 - 1]), "b": [-1]}))
    if kind != "pandas":
        with pytest.raises(BufferError, match="column 'a'.*nulls"):
            nd.asarray(make({"a": [0.5, None], "b": [1, 2]}))
    assert nd.asarray(make({"a": [0.5], "b": [1]})[:0]).shape == (0, 2)
    assert nd.asarray(make({})).shape == (0, 0)


def test_an_arrow_table_whose_columns_are_cut_differently_is_one_matrix():
    a, b = pa.chunked_array([[1.0], [2.0, 3.0]]), pa.chunked_array([[4, 5], [], [6]], pa.int8())
    assert nd.asarray(pa.table({"a": a, "b": b})).tolist() == [[1, 4], [2, 5], [3, 6]]


def test_a_frame_in_one_block_is_shared_read_only():
    values = np.arange(6.0).reshape(3, 2)
    frame = pd.DataFrame(values, copy=False)
    found = nd.asarray(frame, copy=False)
    assert (found.data_ptr, found.tolist()) == (values.ctypes.data, values.tolist())
    assert found.readonly != np.asarray(frame).flags.writeable
    frame[2] = 1.0
    with pytest.raises(nd.CopyRequiredError):
        nd.asarray(frame, copy=False)


def test_a_dask_frame_is_computed():
    frame = dask_frame(pd.DataFrame({"a": [1, 2, 3], "b": [0.5, 1, 2]}))
    assert nd.asarray(frame).tolist() == [[1, 0.5], [2, 1], [3, 2]]


@pytest.mark.parametrize("to", ["pandas", "polars", "xarray", "dask", pd.Series, pl.Series([1])])
def test_a_library_that_is_only_a_source_is_no_target(to):
    with pytest.raises((TypeError, ValueError), match="only a source|no way to make"):
        nd.convert([1], to)


def test_a_column_in_memory_is_an_operators_argument(twice):
    for kind, make in COLUMNS.items():
        column = make(np.arange(4.0))
        if kind in COMPUTED:
            with pytest.raises(BufferError, match=r"pass ndport.asarray\(x\)"):
                twice(column)
        else:
            assert nd.asarray(twice(column)).tolist() == [0, 2, 4, 6], kind


def test_the_type_of_an_arrow_target_is_kept():
    assert type(nd.convert(np.ones(3), pa.Tensor)) is pa.Tensor
    assert nd.convert(np.ones(3), pa).equals(pa.array([1.0, 1, 1]))


# ---- __array__ alone ----


class Offers:
    def __init__(self, make):
        self.make = make

    def __array__(self, dtype=None, copy=None):
        return self.make()


def test_the_array_method_is_shared_where_it_gives_its_own_memory():
    values = np.arange(3.0)
    assert nd.asarray(Offers(lambda: values), copy=False).data_ptr == values.ctypes.data
    assert nd.convert(Offers(lambda: values), "torch").data_ptr() == values.ctypes.data
    assert nd.asarray(Offers(lambda: values), copy=True).data_ptr != values.ctypes.data


def test_copy_false_refuses_an_array_method_that_ignores_it():
    with pytest.raises(nd.CopyRequiredError, match="Offers"):
        nd.convert(Offers(lambda: np.arange(3.0)), "numpy", copy=False)


def test_an_array_method_without_keywords_is_taken_but_cannot_promise_to_share():
    class Old:
        def __array__(self):
            return np.arange(2)

    assert nd.asarray(Old()).tolist() == [0, 1]
    with pytest.raises(nd.CopyRequiredError):
        nd.asarray(Old(), copy=False)


def test_an_array_method_that_fails_or_gives_no_array_is_reported():
    with pytest.raises(ZeroDivisionError):
        nd.asarray(Offers(lambda: 1 / 0))
    for wrong in [1], torch.ones(1), None:
        with pytest.raises(TypeError, match="expected a NumPy array"):
            nd.asarray(Offers(lambda wrong=wrong: wrong))
    with pytest.raises(AttributeError, match="__dlpack__"):
        nd.from_dlpack(Offers(lambda: np.ones(1)))


def test_what_an_array_method_made_is_not_a_destination():
    cache, codes = np.zeros(2), pd.Series([0, 0], dtype="category")
    for column in Offers(lambda: np.zeros(2)), Offers(lambda: cache), da.zeros(2), codes:
        with pytest.raises((BufferError, ValueError), match="no memory|read-only"):
            nd.copyto(column, np.ones(2, int))


def test_convert_takes_a_device():
    values = np.ones(3)
    assert nd.convert(values, "numpy", device="cpu") is values
    assert nd.convert(values, "torch", device=torch.device("cpu")).data_ptr() == values.ctypes.data
    with pytest.raises(BufferError, match="cuda"):
        nd.convert(values, "numpy", device="cuda")
    with pytest.raises(ValueError, match="nowhere"):
        nd.convert(values, "torch", device="nowhere")


@pytest.mark.parametrize("kind", ["csr_array", "coo_matrix", "dok_array"])
def test_a_sparse_array_is_refused_with_the_remedy(kind, twice):
    x = getattr(pytest.importorskip("scipy.sparse"), kind)(np.eye(2))
    converts = lambda x: nd.convert(x, "numpy"), lambda x: nd.convert_tree({"x": x}, "numpy")
    for take in nd.asarray, twice, *converts:
        with pytest.raises(TypeError, match=r"sparsely; pass x.toarray\(\)"):
            take(x)
