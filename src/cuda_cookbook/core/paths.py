"""Where the shipped sources and the generated files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]

# A wheel carries csrc/ and params.yaml inside the package; a checkout has them at its root.
SHIPPED = PACKAGE if (PACKAGE / "csrc").is_dir() else PACKAGE.parents[1]
CSRC = SHIPPED / "csrc"
DEFAULT_PARAMS = SHIPPED / "params.yaml"

# Relative to the current folder.
RECEIPTS = Path("receipts")
WORK = Path(".cookbook")
REPORTS = WORK / "profiles"  # Nsight Compute's own files


def with_home(path: Path) -> Path:
    """Expands `~` and `~user`. Any other name that starts so, such as `~old.py`, is a file's."""
    try:
        return path.expanduser()
    except RuntimeError:
        return path
