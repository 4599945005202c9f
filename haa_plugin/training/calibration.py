"""The calibration that is stored in a trained model's file."""

from haa_plugin.errors import HAAError
from haa_plugin.training.evaluator import Evaluator
from haa_plugin.verification import dataset_calibration


def calibrate_model(evaluator: Evaluator) -> dict[str, object] | None:
    """Calibrate on the first target's test identities, with the features of the last evaluation.

    Args:
        evaluator: The evaluator of the final weights. Its log says why a calibration failed.

    Returns:
        The calibration as a model file stores it. None if the evaluated features are not the model's own, or if the
        target has too few identities.
    """
    if evaluator.last_features is None:
        return None
    features, fingerprint = evaluator.last_features
    name, splits = next(iter(evaluator.data.get_targets().items()))
    try:
        return dataset_calibration.calibrate_on_samples(
            dataset_calibration.get_query_identity_samples(splits), features, fingerprint, name
        ).model_dump()
    except HAAError as error:
        evaluator.log(f"The model is saved without a calibration: {error}")
        return None
