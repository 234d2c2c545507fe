"""Train one model on a labelled dataset directory, and export it with its card."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from retina_core.datasets.manifest import load_dataset, split_by_patient
from retina_core.exceptions import InputError
from retina_core.models.card import read_model
from retina_core.training.batches import sample_calibration_inputs
from retina_core.training.export.onnx_export import export_onnx, save_model
from retina_core.training.export.weight_import import read_weights
from retina_core.training.registry import import_estimator_class
from retina_core.training.run_identity import claim_checkpoint
from retina_core.training.tasks.base import TrainingTask
from retina_core.training.trainer import TrainingSchedule, fit_network
from retina_core.utils.threads import get_thread_count


def train_model(
    model_name: str,
    dataset_directory: Path,
    output_directory: Path,
    schedule: TrainingSchedule,
    *,
    terms: str,
    command: str,
    set_names: Sequence[str] = (),
    validation_fraction: float | None = None,
    initial_model_path: Path | None = None,
    task_options: Mapping[str, object],
) -> Path:
    """Train a model, and write its ONNX file and card.

    Parameters
    ----------
    model_name : str
        A key of `registry.ESTIMATOR_PATHS`.
    dataset_directory : Path
        The directory that contains `manifest.csv`.
    output_directory : Path
        Receives the model and its checkpoint. Models already there serve as the earlier stages.
    schedule : TrainingSchedule
    terms, command : str
        The terms of use and the command line, both recorded on the card.
    set_names : sequence of str
        The sets to train on; all of them if empty.
    validation_fraction : float, optional
        The fraction of patients to hold out; the estimator's default if None.
    initial_model_path : Path, optional
        An ONNX model whose matching layers initialize the network. Its backbone is the default one.
    task_options : mapping
        Keyword arguments for the estimator.

    Returns
    -------
    Path
        The ONNX file.
    """
    estimator_class = import_estimator_class(model_name)
    option_names = inspect.signature(estimator_class).parameters.keys()
    if unsupported := sorted(task_options.keys() - option_names):
        raise InputError(f"--{unsupported[0]} is not an option of the {model_name} model.")
    if initial_model_path and not issubclass(estimator_class, TrainingTask):
        raise InputError(f"The {model_name} model is fitted in one step, and takes no --start.")
    if validation_fraction is None:
        validation_fraction = estimator_class.validation_fraction
    labelled = list(filter(estimator_class.has_labels, load_dataset(dataset_directory, "train", set_names)))
    training_samples, validation_samples = split_by_patient(labelled, validation_fraction)
    if not training_samples:
        raise InputError(
            f"No training image in {dataset_directory} has the labels that the {model_name} model requires."
        )
    initial_card, initial_model = read_model(initial_model_path) if initial_model_path else (None, None)
    inherits_backbone = "backbone" in option_names and "architecture" not in task_options
    if inherits_backbone and initial_card and initial_card.backbone:
        task_options = {"backbone": initial_card.backbone, **task_options}
    if get_thread_count():
        torch.set_num_threads(get_thread_count())
    torch.manual_seed(schedule.seed)
    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path = output_directory / f"{model_name}.checkpoint"
    if issubclass(estimator_class, TrainingTask):
        start_options = {"seed": schedule.seed, "start": initial_card.sha256 if initial_card else None}
        claim_checkpoint(checkpoint_path, training_samples, {**start_options, **task_options})
    estimator = estimator_class(training_samples, output_directory, **task_options)
    estimator.check_validation_samples(validation_samples)
    calibration_inputs = None
    if isinstance(estimator, TrainingTask):
        if initial_card and initial_model:
            estimator.import_output_layer(initial_card, read_weights(initial_model))
        network, statistics = fit_network(estimator, schedule, checkpoint_path, initial_model)
        calibration_inputs = sample_calibration_inputs(estimator).numpy() if estimator.quantize else None
    else:
        network, statistics = estimator.network, {"seed": schedule.seed}
    image_counts = Counter(sample.set_name for sample in estimator.select_training_samples(training_samples))
    if initial_card:
        image_counts |= Counter(initial_card.trained_on)
        for key in ("steps", "minutes"):
            earlier = (initial_card.training.get(name, 0) for name in (key, f"earlier_{key}"))
            statistics[f"earlier_{key}"] = sum(earlier)
    settings = estimator.get_settings(network)
    validation_settings, metrics = estimator.validate(network, validation_samples)
    model_path = output_directory / f"{model_name}.onnx"
    save_model(
        model_path,
        export_onnx(network, estimator.description, estimator.input_shape, calibration_inputs),
        estimator.description,
        trained_on=image_counts,
        terms=terms,
        commands=[*(initial_card.commands if initial_card else ()), command],
        training=statistics | {"validation": validation_fraction},
        settings=settings | validation_settings,
        figures=metrics,
    )
    return model_path
