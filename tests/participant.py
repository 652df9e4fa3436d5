"""A scripted participant who knows only what is on the screen."""

import math

from playwright.sync_api import expect

LEGEND = """() => Object.fromEntries([...document.querySelectorAll('.legend > div')].flatMap(
    (group) => [...group.querySelectorAll('figure')].map((figure) => [
        figure.querySelector('svg').ariaLabel,
        [group.firstChild.textContent.includes('right') ? 1 : -1, parseFloat(figure.textContent)],
    ])))"""
SCREEN = """() => ({
    title: document.querySelector('.card > h1')?.textContent,
    picture: document.querySelector('.stage > svg')?.ariaLabel,
    canSample: document.querySelector('#more')?.disabled === false,
    rates: !!document.querySelector('#sure-1'),
    text: document.body.innerText,
})"""


class Participant:
    """Adds up the odds that the legend gives, and stops at a bound that depends on the price."""

    def __init__(self, page, bounds, look=lambda name: None):
        self.page, self.bounds, self.look = page, bounds, look
        self.seen = []  # for each trial, the weights for the right side

    def _weights(self):
        legend = self.page.evaluate(LEGEND)
        return {
            name: sign * math.log10(sure / (100 - sure)) for name, (sign, sure) in legend.items()
        }

    def _check(self):
        page = self.page
        shown = page.locator("fieldset svg").get_attribute("aria-label")
        side = "right" if self._weights()[shown] > 0 else "left"
        for index, answer in enumerate((side, "yes", self.price, "100 points")):
            page.locator(f'input[name="q{index}"][value="{answer}"]').check()

    def _trial(self):
        weights, seen = self._weights(), []
        while abs(sum(seen)) < self.bounds[self.price] and self.page.evaluate(SCREEN)["canSample"]:
            self.page.keyboard.press("Space")
            seen.append(weights[self.page.evaluate(SCREEN)["picture"]])
        self.look("trial")
        self.seen.append(seen)
        if len(self.seen) % 2:
            self.page.keyboard.press("j" if sum(seen) > 0 else "f")
        else:
            self.page.dispatch_event("#right" if sum(seen) > 0 else "#left", "click")

    def play(self, trials=math.inf):
        """Until the last screen, or until it has done this many more trials."""
        goal = len(self.seen) + trials
        for _ in range(500):
            self.page.wait_for_selector(".card > h1, #left, #sure-1")
            now = self.page.evaluate(SCREEN)
            if now["title"]:
                self.look(now["title"])
            if "Each clue costs " in now["text"]:
                self.price = now["text"].split("Each clue costs ")[1].split(".")[0]
            if now["rates"]:
                self.look("rating")
                self.page.keyboard.press("3")
            elif now["picture"]:
                if len(self.seen) == goal:
                    return
                self._trial()
            elif now["title"] in ("All done", "One last step"):
                return
            elif now["title"] == "Saving…":
                expect(self.page.locator(".card > h1")).not_to_have_text("Saving…", timeout=20_000)
            elif now["title"]:
                if now["title"] == "A quick check":
                    self._check()
                self.page.click("#next")
        raise AssertionError(f"stuck at: {now['text']}")
