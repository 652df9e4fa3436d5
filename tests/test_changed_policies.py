"""Policies to which a user has added parameters, parametrisations or hooks."""

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrize import register_parametrization

import hetevidence_gym  # noqa: F401
from hetevidence_gym import InputError
from hetevidence_gym.agents import GruPolicy, RecurrentA2C


class Dale(nn.Module):
    """The first half of the units excite, and the rest inhibit."""

    def forward(self, weight):
        return weight.abs() * torch.tensor([1.0] * 4 + [-1.0] * 4)


class LowRank(nn.Module):
    def forward(self, left, right):
        return left @ right

    def right_inverse(self, weight):
        return weight[:, :2].clone(), weight[:2].clone()


def with_gain(policy):
    policy.gain = nn.Parameter(torch.ones(3))
    policy.action_net.register_forward_hook(lambda _module, _inputs, out: out * policy.gain)


CHANGES = {
    "gain": with_gain,
    "dale": lambda policy: register_parametrization(policy.gru, "weight_hh_l0", Dale()),
    "low rank": lambda policy: register_parametrization(policy.gru, "weight_hh_l0", LowRank()),
}


def small(policy="GruPolicy"):
    return RecurrentA2C(policy, "HetEvidence-v0", seed=0, hidden_size=8, batch_episodes=32)


@pytest.mark.filterwarnings("ignore:the policy's hooks")
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_every_parameter_trains_and_comes_back(change, tmp_path):
    model = small()
    change(model.policy)
    before = {name: each.clone() for name, each in model.policy.named_parameters()}
    model.learn(300).save(tmp_path / "agent")
    assert [
        name for name, each in model.policy.named_parameters() if each.equal(before[name])
    ] == []

    with pytest.raises(InputError, match=r"^this agent's policy had .*prepare=f"):
        RecurrentA2C.load(tmp_path / "agent")
    again = RecurrentA2C.load(tmp_path / "agent", prepare=change)
    for name, each in model.policy.named_parameters():
        twin = again.policy.get_parameter(name)
        assert twin.equal(each)
        moments = model.policy.optimizer.state[each]["exp_avg"]
        assert again.policy.optimizer.state[twin]["exp_avg"].equal(moments)
    inputs = torch.eye(8), torch.full((8, 8), 0.5)
    assert again.policy.recur(*inputs)[0].equal(model.policy.recur(*inputs)[0])


class WithBias(GruPolicy):
    def __init__(self, *positional, **named):
        super().__init__(*positional, **named)
        self.leaning = nn.Parameter(torch.zeros(3))

    def logits(self, hidden):
        return super().logits(hidden) + self.leaning


def test_a_subclasss_own_parameter_trains(tmp_path):
    model = small(WithBias).learn(300)
    assert model.policy.leaning.abs().min() > 0
    model.save(tmp_path / "agent")
    assert RecurrentA2C.load(tmp_path / "agent", policy=WithBias).policy.leaning.equal(
        model.policy.leaning
    )


def test_an_optimizer_of_the_users_own_keeps_what_it_left_out():
    model = small()
    model.policy.optimizer = torch.optim.Adam(model.policy.action_net.parameters())
    frozen, free = model.policy.gru.weight_hh_l0.clone(), model.policy.action_net.weight.clone()
    model.learn(300)
    assert model.policy.gru.weight_hh_l0.equal(frozen)
    assert not model.policy.action_net.weight.equal(free)


def test_saving_says_that_hooks_are_left_behind(tmp_path):
    model = small()
    model.policy.action_net.register_forward_hook(lambda _module, _inputs, out: -out)
    with pytest.warns(UserWarning, match="hooks are code, which is not stored"):
        model.save(tmp_path / "agent")
