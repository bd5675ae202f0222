import json

import pytest

from fieldfit._cli.main import app, run


@pytest.fixture(autouse=True)
def here(digit_model, digits, tmp_path, monkeypatch):
    (tmp_path / "model").symlink_to(digit_model)
    (tmp_path / "images").symlink_to(digits / "few")
    monkeypatch.chdir(tmp_path)


def test_quiet_json_prints_nothing_else(tmp_path, capsys):
    assert (
        run(
            ["adapt", "model", "images", "--out", "run", "--json", "--quiet", "--require", "better"]
        )
        == 3
    )
    printed = capsys.readouterr()
    assert (
        json.loads(printed.out)["verdict"]
        == json.loads((tmp_path / "run/run.json").read_text())["verdict"]
    )
    assert not printed.err
    assert (
        run(
            [
                "--quiet",
                "predict",
                "run",
                "images",
                "--out",
                "p.csv",
                "--json",
                "--min-confidence",
                "0.6",
            ]
        )
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert 0 < result["unlabelled"] == result["images"] - sum(result["labels"].values())


def test_quiet_drops_the_hint_and_keeps_the_result(capsys):
    for flags, hinted in ([], True), (["--quiet"], False):
        assert run(["evaluate", "model", "images", *flags]) == 0
        printed = capsys.readouterr()
        assert ("Accuracy" in printed.out, "Next:" in printed.err) == (True, hinted)


def test_a_file_gives_options_and_the_command_line_wins(tmp_path, capsys):
    text = "[predict]\nout = 'a.csv'\nmin-confidence = 1\njson = true\n"
    (tmp_path / "site.toml").write_text(text, encoding="utf-8-sig")
    assert run(["predict", "model", "images", "--config", "site.toml", "--out", "b.csv"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["out"], result["unlabelled"]) == ("b.csv", 60)
    assert run(["predict", "model", "images"]) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("out = 'a.csv'", "Put [predict] above it"),
        ("[predcit]", "Did you mean 'predict'"),
        ("[predict]\nuot = 'a.csv'", "uot"),
        ("[predict]\nout = a.csv", "line 2"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, capsys, text, message):
    (tmp_path / "site.toml").write_text(text)
    assert run(["predict", "model", "images", "--out", "b.csv", "--config", "site.toml"]) == 2
    assert message in capsys.readouterr().err


def test_completion_knows_commands_and_options():
    script = app.generate_completion(shell="bash")
    assert all(word in script for word in ("drift", "--reference", "--quiet"))
