"""The entry point of the ``haa`` command."""

import importlib
import sys
from pathlib import Path

import pytest

from haa_plugin import HAAError
from haa_plugin.cli import COMMANDS, build_parser, info, main
from helpers import run_subprocess


def run_failing_command(error, monkeypatch):
    def raise_error(args):
        raise error

    monkeypatch.setattr(info, "run_command", raise_error)
    return main(["info"])


@pytest.mark.parametrize("command", COMMANDS)
def test_main_prints_help_of_command(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    first_word = importlib.import_module(f"haa_plugin.cli.{command}").__doc__.split()[0]
    assert first_word in capsys.readouterr().out


def test_help_lists_every_command():
    assert set(COMMANDS) <= set(build_parser("").format_help().split())


def test_help_does_not_import_torch():
    script = "import sys, haa_plugin.cli as cli; cli.build_parser('').format_help(); print('torch' in sys.modules)"
    assert run_subprocess(sys.executable, "-c", script).strip() == "False"


def test_main_rejects_unknown_argument(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["info", "--unknown\x1b"])
    assert r"unrecognized arguments: --unknown\x1b" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "exit_status", "message"),
    [
        (HAAError("a\x1b[2J.png: corrupt"), 1, "haa: error: a\\x1b[2J.png: corrupt\n"),
        (OSError("disk failure"), 1, "haa: error: disk failure\n"),
        (HAAError("\n".join("x" * 20)), 1, "haa: error: " + "x\n" * 12 + "... and 8 more\n"),
        (KeyboardInterrupt(), 130, "haa: interrupted\n"),
    ],
    ids=["escaped", "os_error", "truncated", "interrupt"],
)
def test_main_reports_error_without_traceback(error, exit_status, message, monkeypatch, capsys):
    assert run_failing_command(error, monkeypatch) == exit_status
    assert capsys.readouterr().err == message


def test_main_does_not_hide_bugs(monkeypatch):
    with pytest.raises(ZeroDivisionError):
        run_failing_command(ZeroDivisionError(), monkeypatch)


def test_main_rejects_output_that_is_an_input(run_cli):
    Path("model.npz").write_text("weights")
    assert "reads it" in run_cli("extract", ".", "--weights", "model.npz", "--out", "./model.npz", fails=True)
    assert Path("model.npz").read_text() == "weights"


def test_main_rejects_output_that_is_a_gallery(run_directory, dataset_root, run_cli):
    query_directory = dataset_root / "drawn_people/query"
    run_cli("index", query_directory, "--gallery", "g.json", "--weights", run_directory / "model.pth")
    content = Path("g.json").read_bytes()
    assert "is a gallery" in run_cli("search", query_directory, "--gallery", "g.json", "--out", "./g.json", fails=True)
    assert Path("g.json").read_bytes() == content


def test_gallery_commands_with_cached_conversion_do_not_import_torch(run_directory, dataset_root, run_cli, monkeypatch):
    monkeypatch.setenv("HAA_BACKEND", "onnxruntime")
    query_directory = dataset_root / "drawn_people/query"
    first_path, second_path, *_ = sorted(query_directory.iterdir())
    weights = run_directory / "model.pth"
    run_cli(
        "index", query_directory, "--gallery", "g.db", "--weights", weights, "--camera", "door", "--precision", "fp32"
    )
    commands = [
        ["index", dataset_root / "drawn_people/gallery", "--gallery", "g.db", "--precision", "fp32"],
        ["search", first_path, "--gallery", "g.db", "--precision", "fp32"],
        ["compare", first_path, second_path, "--weights", weights, "--precision", "fp32"],
        ["extract", first_path, "--weights", weights, "--out", "features.npz", "--precision", "fp32"],
        ["forget", "--gallery", "g.db", "--camera", "door"],
    ]
    script = (
        "import sys, haa_plugin.cli\n"
        f"for arguments in {[list(map(str, command)) for command in commands]}:\n"
        "    assert haa_plugin.cli.main(arguments) == 0, arguments\n"
        "    assert not sys.modules.keys() & {'torch', 'torchreid'}, arguments\n"
    )
    assert "features.npz" in run_subprocess(sys.executable, "-c", script)
