import os
import shutil

# The suite runs one process a core, and so do the commands that it starts.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import Phase, settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
# For mutate.py, which needs to know only that a test fails.
settings.register_profile("unshrunk", settings.get_profile("quick"), phases=[Phase.generate])
settings.load_profile("quick")
_USUAL = {}


@pytest.fixture(scope="session", autouse=True)
def warm_workers():
    """Or each command would wait for its workers to load torch."""
    from hetevidence_gym.experiments.core.processes import workers_kept

    with workers_kept():
        yield


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def brief_fits():
    """For a module that tests what surrounds a fit: its checks are loose, so it is less precise."""
    from hetevidence_gym.experiments.people.mcmc import sampler

    _USUAL.update(LIMITS=sampler.LIMITS, FEWEST_ROUNDS=sampler.FEWEST_ROUNDS)
    with pytest.MonkeyPatch.context() as patch:
        loose = {sampler.R_HAT: 1.6, sampler.EFFECTIVE_DRAWS: 30, sampler.SUBJECTS_R_HAT: 2.5}
        patch.setattr(sampler, "LIMITS", loose)
        patch.setattr(sampler, "FEWEST_ROUNDS", 100)
        yield


@pytest.fixture
def careful_fits(monkeypatch):
    """Undoes `brief_fits` for one test."""
    from hetevidence_gym.experiments.people.mcmc import sampler

    for name in ("LIMITS", "FEWEST_ROUNDS"):
        monkeypatch.setattr(sampler, name, _USUAL.get(name, getattr(sampler, name)))


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []
