"""The optimizers under comparison. Each runs as a user would run it: one command, imports included."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

SAVE_BASIC_LEVEL = """
import sys, onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.optimized_model_filepath = sys.argv[2]
ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
"""
UNSHUFFLE = ["unshuffle", "optimize", "{model}", "-o", "{output}", "--report", "{plan}"]
OURS = {
    "unshuffle": [*UNSHUFFLE, "--no-verify"],
    "unshuffle-count": [*UNSHUFFLE, "--no-verify", "--objective", "count"],
    "unshuffle-onnxruntime": [*UNSHUFFLE, "--no-verify", "--target", "onnxruntime"],
    "unshuffle-verify": UNSHUFFLE,
}
PEERS = {
    "onnxruntime": [sys.executable, "-c", SAVE_BASIC_LEVEL, "{model}", "{output}"],
    "onnxslim": ["onnxslim", "{model}", "{output}"],
    "onnxsim": ["onnxsim", "{model}", "{output}"],
}
COMMANDS = OURS | PEERS
SCRIPTS = Path(sysconfig.get_path("scripts"))


class Failure(Exception):
    """A tool gave no model."""


@dataclass(frozen=True)
class Run:
    output: Path
    seconds: float
    peak_bytes: int
    optimal: bool | None  # None for a tool that proves nothing.


def run(tool: str, model: Path, folder: Path, timeout: float) -> Run:
    output, plan = folder / "optimized.onnx", folder / "plan.json"
    command = [word.format(model=model, output=output, plan=plan) for word in COMMANDS[tool]]
    seconds, peak_bytes = timed(command, timeout)
    optimal = json.loads(plan.read_text())["solver"]["status"] == "optimal" if plan.exists() else None
    return Run(output, seconds, peak_bytes, optimal)


def timed(
    command: list[str], timeout: float, scripts: Path = SCRIPTS, cwd: Path | None = None
) -> tuple[float, int]:
    # The tool's own scripts come first, so its environment need not be activated.
    path = os.pathsep.join([str(scripts), *os.get_exec_path()])
    with subprocess.Popen(
        [sys.executable, "-IS", Path(__file__).with_name("stopwatch.py"), *command],
        env={**os.environ, "PATH": path, "ORT_DISABLE_TELEMETRY": "1"},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            reading, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise Failure(f"no result in {timeout:g} s") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    status, *figures = reading.split() or ["unknown"]
    if status != "0":
        raise Failure(errors.strip().rpartition("\n")[2] or f"exit status {status}")
    return float(figures[0]), int(figures[1])
