"""Registries that map explicit names to backbones, losses and augmentations."""

import importlib
import inspect
import re
from collections.abc import Mapping, Sequence

from fvcore.common import registry as fvcore_registry

from haa_plugin.errors import HAAError, require_choice

ComponentSpec = str | Mapping[str, object]
"""A registered name, or a mapping of ``name`` and the constructor's keyword arguments."""


class Registry[Entry](fvcore_registry.Registry):
    """fvcore's registry with explicit names, and with ``HAAError`` for a duplicate or unknown one.

    Args:
        name: What the entries are, in the singular, such as ``"backbone"``. Error messages use it.
    """

    _name: str
    _obj_map: dict[str, Entry]

    def register(self, name: str, entry: Entry) -> None:
        """Add ``entry`` under ``name``. Registering the same object again has no effect.

        Raises:
            HAAError: If ``name`` is registered for another object.
        """
        if name not in self:
            self._do_register(name, entry)
        elif self._obj_map[name] is not entry:
            raise HAAError(f"the {self._name} name {name!r} is already registered")

    def unregister(self, name: str) -> None:
        """Remove the entry named ``name``, if there is one."""
        self._obj_map.pop(name, None)

    def get(self, name: str) -> Entry:
        """Return the entry named ``name``.

        Raises:
            HAAError: If there is none. The message lists the nearest names.
        """
        require_choice(self._name, name, self.get_names())
        return super().get(name)

    def get_names(self) -> list[str]:
        """Return the registered names, in the order of registration."""
        return list(self._obj_map)


class ClassRegistry[Component]:
    """The subclasses of one base class, which registers each of them from ``__init_subclass__``.

    Args:
        name: What the classes are, in the singular, such as ``"loss"``. Error messages use it.
        builtin_modules: The modules that define the built-in classes. They are imported on first use, so that their
            names are reserved whatever the user has imported.
    """

    def __init__(self, name: str, builtin_modules: Sequence[str]) -> None:
        self._name = name
        self._builtin_modules = builtin_modules
        self._definitions: Registry[dict[str, type[Component]]] = Registry(name)
        """For each registered name, the classes that claim it, by module and class name."""

    def register(self, component_class: type[Component], name: str | None = None) -> str:
        """Register a class. It replaces one of the same module and class name, as when a notebook cell is run again.

        Args:
            component_class: The class.
            name: Its name in configs. The default is the class name in snake case, without a ``Loss`` suffix.

        Returns:
            The registered name.

        Raises:
            HAAError: If the name belongs to a built-in class.
        """
        name = name or derive_config_name(component_class.__name__)
        is_builtin = component_class.__module__ in self._builtin_modules
        if not is_builtin:
            self._import_builtins()
        if name not in self._definitions:
            self._definitions.register(name, {})
        definitions = self._definitions.get(name)
        if not is_builtin and any(other.__module__ in self._builtin_modules for other in definitions.values()):
            raise HAAError(
                f"class {component_class.__name__}: {name!r} is the name of a built-in {self._name}; rename the class, "
                f"or define it as `class {component_class.__name__}({component_class.__bases__[0].__name__}, "
                f'name="my_{name}")`'
            )
        definitions[f"{component_class.__module__}.{component_class.__name__}"] = component_class
        return name

    def get(self, name: str) -> type[Component]:
        """Return the class named ``name``.

        Raises:
            HAAError: If no class has that name, or several different ones do.
        """
        self._import_builtins()
        definitions = self._definitions.get(name)
        if len(definitions) > 1:
            raise HAAError(
                f"the {self._name} name {name!r} is ambiguous between {' and '.join(definitions)}; "
                "pass an instance, or give each class its own `name=`"
            )
        return next(iter(definitions.values()))

    def build(self, spec: ComponentSpec) -> Component:
        """Instantiate the class that a config names.

        Args:
            spec: A name, or a mapping of ``name`` and keyword arguments.

        Returns:
            The instance.

        Raises:
            HAAError: If the name is unknown or ambiguous, or an argument is unknown, missing or invalid.
        """
        arguments = {"name": spec} if isinstance(spec, str) else dict(spec)
        name = str(arguments.pop("name", ""))
        component_class = self.get(name)
        for argument in arguments:
            require_choice(f"setting of {name}:", argument, inspect.signature(component_class).parameters)
        try:
            return component_class(**arguments)
        except HAAError as error:
            raise HAAError(f"{name}: {error}") from error

    def _import_builtins(self) -> None:
        for module_name in self._builtin_modules:
            importlib.import_module(module_name)


def derive_config_name(class_name: str) -> str:
    """Return the default registered name: ``center`` for ``CenterLoss``, and ``motion_blur`` for ``MotionBlur``."""
    stem = class_name.removesuffix("Loss") or class_name
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", stem).lower()
