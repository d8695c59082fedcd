"""Which failures of a store are waited for, and what is said of them."""

import errno
from unittest.mock import Mock

import fsspec
import pytest

from dxgb.errors import InputError
from dxgb.io.stores import explained, patiently, reason

REMOTE, LOCAL = fsspec.filesystem("memory"), fsspec.filesystem("file")


def test_a_failure_that_passes_is_repeated_but_not_on_a_local_disk():
    assert patiently(REMOTE, Mock(side_effect=[ConnectionResetError(), "done"])) == "done"
    with pytest.raises(ConnectionResetError):
        patiently(LOCAL, Mock(side_effect=[ConnectionResetError(), "done"]))


@pytest.mark.parametrize(
    "error",
    [PermissionError(), OSError(errno.EDQUOT, "full"), NotImplementedError(), KeyError(), InputError()],
)
def test_a_failure_that_lasts_is_not_repeated(error):
    with pytest.raises(type(error)):
        patiently(REMOTE, Mock(side_effect=[error, "done"]))


def test_a_reason_has_no_credentials():
    error = OSError("no answer from https://me:hunter2@host/model for '/v1/model?delegation=hunter2'.")
    assert reason(error) == "no answer from https://host/model for '/v1/model'"


def test_an_error_does_not_show_a_signed_urls_signature():
    url = "https://host/model?signature=hunter2"
    with pytest.raises(InputError) as caught, explained(REMOTE, f"Cannot read {url}", "Try another."):
        raise FileNotFoundError(url)
    assert "hunter2" not in str(caught.value) and "https://host/model" in str(caught.value)


def test_an_error_that_is_not_the_stores_is_left_alone():
    with pytest.raises(KeyError), explained(REMOTE, "Cannot read it", "Try another."):
        raise KeyError
