"""The main path in Firefox and WebKit, by WebDriver. Each skips unless its driver is installed."""

import os
import shutil
import time

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait
from studies import offline, serving

from hetevidence_gym.experiments.people.reading.collected import read_collected

DESIGN = """[experiment]
blocks = 1
block_trials = 2
practice_trials = 0
check_attempts = 0
confidence = true
questions = [{ name = "age", kind = "number", text = "Age?" }]
"""


@pytest.fixture(params=["Firefox", "WebKit"])
def driver(request):
    if request.param == "Firefox":
        if not (path := shutil.which("geckodriver")):
            pytest.skip("needs Firefox and geckodriver on the PATH")
        (options := webdriver.FirefoxOptions()).add_argument("-headless")
        driver = webdriver.Firefox(options, webdriver.FirefoxService(path))
    else:
        if not (path := shutil.which("WebKitWebDriver")) or "DISPLAY" not in os.environ:
            pytest.skip("needs WebKitWebDriver on the PATH, and a display such as xvfb-run's")
        driver = webdriver.WebKitGTK(service=webdriver.WebKitGTKService(path))
    with driver:
        yield driver


def test_the_main_path(driver, tmp_path):
    def find(selector):
        def shown(_):
            return next(
                (e for e in driver.find_elements("css selector", selector) if e.is_displayed()),
                False,
            )

        return WebDriverWait(driver, 30, 0.1).until(shown)

    def click(selector):
        time.sleep(0.5)
        driver.execute_script("arguments[0].scrollIntoView()", button := find(selector))
        ActionChains(driver).click_and_hold(button).pause(0.1).release().perform()

    def type_after(selector, keys):
        find(selector)
        ActionChains(driver).send_keys(keys).perform()

    site = offline(tmp_path, DESIGN)
    with serving(site) as address:
        driver.get(address)
        type_after("#participant", "p 1" + Keys.RETURN)
        for _ in range(4):
            click("#next")
        type_after("#left", "  j")
        type_after("#sure-1", "4")
        find("#feedback")
        click("#more")
        driver.refresh()
        for selector in ("#next", "#next", "#left", "#sure-2"):
            click(selector)
        type_after("#input-0", "31" + Keys.RETURN)
        find("#again")
        assert find("#ending").text == "Your answers are saved."
    collected = read_collected(site)
    found = collected.trials[["subject", "samples", "choice", "confidence"]].to_numpy().tolist()
    assert found == [["p 1", 2, "B", 4], ["p 1", 1, "A", 2]]
    assert collected.participants["age"].tolist() == [31]
