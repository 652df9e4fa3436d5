"""One model of a subject."""

from dataclasses import replace

from hetevidence_gym.experiments.fitting.layout import Layout
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.stages.overrun import OVERRUN


class Problem(Layout):
    def __init__(self, prepared: PreparedData, model: Model) -> None:
        self.model = model = replace(model, responses=prepared.responses)
        self.models = [model.within(part.context) for part in prepared.parts]
        # Conditions may declare a parameter differently. The one with the most trials speaks.
        by_size = sorted(
            zip(prepared.parts, self.models, strict=True),
            key=lambda pair: (len(pair[0].rows), repr(pair[0].context.task)),
        )
        declared = {each.name: each for _, within in by_size for each in within.every_parameter}
        unused = {name for name, each in declared.items() if not model.has(each)}
        if not prepared.reaches_a_deadline:
            unused.add(OVERRUN.name)
        super().__init__(prepared, model.name, list(declared.values()), unused)
