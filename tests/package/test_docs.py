"""The manual: its samples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from ranks import NO_WORKER_IS_LEFT, torchrun

from bench import sweeps

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language="python"):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize(
    "page",
    [each for each in PAGES if samples(each) and each.stem != "distributed"],
    ids=lambda p: p.name,
)
def test_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(samples(page), page.name, "exec"), {})


@pytest.mark.whole_process
def test_the_distributed_sample(tmp_path):
    sample = samples(ROOT / "docs" / "distributed.md")
    (tmp_path / "sample.py").write_text(sample + NO_WORKER_IS_LEFT)
    torchrun(tmp_path / "sample.py")


def test_the_sample_sweep(tmp_path):
    (tmp_path / "sample.yaml").write_text(samples(ROOT / "docs" / "benchmarks.md", "yaml"))
    assert len(sweeps.read(tmp_path / "sample.yaml", None)) == 12


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in titles]
