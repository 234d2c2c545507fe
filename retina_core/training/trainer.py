"""The training loop: seeded, resumable, and limited by time or by step count."""

import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import tqdm

from retina_core.training.batches import BatchDataset, iterate_batches, sample_calibration_inputs
from retina_core.training.export.weight_import import import_weights
from retina_core.training.optimizer import HybridOptimizer
from retina_core.training.tasks.base import TrainingTask, get_device

CHECKPOINT_INTERVAL_SECONDS = 120
EMA_INTERVAL_STEPS = 8
EMA_DECAY = 0.96
# The moving average lags by about 200 steps, so shorter runs return the final weights instead.
MIN_EMA_STEPS = 2000
WARM_UP_STEPS = 100


@dataclass(frozen=True)
class TrainingSchedule:
    """The length of a run and its hyperparameters. None selects the task's default.

    A run ends after `minutes`, or after `steps` if given, which makes a CPU run repeatable.
    """

    minutes: float
    steps: int | None = None
    seed: int = 0
    batch_size: int | None = None
    learning_rate: float | None = None
    compile_network: bool = False

    def get_progress(self, step: int, elapsed_seconds: float) -> float:
        """Return the completed fraction of the run."""
        return step / self.steps if self.steps else elapsed_seconds / (60 * self.minutes)


def fit_network(
    task: TrainingTask, schedule: TrainingSchedule, checkpoint_path: Path, initial_model: bytes | None = None
) -> tuple[nn.Module, dict[str, float]]:
    """Train `task.network`, and return the trained network on the CPU and the run's statistics.

    The run resumes from `checkpoint_path` if it exists. Otherwise it starts from the matching layers of
    the serialized ONNX model `initial_model`, if given.
    """
    device = get_device()
    torch.backends.cudnn.benchmark = True
    network = task.network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    if initial_model and not checkpoint_path.exists():
        import_weights(network, initial_model, sample_calibration_inputs(task)[:2].to(device))
    update_average = get_ema_multi_avg_fn(EMA_DECAY)  # type: ignore[no-untyped-call]
    average = AveragedModel(network, multi_avg_fn=update_average, use_buffers=True)
    use_bfloat16 = device.type == "cuda" or bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    optimizer = HybridOptimizer(network, torch.bfloat16 if use_bfloat16 else torch.float32, task.use_muon)
    components: dict[str, nn.Module | torch.optim.Optimizer] = {
        "network": network,
        "average": average,
        "adamw": optimizer.adamw,
        "muon": optimizer.momentum_buffers,
        "task": nn.ModuleList(task.get_stateful_modules()),
    }
    step, elapsed_seconds = 0, 0.0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location=device)
        step, elapsed_seconds = checkpoint["step"], checkpoint["elapsed_seconds"]
        for name, component in components.items():
            component.load_state_dict(checkpoint[name])

    def save_checkpoint() -> None:
        states = {name: component.state_dict() for name, component in components.items()}
        temporary_path = checkpoint_path.with_suffix(".partial")
        torch.save({"step": step, "elapsed_seconds": elapsed_seconds, **states}, temporary_path)
        temporary_path.replace(checkpoint_path)

    forward = torch.compile(network) if schedule.compile_network else network
    dataset = BatchDataset(task, schedule.batch_size or task.batch_size, schedule.seed)
    batches = iterate_batches(dataset, step, device)
    peak_learning_rate = schedule.learning_rate or task.learning_rate
    start_time, checkpoint_seconds, mean_loss = None, elapsed_seconds, 0.0
    with tqdm(total=100, bar_format="{l_bar}{bar}| {elapsed}{postfix}", mininterval=5) as progress_bar:
        while (progress := schedule.get_progress(step, elapsed_seconds)) < 1:
            batch = next(batches)
            with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
                outputs = forward(batch["input"])
            loss = task.compute_loss([output.float() for output in outputs], batch)
            network.zero_grad()
            torch.autograd.backward(loss)
            if task.max_gradient_norm:
                nn.utils.clip_grad_norm_(network.parameters(), task.max_gradient_norm)
            optimizer.step(peak_learning_rate * _compute_rate_factor(step, progress))
            # The clock starts after the first step, which includes compilation and kernel selection.
            start_time = start_time or time.monotonic() - elapsed_seconds
            step, elapsed_seconds = step + 1, time.monotonic() - start_time
            if step % EMA_INTERVAL_STEPS == 0:
                average.update_parameters(network)
                mean_loss = 0.9 * mean_loss + 0.1 * loss.item() if mean_loss else loss.item()
                progress_bar.set_postfix(step=step, loss=f"{mean_loss:.4f}", refresh=False)
            if elapsed_seconds - checkpoint_seconds > CHECKPOINT_INTERVAL_SECONDS:
                save_checkpoint()
                checkpoint_seconds = elapsed_seconds
            progress_bar.update(100 * progress - progress_bar.n)
    save_checkpoint()
    trained = average.module if step > MIN_EMA_STEPS else network
    statistics = {"seed": schedule.seed, "steps": step, "minutes": round(elapsed_seconds / 60, 1)}
    return trained.cpu().eval(), statistics


def _compute_rate_factor(step: int, progress: float) -> float:
    """Return the learning rate as a fraction of its peak: linear warm-up, plateau, and linear decay."""
    warm_up = max((step + 1) / WARM_UP_STEPS, progress / 0.1)
    return min(warm_up, 1, (1.01 - progress) / 0.7)
