"""The same network and loss as `RecurrentA2C`, as one would write them in torch and in JAX.

Each returns the steps a second of training on a task with no deadline, after a warm-up.
"""

import time

import numpy as np
import torch
from torch import nn

UNITS, HEAD, EPISODES, UNROLL = 64, 32, 1_280, 16


def torch_loop(task, updates=150):
    """Whole episodes. Those that have ended are dropped from the batch."""
    dynamics, rng = task.dynamics(), np.random.default_rng(0)
    cell = nn.GRUCell(task.observation_space().shape[0], UNITS)
    actor, critic = (
        nn.Sequential(nn.Linear(UNITS, HEAD), nn.ReLU(), nn.Linear(HEAD, size)) for size in (3, 1)
    )
    actor[2].bias.data[2] += 2.5  # so that trials are as long as a trained network's
    optimizer = torch.optim.Adam(nn.ModuleList([cell, actor, critic]).parameters(), 1e-3)
    for update in range(-5, updates):
        if update <= 0:
            steps, start = 0, time.perf_counter()
        hidden, state = dynamics.start(rng, EPISODES), torch.zeros(EPISODES, UNITS)
        seen, levels = task.observe(0 * hidden, hidden < 0), []
        while len(hidden):
            state = cell(torch.from_numpy(seen), state)
            log_chances = actor(state).log_softmax(1)
            actions = torch.multinomial(log_chances.detach().exp(), 1)
            moved = dynamics.step(rng, hidden, len(levels), actions[:, 0].numpy())
            going = np.flatnonzero(~moved.terminated)
            levels.append((state, log_chances, actions, moved.reward, going))
            hidden, state = moved.hidden[going], state[going]
            seen = task.observe(moved.stimulus[going], moved.shown[going])
        later = np.zeros(0)
        for *_, reward, going in reversed(levels):
            reward[going] += later
            later = reward
        states, log_chances, actions = (torch.cat([each[k] for each in levels]) for k in range(3))
        returns = torch.from_numpy(np.concatenate([each[3] for each in levels])).float()
        advantage = returns[:, None] - critic(states)
        loss = (advantage**2 - log_chances.gather(1, actions) * advantage.detach()).sum()
        optimizer.zero_grad()
        ((loss + 0.02 * (log_chances.exp() * log_chances).sum()) / EPISODES).backward()
        optimizer.step()
        steps += len(states)
    return steps / (time.perf_counter() - start)


def jax_scan(task, updates=150):
    """Envs that reset themselves, so no step is padding. It is all one jitted function."""
    import jax
    import jax.numpy as jnp

    source, width = task.source, task.observation_space().shape[0]

    def sample(key, target):
        if source.stimulus_count is None:
            value = (2 * target - 1) * source.mean / source.sd + jax.random.normal(key, (EPISODES,))
            return jnp.stack([jnp.ones(EPISODES), value], axis=1)
        chances = jnp.array([source.p_a, source.p_b]).cumsum(axis=1)[target]
        return jax.nn.one_hot((jax.random.uniform(key, (EPISODES, 1)) > chances).sum(1), width)

    def loss(w, carry, key):
        def step(carry, key):
            state, seen, target = carry
            x, u = jnp.split(seen @ w["x"] + w["b"], 3, 1), jnp.split(state @ w["h"], 3, 1)
            reset, keep = jax.nn.sigmoid(x[0] + u[0]), jax.nn.sigmoid(x[1] + u[1])
            state = keep * state + (1 - keep) * jnp.tanh(x[2] + reset * u[2])
            outputs = jax.nn.relu(state @ w["head"]) @ w["out"]
            keys, log_chances = jax.random.split(key, 3), jax.nn.log_softmax(outputs[:, :3])
            action = (
                jax.random.uniform(keys[0], (EPISODES, 1)) > jnp.exp(log_chances).cumsum(1)
            ).sum(1)
            going = action >= 2
            reward = jnp.where(going, -task.cost, action == target)
            target = jnp.where(going, target, jax.random.randint(keys[1], (EPISODES,), 0, 2))
            carry = state * going[:, None], sample(keys[2], target) * going[:, None], target
            return carry, (log_chances, action, outputs[:, 3], reward, going)

        carry, played = jax.lax.scan(step, carry, jax.random.split(key, UNROLL))
        log_chances, action, value, reward, going = played
        later = jax.lax.stop_gradient(value[1:])
        advantage = reward[:-1] + going[:-1] * later - value[:-1]
        taken = (log_chances * jax.nn.one_hot(action, 3)).sum(2)[:-1]
        total = (advantage**2 - taken * jax.lax.stop_gradient(advantage)).mean()
        return total + 0.02 * (jnp.exp(log_chances) * log_chances).sum(2).mean(), carry

    @jax.jit
    def update(w, carry, seed):
        gradient, carry = jax.grad(loss, has_aux=True)(w, carry, jax.random.key(seed))
        return jax.tree.map(lambda value, slope: value - 0.01 * slope, w, gradient), carry

    shapes = {"x": (width, 3 * UNITS), "h": (UNITS, 3 * UNITS), "b": (3 * UNITS,)}
    shapes |= {"head": (UNITS, 2 * HEAD), "out": (2 * HEAD, 4)}
    w = {n: 0.1 * jax.random.normal(jax.random.key(0), shape) for n, shape in shapes.items()}
    carry = jnp.zeros((EPISODES, UNITS)), jnp.zeros((EPISODES, width)), jnp.zeros(EPISODES, int)
    for seed in range(-3, updates):
        if seed <= 0:
            jax.block_until_ready(w)
            start = time.perf_counter()
        w, carry = update(w, carry, seed + 3)
    jax.block_until_ready(w)
    return updates * EPISODES * UNROLL / (time.perf_counter() - start)
