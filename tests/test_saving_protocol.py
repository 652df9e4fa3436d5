"""The page's own logbook against the real server, through every mishap in a seeded order."""

import random
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from studies import build

from hetevidence_gym.experiments.people.reading.records import Experiment, records_in
from hetevidence_gym.experiments.studies.browser import server

SCRIPTS = Path(server.__file__).parent / "site"
TRIALS, CODES = 6, ["ann", "bob", "cat"]
OPEN = """async (participant) => {
    window.log = new Logbook(LAB, {participant, link: {}});
    try { await log.open(); if (!log.slot) await log.join(); await log.send(); return true; }
    catch { return false; }
}"""
# As the timeline does: the first step that is not done, and `finished` after the last.
STEP = """async ([count, mark]) => {
    const steps = [...Array(count).keys()].map((n) => `trial-${n + 1}`).concat("finished");
    const step = steps.find((each) => !log.has(each));
    try { if (step) log.add(step, {mark}); } catch { return null; }
    await log.send();
    return step ?? null;
}"""
FILL = """(room) => {
    for (let size = 2 ** 22, n = 0; size >= 1; n++) {
        try { localStorage.setItem(`junk${Math.random()}`, "x".repeat(size)); }
        catch { size = Math.floor(size / 2); }
        if (n === 0 && room) localStorage.setItem("room", "x".repeat(room));
    }
    localStorage.removeItem("room");
}"""
EMPTY = (
    "() => Object.keys(localStorage).filter((k) => k.startsWith('junk')).forEach((k) => "
    "localStorage.removeItem(k))"
)


class Lab:
    """Answers the page's requests itself, so that it can lose or repeat any."""

    def __init__(self, site, chance):
        self.site, self.chance, self.reliable = site, chance, False
        self.restart()

    def restart(self):
        self.client = server.lab_app(self.site).test_client()

    def kill(self):
        self.client = None
        for path in self.site.glob("data/slot-0001.jsonl"):
            with path.open("a") as file:
                file.write('{"format": "hetev')

    def answer(self, route):
        path = urlsplit(route.request.url).path
        if not path.startswith("/api"):
            names = ("elements", "hosts", "logbook")
            own = Experiment.open(self.site).record["id"]
            source = "".join((SCRIPTS / f"{name}.js").read_text("utf-8") for name in names)
            texts = "TEXTS = new Proxy({}, {get: (_, key) => key})"
            return route.fulfill(
                body=f"<script>STUDY = {{id: '{own}'}}; {texts}</script><script>{source}</script>",
                content_type="text/html",
            )
        fate = (
            "fine"
            if self.reliable
            else self.chance.choice(["fine"] * 4 + ["lost", "unanswered", "twice"])
        )
        if self.client is None or fate == "lost":
            return route.abort()
        for _ in range(2 if fate == "twice" else 1):
            reply = self.client.post(
                path, data=route.request.post_data, content_type="application/json"
            )
        return (
            route.abort()
            if fate == "unanswered"
            else route.fulfill(status=reply.status_code, body=reply.data)
        )


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_whoever_is_told_saved_has_every_trial_once_under_their_own_code(seed, page, tmp_path):
    chance, site = random.Random(seed), build(tmp_path)
    lab, tabs, owners = Lab(site, chance), [page, page.context.new_page()], [None, None]
    page.context.route("**/*", lab.answer)
    played, told, marks = {}, set(), iter(range(10**6))

    def reload(tab, code):
        tabs[tab].goto("http://localhost:1234/")
        owners[tab] = code if tabs[tab].evaluate(OPEN, code) else None

    def go_on(tab):
        if step := tabs[tab].evaluate(STEP, [TRIALS, mark := next(marks)]):
            played[mark] = owners[tab], step
        if tabs[tab].evaluate("async () => log.has('finished') && log.isSaved()"):
            own = [
                r for r in records_in(Experiment.open(site))[0] if r["participant"] == owners[tab]
            ]
            counts = Counter(r["step"] for r in own if r["step"].startswith("trial"))
            assert counts == {f"trial-{n + 1}": 1 for n in range(TRIALS)}
            assert all(played[r["mark"]] == (owners[tab], r["step"]) for r in own if "mark" in r)
            told.add(owners[tab])

    for tab in range(2):
        reload(tab, CODES[0])
    for _ in range(70):
        tab, event = (
            chance.randrange(2),
            chance.choices(["play", "reload", "fill", "empty", "server"], [12, 3, 1, 1, 2])[0],
        )
        if event == "reload" or owners[tab] is None:
            reload(tab, chance.choice([code for code in CODES if code not in told][:2] or CODES))
        elif event == "play":
            go_on(tab)
        elif event == "server":
            lab.kill() if lab.client else lab.restart()
        else:
            tabs[tab].evaluate(FILL if event == "fill" else EMPTY, chance.choice([0, 700]))

    # Once all is well again, everyone can finish, and the browser is left holding nothing.
    lab.restart()
    lab.reliable = True
    page.evaluate(EMPTY)
    for code in CODES:
        reload(0, code)
        for _ in range(TRIALS + 1):
            go_on(0)
    assert told == set(CODES)
    assert page.evaluate("localStorage.length") == 0
