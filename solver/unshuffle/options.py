"""The choices that every interface offers. This imports nothing heavy, so that `--help` is quick."""

from typing import Literal, get_args

Objective = Literal["cost", "count", "bytes"]
OBJECTIVES: tuple[Objective, ...] = get_args(Objective)

# In the solver's deterministic seconds.
TIME_LIMIT = 30.0
