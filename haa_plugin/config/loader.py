"""Reading config files with their ``_BASE_``, and formatting configs as YAML."""

from collections import Counter
from collections.abc import Hashable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import yaml

from haa_plugin.config.schema import (
    DEFAULTS,
    KEYS,
    FlatConfig,
    flatten_config,
    parse_values,
    to_json_types,
    unflatten_config,
)
from haa_plugin.errors import HAAError, require_choice
from haa_plugin.io.files import PathLike

RECIPE_DIRECTORY = Path(str(files("haa_plugin.configs")))
MAX_CONFIG_BYTES = 2**20
GENERATED_HEADER = "# Written by haa-plugin.\n"
"""The first line of the ``config.yaml`` that a run writes."""


class ConfigFile(NamedTuple):
    """A config file, merged with its bases.

    Attributes:
        values: The values by dotted key.
        origin: The file's path, for error messages.
        required_keys: The keys that the user wrote in this file, which must take effect. A base, a packaged recipe
            and a run's ``config.yaml`` have none.
    """

    values: FlatConfig
    origin: str = ""
    required_keys: frozenset[str] = frozenset()


def list_recipes() -> dict[str, Path]:
    """Return the path of each packaged recipe, by name."""
    paths = sorted(RECIPE_DIRECTORY.rglob("*.yaml"))
    return {path.relative_to(RECIPE_DIRECTORY).with_suffix("").as_posix(): path for path in paths}


def find_config_file(name: PathLike) -> Path:
    """Return the path of a config file, or of a packaged recipe named with or without ``configs/`` and ``.yaml``.

    Raises:
        HAAError: If ``name`` is neither.
    """
    path = Path(name).expanduser()
    if path.is_file():
        return path
    recipe_name = str(name).removeprefix("configs/").removesuffix(".yaml")
    recipe_paths = list_recipes()
    require_choice("config file or recipe", recipe_name, recipe_paths)
    return recipe_paths[recipe_name]


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects a repeated section or key, of which plain YAML keeps only the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        names = set()
        for key, _ in node.value:
            if key.value in names:
                raise HAAError(f"line {key.start_mark.line + 1} repeats {key.value!r}; merge the two entries")
            names.add(key.value)
        return super().construct_mapping(node, deep)


def read_config(name: PathLike, descendants: tuple[Path, ...] = ()) -> ConfigFile:
    """Read a config file and the chain of its ``_BASE_`` files.

    Args:
        name: A path, or the name of a packaged recipe.
        descendants: The files that extend this one, to detect a cycle.

    Returns:
        The merged values, in which a file overrides its base.

    Raises:
        HAAError: If a file is missing, malformed or larger than 1 MiB, or has an unknown, repeated or invalid key.
    """
    path = find_config_file(name)
    try:
        if (byte_count := path.stat().st_size) > MAX_CONFIG_BYTES:
            raise HAAError(f"{byte_count} bytes exceed the limit of 1 MiB")
        if path.resolve() in descendants:
            raise HAAError("it is its own _BASE_")
        text = path.read_text(encoding="utf-8-sig")
        tree = yaml.load(text, _UniqueKeyLoader)
        if not isinstance(tree, dict):
            raise HAAError(f"expected sections of keys and values, got {type(tree).__name__}")
        base_name = tree.pop("_BASE_", None)
        items = list(flatten_config(tree))
    except (yaml.YAMLError, ValueError, OSError, TypeError, RecursionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise HAAError(f"{path}: cannot read this config ({cause})") from error
    values = dict(items)
    if len(values) < len(items):
        repeated_key, _ = Counter(key for key, _ in items).most_common(1)[0]
        raise HAAError(f"{path}: sets {repeated_key} twice")
    parse_values(values, path)
    is_user_file = not (path.is_relative_to(RECIPE_DIRECTORY) or text.startswith(GENERATED_HEADER))
    required_keys = frozenset(values if is_user_file else ())
    if base_name:
        sibling_path = path.parent / Path(str(base_name)).expanduser()
        base = read_config(sibling_path if sibling_path.is_file() else str(base_name), (*descendants, path.resolve()))
        values = base.values | values
    return ConfigFile(values, str(path), required_keys)


def format_yaml(values: Mapping[str, object]) -> str:
    """Format values by dotted key as the text of a config file."""
    return yaml.safe_dump(unflatten_config(values), sort_keys=False, default_flow_style=None, allow_unicode=True)


def format_defaults_yaml() -> str:
    """Format every key with its default and description: the text of ``configs/defaults.yaml``."""
    lines = [
        "# Every key of `haa train` and `haa test` with its default, as `haa info --settings` prints them.",
        "# Each model option is also a key under `haa`, such as haa.pooling or haa.backbone_weights.",
    ]
    previous_parents: list[str] = []
    for key, value in to_json_types(DEFAULTS).items():
        *parents, name = key.split(".")
        for depth, parent in enumerate(parents):
            if parents[: depth + 1] != previous_parents[: depth + 1]:
                lines.append(f"{'  ' * depth}{parent}:")
        previous_parents = parents
        entry = "  " * len(parents) + yaml.safe_dump({name: value}, default_flow_style=True).strip()[1:-1]
        lines.append(f"{entry:33} # {KEYS[key].description}")
    return "\n".join(lines) + "\n"
