import ast

from cuda_cookbook.core.paths import PACKAGE

# Private attributes of tensors, ops and modes, which a dotted name does not show to be torch's.
OF_OBJECTS = {"_version", "_schema", "_base", "_op", "_is_zerotensor", "__torch_dispatch__"}


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [
                f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names
            ]
        else:
            names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
        for first, *rest in (name.split(".") for name in names):
            is_private = any(part.startswith("_") and not part.endswith("__") for part in rest)
            if (first == "torch" and is_private and "(" not in "".join(rest)) or (
                first != "self" and OF_OBJECTS & {*rest}
            ):
                yield node.lineno


def test_a_private_use_is_recognised():
    source = "import torch._dynamo\nfrom torch.cuda import _sleep\nx._version\ntorch.__version__"
    assert list(private_uses(source)) == [1, 2, 3]


def test_only_the_runtime_uses_torchs_private_parts():
    files = [f for f in PACKAGE.rglob("*.py") if not f.is_relative_to(PACKAGE / "runtime")]
    assert [f"{f}:{line}" for f in files for line in private_uses(f.read_bytes())] == []
