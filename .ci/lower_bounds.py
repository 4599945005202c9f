"""Print pip constraints that pin each dependency in pyproject.toml to the release series of its lower bound."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in map(Requirement, project["dependencies"]):
    (lower_bound,) = (Version(specifier.version) for specifier in requirement.specifier if specifier.operator == ">=")
    marker = f"; {requirement.marker}" if requirement.marker else ""
    print(f"{requirement.name}=={lower_bound.base_version}.*{marker}")
