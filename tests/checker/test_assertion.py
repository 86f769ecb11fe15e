"""`ndport.testing.assert_dlpack_conforms`."""

import numpy as np
import pytest

from ndport.testing import assert_dlpack_conforms

pytestmark = pytest.mark.usefixtures("toy")

BROKEN = "checker.toy:copy_is_unflagged"


def test_the_failure_says_what_was_seen_and_names_the_rule():
    with pytest.raises(AssertionError, match=r"(?s)keyword.copy_true.*IS_COPIED.*export-copy"):
        assert_dlpack_conforms(BROKEN, only="producer.keyword")


def test_a_known_failure_is_excused_and_no_other():
    assert_dlpack_conforms(BROKEN, only="producer.keyword", known=["*.copy_true", "consumer.plain"])
    with pytest.raises(AssertionError, match="copy_false") as caught:
        assert_dlpack_conforms("checker.toy:always_copies", only="*.copy_*", known="*.copy_none")
    assert "copy_none" not in str(caught.value)


def test_a_known_failure_that_no_longer_fails_is_reported():
    with pytest.raises(AssertionError, match=r"listed as known, but not failing: \*.copy_true"):
        assert_dlpack_conforms("checker.toy:sound", only="producer.keyword", known="*.copy_true")


def test_warnings_fail_only_when_strict():
    assert_dlpack_conforms("checker.toy:empty_has_data", only="*.empty_data")
    with pytest.raises(AssertionError, match="WARNING"):
        assert_dlpack_conforms("checker.toy:empty_has_data", only="*.empty_data", strict=True)


def test_a_wrong_call_is_not_an_assertion_failure():
    with pytest.raises(ValueError, match="cannot load the target 'no_such_module:adapter'"):
        assert_dlpack_conforms("no_such_module:adapter")
    with pytest.raises(TypeError, match="module:attribute"):
        assert_dlpack_conforms(np)
