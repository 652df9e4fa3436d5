"""A scripted participant who knows only what is on the screen, and has a person's hands."""

import math

from playwright.sync_api import expect

LEGEND = """() => Object.fromEntries([...document.querySelectorAll('.legend > div')].flatMap(
    (group, place) => [...group.querySelectorAll('figure')].map((figure) => [
        figure.querySelector('svg').getAttribute('aria-label'),
        [place ? 1 : -1, parseFloat(figure.textContent)],
    ])))"""
SCREEN = """() => ({
    title: document.querySelector('.card > h1')?.textContent,
    picture: document.querySelector('.stage > svg')?.getAttribute('aria-label'),
    canSample: document.querySelector('#more')?.disabled === false,
    rates: !!document.querySelector('#sure-1'),
    goesOn: !!document.querySelector('#next'),
    text: document.body.innerText,
})"""
SOMETHING_TO_DO = ".card > h1, .stage > svg, #sure-1, form.card"
LONGER_THAN_A_DOUBLE_TAP = 420


def click(page, selector, pause=LONGER_THAN_A_DOUBLE_TAP):
    """The button is held for 100 ms, wherever the page goes in that time."""
    page.wait_for_timeout(pause)
    (target := page.locator(selector)).scroll_into_view_if_needed()
    box = target.bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=100)


def press(page, selector):
    """By the keyboard, which needs no pause."""
    page.focus(selector)
    page.keyboard.press("Enter")


def type_code(page, code):
    field = page.wait_for_selector("#participant:focus")
    page.keyboard.type(code)
    page.keyboard.press("Enter")
    # That screen stays until the server answers. A player who read it then, and looked for its
    # button a moment later, would press the next screen's without seeing it.
    field.wait_for_element_state("hidden")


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

    def answer_the_check(self, can_mislead="yes"):
        page = self.page
        shown = page.locator("fieldset svg").get_attribute("aria-label")
        side = "right" if self._weights()[shown] > 0 else "left"
        for index, answer in enumerate((side, can_mislead, self.price, "100 points")):
            page.focus(f'input[name="q{index}"][value="{answer}"]')
            page.keyboard.press("Space")

    def _trial(self, picture):
        weights = self._weights()
        seen = [weights[picture]] if picture in weights else []  # after a reload
        while abs(sum(seen)) < self.bounds[self.price] and self.page.evaluate(SCREEN)["canSample"]:
            self.page.keyboard.press("Space")
            seen.append(weights[self.page.evaluate(SCREEN)["picture"]])
        self.look("trial")
        self.seen.append(seen)
        keys = ("f", "j") if len(self.seen) % 2 else ("ArrowLeft", "ArrowRight")
        self.page.keyboard.press(keys[sum(seen) > 0])

    def play(self, trials=math.inf, until=None):
        """Until it can do no more, has done this many more trials, or sees the title `until`."""
        goal = len(self.seen) + trials
        for _ in range(500):
            self.page.wait_for_selector(SOMETHING_TO_DO)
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
                    return now
                self._trial(now["picture"])
            elif now["title"] == "Saving…" or "keeps trying" in now["text"]:
                expect(self.page.locator("#study .card")).not_to_contain_text(
                    "Saving…" if now["title"] == "Saving…" else "keeps trying", timeout=20_000
                )
            elif now["goesOn"] and now["title"] != until:
                if now["title"] == "A quick check":
                    self.answer_the_check()
                button = self.page.query_selector("#next")
                button.press("Enter")
                button.wait_for_element_state("hidden")
            elif now["title"] or self.page.locator("form.card").count():
                return now
        raise AssertionError(f"stuck at: {now['text']}")
