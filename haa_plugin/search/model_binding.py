"""The binding between a gallery and the one model whose features it contains."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from haa_plugin.checkpoint import download
from haa_plugin.errors import HAAError
from haa_plugin.inference.extractor import Extractor
from haa_plugin.io.files import PathLike
from haa_plugin.search import migration
from haa_plugin.search.database import DatabaseError
from haa_plugin.search.storage import Storage
from haa_plugin.verification.calibration import Calibration
from haa_plugin.verification.verifier import Verifier, bind_calibration

if TYPE_CHECKING:
    from torch import nn

type ModelSource = Extractor | nn.Module | PathLike


def create_extractor(model: ModelSource | None, **options: Any) -> Extractor:
    """Return ``model`` if it is an extractor, or else a new extractor of it with ``options``."""
    return model if isinstance(model, Extractor) else Extractor(model, **options)


def describe_model(extractor: Extractor) -> dict[str, object]:
    """Return the ``meta`` values with which a gallery loads its model again."""
    return {
        "weights": extractor.source,
        "name": extractor.description.name,
        "input_size": list(extractor.input_size),
    }


class ModelBinding:
    """Loads a gallery's model on first use, and rejects any other. The first stored entry binds the gallery.

    Args:
        storage: The gallery.
        extractor: The model, or ``None`` to load the gallery's own.
        options: The ``device``, ``backend`` and ``precision`` of a model that is loaded.

    Raises:
        HAAError: If ``extractor`` is not the gallery's model.
    """

    def __init__(self, storage: Storage, extractor: Extractor | None, options: dict[str, Any]) -> None:
        self._storage = storage
        self.options = options
        self._extractor: Extractor | None = None
        self._unsaved_meta: dict[str, str] = {}
        self._verifier_arguments: object = None
        if extractor:
            self.set_extractor(extractor)

    def _read_meta(self) -> dict[str, Any]:
        return self._storage.read_meta() | self._unsaved_meta

    def set_extractor(self, extractor: Extractor) -> None:
        """Use ``extractor``, which must be the gallery's model."""
        if update := migration.get_fingerprint_update(
            self._read_meta(), extractor.backend.model_info.model_fingerprint
        ):
            try:
                with self._storage.open_transaction(write=True):
                    self._storage.update_meta(update | ({"weights": extractor.source} if extractor.source else {}))
            except DatabaseError:  # a read-only gallery can still be searched
                self._unsaved_meta = update
        self.validate_model(extractor.fingerprint)
        self._extractor = extractor

    def load_extractor(self) -> Extractor:
        """Return the gallery's model, or the default model if the gallery is not bound yet."""
        if self._extractor is not None:
            self.validate_model(self._extractor.fingerprint)  # another writer may have bound the gallery since
            return self._extractor
        path = self._storage.path
        meta = self._read_meta()
        if meta.get("weights"):
            try:
                extractor = Extractor(
                    meta["weights"], name=meta.get("name"), input_size=meta["input_size"], **self.options
                )
            except HAAError as error:
                raise HAAError(f"{error}. If they have moved, update {path} with `haa index --weights`") from error
        elif migration.get_fingerprints(meta):
            raise HAAError(f"{path}: stores no weights path for its model; pass `model` or --weights")
        else:
            extractor = Extractor(**self.options)
        self.set_extractor(extractor)
        return extractor

    def validate_model(self, fingerprint: str | None = None, dim: int | None = None) -> None:
        """Raise :class:`HAAError` if ``fingerprint`` or ``dim`` is not that of the gallery's features."""
        meta = self._read_meta()
        fingerprints = migration.get_fingerprints(meta)
        if not fingerprints:
            return
        if fingerprint not in (None, *fingerprints):
            mismatch = f"expected fingerprint {fingerprints[0][:16]}, got {str(fingerprint)[:16]}"
        elif dim not in (None, meta["dim"]):
            mismatch = f"expected {meta['dim']} dimensions, got {dim}"
        else:
            return
        model_name = " ".join(filter(None, (meta.get("name"), download.redact_url(meta.get("weights", "")))))
        raise HAAError(
            f"{self._storage.path}: contains features of another model ({model_name or 'unnamed'}): {mismatch}"
        )

    def resolve_fingerprint(self, fingerprint: str) -> None:
        """Load the gallery's model if ``fingerprint`` is unknown, because loading it can migrate the stored one."""
        meta = self._read_meta()
        if meta.get("weights") and fingerprint not in migration.get_fingerprints(meta):
            with suppress(HAAError):  # `bind_model` reports the mismatch
                self.load_extractor()

    def bind_model(self, fingerprint: str, dim: int) -> None:
        """Validate the model of new features, and record it if they are the first. Call it in a write transaction."""
        self.validate_model(fingerprint, dim)
        if not migration.get_fingerprints(self._read_meta()):
            self._storage.update_meta({"fingerprint": fingerprint, "dim": dim})
        self.save_model_source()

    def save_model_source(self) -> None:
        """Record the loaded model's weights path, if it changed."""
        meta = self._read_meta()
        if self._extractor and self._extractor.fingerprint in migration.get_fingerprints(meta):
            values = describe_model(self._extractor)
            if changed_values := {key: value for key, value in values.items() if value and value != meta.get(key)}:
                with self._storage.open_transaction(write=True):
                    self._storage.update_meta(changed_values)

    def _get_fingerprints(self, meta: dict[str, Any]) -> list[str]:
        return migration.get_fingerprints(meta) or ([self._extractor.fingerprint] if self._extractor else [])

    def save_calibration(self, calibration: Calibration) -> None:
        """Store a site calibration, which must belong to the gallery's model."""
        with self._storage.open_transaction(write=True):
            meta = self._read_meta()
            has_model = bool(self._extractor or meta.get("weights"))
            calibration = bind_calibration(calibration, self._get_fingerprints(meta), has_model=has_model)
            self._storage.update_meta({"calibration": calibration.model_dump()})

    def load_verifier(self) -> Verifier:
        """Return the verifier for the gallery's calibration, which is parsed again only after a change."""
        meta = self._read_meta()
        fingerprints = self._get_fingerprints(meta)
        calibration = meta.get("calibration") or meta.get("impostor_calibration")
        if self._verifier_arguments != (fingerprints, calibration):
            self._verifier = Verifier.from_stored(fingerprints, site_calibration=calibration, origin=self._storage.path)
            self._verifier_arguments = (fingerprints, calibration)
        return self._verifier
