"""Package discovery: the top-level ``configs/`` directory ships inside the wheel as ``haa_plugin.configs``."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["haa_plugin*"]), "haa_plugin.configs"],
    package_dir={"haa_plugin.configs": "configs"},
    include_package_data=False,
    package_data={"": ["**/*.yaml", "weights/*", "templates/*.jinja", "py.typed"]},
)
