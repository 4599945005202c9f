"""Imports run in one direction between the package's directories."""

import ast
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "haa_plugin"
LAYERS = [
    "errors", "utils", "io", "distributed", "torchreid_compat.api", "layers", "checkpoint", "torchreid_compat.models",
    "partial", "transforms", "visualization.drawing", "datasets", "torchreid_compat.datasets", "models", "metrics",
    "inference", "evaluation", "verification", "config", "training", "adaptation", "search", "visualization",
    "torchreid_compat", "pipelines", "__init__", "cli", "__main__",
]  # fmt: skip


def get_layer(module):
    """Return the index in LAYERS of the longest prefix of `module`."""
    prefixes = [layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")]
    return LAYERS.index(max(prefixes, key=len, default="__init__"))


def iterate_imports():
    """Yield (importing module, imported name) for every import in the package."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        module = ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module, prefix + alias.name) for alias in node.names)


def test_only_the_compatibility_api_imports_torchreid():
    importers = {module for module, name in iterate_imports() if name.split(".")[0] == "torchreid"}
    assert importers == {"torchreid_compat.api"}


def test_modules_import_only_from_lower_layers():
    violations = [
        f"{module} imports {name}"
        for module, name in iterate_imports()
        if name.startswith("haa_plugin.") and get_layer(name.removeprefix("haa_plugin.")) > get_layer(module)
    ]
    assert not violations, "\n".join(violations)
