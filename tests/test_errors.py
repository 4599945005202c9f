"""Formatting and collection of error messages."""

import pytest

from haa_plugin.errors import ErrorCollector, HAAError, require_choice


@pytest.mark.parametrize(
    ("choices", "hint"),
    [(["torch", "openvino"], "choose from openvino, torch"), (["torch", *"0123456789"], "the nearest are torch")],
)
def test_require_choice_lists_all_or_closest_choices(choices, hint):
    with pytest.raises(HAAError, match=f"^unknown backend 'torhc'; {hint}$"):
        require_choice("backend", "torhc", choices)


def test_error_collector_raises_all_messages_on_exit():
    with pytest.raises(HAAError, match=r"^first\nsecond$"), ErrorCollector() as errors:
        for message in ("first", "second"):
            with errors.collect():
                raise HAAError(message)
