"""Runs programs that were written for Theano. Nothing else in symdl depends on this package."""

import sys

from symdl.compat.aliases import restore_removed_aliases
from symdl.compat.hdf5 import restore_byte_attributes
from symdl.compat.importing import TheanoImporter, TheanoModule
from symdl.compat.pickles import accept_theano_pickles
from symdl.errors import user_error

__all__ = ["install"]


def install() -> None:
    """Makes `import theano` mean symdl in this process, and restores the aliases that old programs use."""
    if "theano" in sys.modules and not isinstance(sys.modules["theano"], TheanoModule):
        raise user_error(RuntimeError, "another theano is already imported; restart, and call install() first")
    if not any(isinstance(finder, TheanoImporter) for finder in sys.meta_path):
        sys.meta_path.insert(0, TheanoImporter())
        restore_removed_aliases()
        restore_byte_attributes()
        accept_theano_pickles()
