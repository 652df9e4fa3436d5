"""The texts that a lab may replace. What follows from the task is worded by the page."""

import re

from hetevidence_gym.experiments.browser.protocol import Protocol

_CONSENT = """This is a placeholder. Before anyone takes part, the researchers must replace it
with the consent form that their ethics board approved.

In this study you make a series of simple decisions. We record your responses and their times, the
size of your window, and whether you leave it. You may stop at any time by closing the window."""
_INSTRUCTIONS = """In each round one side, left or right, is the correct one. You have to find out
which.

Clues appear one at a time. Each points to a side, but a clue can mislead. The more you see, the
surer you can be. When you are ready, choose a side."""
_DEBRIEF = """Thank you for taking part.

We study how people decide that they have seen enough. More clues make a choice more accurate, but
they take time or points. We compare when people stop with the best possible strategy."""


def texts(protocol: Protocol) -> dict[str, str | list[str]]:
    usual = {"consent": _CONSENT, "instructions": _INSTRUCTIONS, "debrief": _DEBRIEF}
    return {"title": protocol.title} | {
        name: [
            " ".join(each.split())
            for each in re.split(r"\n\s*\n", (getattr(protocol, name) or text).strip())
        ]
        for name, text in usual.items()
    }
