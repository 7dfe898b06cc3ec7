"""Actors share one policy on the server at $REMUL_ADDRESS, while a learner keeps swapping it.

The task is a bandit: an actor sees a state and picks an action, of which one is rewarded. The
learner trains in NumPy, by REINFORCE. The actors hold no weights, and are never told of a swap.
"""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

import remul

Matrix = npt.NDArray[np.float32]

STATE, HIDDEN, ACTIONS = 16, 64, 4
ACTORS, ROUNDS, STEPS, ENVIRONMENTS = 3, 60, 8, 8
RATE = 1.0

policy: remul.RemoteProgram  # In each actor.


class Episode(NamedTuple):
    states: Matrix
    actions: npt.NDArray[np.intp]
    rewards: npt.NDArray[np.bool]


def join(name: str) -> None:
    global policy
    policy = remul.connect().program(name)


def act(seed: int) -> Episode:
    """Takes a few steps in several environments, each with the policy of that moment."""
    random = np.random.default_rng(seed)
    states = random.standard_normal((STEPS, ENVIRONMENTS, STATE), np.float32)
    chances = np.concatenate([policy(state=step)["chances"] for step in states])
    actions = (chances.cumsum(1)[:, :-1] < random.random((len(chances), 1))).sum(1)
    seen = states.reshape(-1, STATE)
    return Episode(seen, actions, actions == seen[:, :ACTIONS].argmax(1))


class Learner:
    def __init__(self) -> None:
        random = np.random.default_rng(0)
        self.first = random.standard_normal((STATE, HIDDEN), np.float32) / STATE
        self.second = random.standard_normal((HIDDEN, ACTIONS), np.float32) / HIDDEN
        # The program reads these arrays anew each time that it is stored.
        p = self.program = remul.Program()
        hidden = p.matmul(p.input("state", np.float32, STATE), self.first, activation="tanh")
        p.output("chances", p.softmax(hidden @ self.second))

    def forward(self, states: Matrix) -> tuple[Matrix, Matrix]:
        hidden = np.tanh(states @ self.first)
        logits = hidden @ self.second
        powers = np.exp(logits - logits.max(1, keepdims=True))
        return hidden, powers / powers.sum(1, keepdims=True)

    def train(self, episode: Episode) -> None:
        hidden, chances = self.forward(episode.states)
        advantages = (episode.rewards - episode.rewards.mean()) / len(hidden)
        gradient = (np.eye(ACTIONS)[episode.actions] - chances) * advantages[:, None]
        self.first += RATE * episode.states.T @ (gradient @ self.second.T * (1 - hidden**2))
        self.second += RATE * hidden.T @ gradient


def main() -> int:
    learner, name = Learner(), f"policy-{os.getpid()}"
    context = multiprocessing.get_context("spawn")
    with remul.connect() as client:
        stored = client.put_program(learner.program, name, ttl=600)
        with ProcessPoolExecutor(ACTORS, context, join, (name,)) as actors:
            # Each actor has more work queued, so it goes on while the learner trains and swaps.
            pending = [actors.submit(act, seed) for seed in range(2 * ACTORS)]
            rewards = []
            for seed in range(len(pending), len(pending) + ROUNDS * ACTORS):
                episode = pending.pop(0).result()
                pending.append(actors.submit(act, seed))
                learner.train(episode)
                client.put_program(learner.program, name, ttl=600)
                rewards.append(episode.rewards.mean())
        found = stored(state=episode.states)["chances"]
        stored.delete()
    right = np.allclose(found, learner.forward(episode.states)[1], atol=1e-4)
    first, last = np.mean(rewards[:ACTORS]), np.mean(rewards[-10:])
    print(f"{ACTORS} actors, {len(rewards)} swaps: the reward went from {first:.2f} to {last:.2f}")
    print(f"The last policy {'matches NumPy' if right else 'is WRONG'}")
    return 0 if right else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except remul.Error as error:
        sys.exit(f"shared_policy: {error}")
