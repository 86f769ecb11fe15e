"""What `ndport` has of keys, libraries and profiles, under the names that pickles use.

It is all imported at the first use of any, as each leads to objects of the others.
"""

from ndport._core import _publish
from ndport._ops.keys import DispatchKey, DispatchKeySet, _ThreadKeys, exclude_keys, include_keys
from ndport._ops.library import FALLTHROUGH, Library, Registration, load_library, register_fallback
from ndport._ops.profile import Calls, Copy, Profile, profile

_Calls, _Copy = Calls, Copy

for _each in (
    *(DispatchKey, DispatchKeySet, _ThreadKeys, exclude_keys, include_keys),
    *(Library, Registration, load_library, register_fallback, Profile, profile),
):
    _publish(_each, _each.__name__)
_publish(Calls, "_Calls")
_publish(Copy, "_Copy")
type(FALLTHROUGH).__module__ = DispatchKey.new.__module__ = "ndport"
