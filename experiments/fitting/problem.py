"""One model of a subject on one study."""

from dataclasses import replace

from hetevidence_gym.experiments.fitting.layout import Layout
from hetevidence_gym.experiments.fitting.study import Study
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.stages.overrun import OVERRUN


class Problem(Layout):
    def __init__(self, study: Study, model: Model) -> None:
        self.model = model = replace(model, responses=study.responses)
        self.models = [model.within(block.context) for block in study.blocks]
        # Conditions may declare a parameter differently. The one with the most trials speaks.
        by_size = sorted(
            zip(study.blocks, self.models, strict=True),
            key=lambda pair: (len(pair[0].rows), repr(pair[0].context.task)),
        )
        declared = {each.name: each for _, within in by_size for each in within.every_parameter}
        unused = {name for name, each in declared.items() if not model.has(each)}
        if not study.reaches_a_deadline:
            unused.add(OVERRUN.name)
        super().__init__(study, model.name, list(declared.values()), unused)
