"""The error of a unit that could not be built or loaded."""

from cuda_cookbook.core.errors import CookbookError


class BuildError(CookbookError):
    """The first line names the cause; the compiler's own messages follow."""
