"""Lists what users may rely on. Run it at a release to write that release's record:

python tests/public_interface.py > tests/stored/interface-VERSION.json
"""

import dataclasses
import importlib
import inspect
import json

MODULES = [
    f"hetevidence_gym{suffix}"
    for suffix in (
        "",
        ".agents",
        ".evidence",
        ".normative",
        ".wrappers",
        ".experiments",
        ".experiments.analyses",
        ".experiments.figures",
        ".experiments.observers",
    )
]
ENVS = ["hetevidence_gym.env.HetEvidenceEnv", "hetevidence_gym.vector.HetEvidenceVectorEnv"]
ENVS += [f"hetevidence_gym.cued_env.HetEvidenceCued{kind}Env" for kind in ("", "Vector")]
ENVS += [f"hetevidence_gym.active.env.HetEvidenceActive{kind}Env" for kind in ("", "Vector")]
ENVS += [f"hetevidence_gym.blocks.env.HetEvidenceBlocks{kind}Env" for kind in ("", "Vector")]
OTHERS = ["hetevidence_gym.suite.ENVS"]


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return {
        "positional": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
        "keyword": [p.name for p in parameters if p.kind is p.KEYWORD_ONLY],
        "required": [
            p.name
            for p in parameters
            if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ],
    }


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("hetevidence_gym")


def describe(name, thing):
    if not (callable(thing) and is_ours(thing)) or name.endswith("Error"):
        yield name, {}
        return
    yield name, arguments(thing)
    if inspect.isclass(thing):
        members = {member for each in filter(is_ours, thing.__mro__) for member in vars(each)}
        if dataclasses.is_dataclass(thing):
            members |= {field.name for field in dataclasses.fields(thing)}
        for member in sorted(each for each in members if not each.startswith("_")):
            value = getattr(thing, member, None)
            yield (
                f"{name}.{member}",
                arguments(value) if inspect.isroutine(value) and callable(value) else {},
            )


def interface():
    from hetevidence_gym.experiments.cli import app

    names = [f"{m}.{name}" for m in MODULES for name in importlib.import_module(m).__all__]
    found = {}
    for name in names + ENVS + OTHERS:
        module, _, attribute = name.rpartition(".")
        found |= describe(name, getattr(importlib.import_module(module), attribute))
    commands = {name: app[name] for name in app if not name.startswith("-")}
    for name, outer in list(commands.items()):
        commands |= {f"{name} {each}": outer[each] for each in outer if not each.startswith("-")}
    for command, parser in commands.items():
        taken = [each for each in parser.assemble_argument_collection() if not each.children]
        found[f"hetevidence {command}"] = {
            "positional": [each.name for each in taken if each.index is not None],
            "keyword": [flag for each in taken for flag in each.names],
            "required": [each.name for each in taken if each.required],
        }
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in interface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
