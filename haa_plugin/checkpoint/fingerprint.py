"""A model's fingerprint, with the migration of the fingerprints of format version 1. Imports no torch."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

_VERSION1_METADATA_KEY = "former_fingerprints"
_VERSION1_OPTIONS = (
    "last_stride", "global_pooling", "alignment", "pooling", "head_crop", "fusion", "head_weight", "feature",
)  # fmt: skip


@dataclass(frozen=True)
class Fingerprint:
    """Identifies a model's features: two models have the same fingerprint only if their features are comparable.

    Attributes:
        value: The hash that new galleries, calibrations and exports store.
    """

    value: str
    _version1_values: frozenset[str] = frozenset()

    def matches(self, stored_value: object) -> bool:
        """Return whether ``stored_value`` is a hash that any format version stores for this model."""
        return stored_value in (self.value, *self._version1_values)

    def to_metadata(self) -> dict[str, str]:
        """Return the string entries that represent this fingerprint in an export or a conversion cache."""
        return {"fingerprint": self.value, _VERSION1_METADATA_KEY: json.dumps(sorted(self._version1_values))}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Self:
        """Read the entries of :meth:`to_metadata`, ignoring any others.

        Raises:
            KeyError: If ``metadata`` has no fingerprint.
            ValueError: If an entry is malformed.
        """
        try:
            return cls(metadata["fingerprint"], frozenset(json.loads(metadata.get(_VERSION1_METADATA_KEY, "[]"))))
        except TypeError as error:
            raise ValueError(f"{_VERSION1_METADATA_KEY} must be a JSON list of strings") from error

    @classmethod
    def from_weights_hash(
        cls,
        value: str,
        weights_hash: str,
        input_size: tuple[int, int],
        normalization: Sequence[Sequence[float]],
        options: Mapping[str, object],
    ) -> Self:
        """Build the fingerprint of a loaded model.

        Args:
            value: The model's current hash.
            weights_hash: The SHA-256 of its state dict.
            input_size: Its input's (height, width).
            normalization: Its input's (mean, std), three values each.
            options: Its architecture options.

        Returns:
            A fingerprint that also matches the hashes of format version 1.
        """
        version1_values = set()
        for head_crop in _list_head_crop_spellings(options.get("head_crop")):
            option_values = [head_crop if key == "head_crop" else options.get(key) for key in _VERSION1_OPTIONS]
            if options.get("brighten"):
                option_values.append("brighten")
            hashed_fields = [weights_hash, input_size, *map(list, normalization), option_values]
            version1_values.add(hashlib.sha256(repr(hashed_fields).encode()).hexdigest())
        return cls(value, frozenset(version1_values))


def _list_head_crop_spellings(head_crop: object) -> list[object]:
    """Version 1 hashed an integral side of ``head_crop`` as the user had written it: ``1`` or ``1.0``."""
    if not isinstance(head_crop, tuple):
        return [None]
    heights, widths = ([side, int(side)] if side == int(side) else [side] for side in head_crop)
    return [(height, width) for height in heights for width in widths]
