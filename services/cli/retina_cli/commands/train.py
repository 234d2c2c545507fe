"""`retina train`: train a model on a labelled dataset directory."""

import argparse
import importlib.util
import shlex
from pathlib import Path

from retina_core.exceptions import ConfigurationError, InputError
from retina_core.training.registry import ESTIMATOR_PATHS

TASK_OPTIONS = ("architecture", "backbone", "sampling", "prevalence", "views", "inputs")
# The options that affect the weights, which the model card records.
RECORDED_OPTIONS = (
    *("minutes", "steps", "seed", "batch_size", "learning_rate", "sets", "validation", "start"),
    *TASK_OPTIONS,
)


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `train` command to `subparsers`."""
    parser = subparsers.add_parser("train", help="train a model on a labelled directory")
    parser.add_argument("model", choices=ESTIMATOR_PATHS)
    parser.add_argument("--data", type=Path, required=True, help="a directory with manifest.csv")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("models"),
        help="for the model, its card and the checkpoint to resume from",
    )
    parser.add_argument(
        "--minutes", type=float, default=30, help="total training time, resumed runs included"
    )
    parser.add_argument("--steps", type=int, help="train this many steps instead: repeatable on a CPU")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batch-size", type=int, help="examples in each step (default: the model's)")
    parser.add_argument("--learning-rate", type=float, help="the peak rate (default: the model's)")
    parser.add_argument("--compile", action="store_true", help="use torch.compile, for long runs on a GPU")
    parser.add_argument("--sets", nargs="+", default=(), help="use these sets only")
    parser.add_argument(
        "--validation",
        type=float,
        metavar="SHARE",
        help="hold out this fraction of patients (disease models: 0.15; others: 0)",
    )
    parser.add_argument(
        "--start", type=Path, metavar="MODEL.onnx", help="start from this model's matching layers"
    )
    _add_task_options(parser)
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument("--terms", default="Those of the training data.", help="terms of use, for the card")
    parser.set_defaults(run=run_command)


def _add_task_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for some models only", argument_default=argparse.SUPPRESS)
    group.add_argument(
        "--architecture", choices=("small", "thesis"), help="lesions and diabetes (default: small)"
    )
    group.add_argument(
        "--backbone",
        metavar="NAME",
        help="retinopathy and diabetes: a convolutional model of timm, for a GPU",
    )
    group.add_argument(
        "--sampling", choices=("loss", "uniform"), help="lesions: of negative patches (default: loss)"
    )
    group.add_argument(
        "--prevalence", type=float, help="diabetes: the fraction to calibrate for (default: 0.1)"
    )
    group.add_argument("--views", type=int, help="diabetes: views averaged for each image (default: 8)")
    group.add_argument(
        "--inputs", nargs="+", choices=("age", "sex"), help="diabetes: also use these, where known"
    )


def run_command(args: argparse.Namespace) -> int:
    """Train the model, and print the path of its ONNX file."""
    for name in ("minutes", "steps", "batch_size", "learning_rate"):
        if (value := vars(args)[name]) is not None and not value > 0:
            raise InputError(f"{_format_flag(name)} must be above 0, not {value:g}.")
    if not 0 <= (args.validation or 0) < 1:
        raise InputError(f"--validation must be at least 0 and below 1, not {args.validation:g}.")
    if not importlib.util.find_spec("torch"):
        raise ConfigurationError(
            "Training needs the train extra: in the project directory, run pip install '.[train]'."
        )
    from retina_core.training.runner import train_model
    from retina_core.training.trainer import TrainingSchedule
    from retina_core.utils.threads import set_thread_count

    if args.threads:
        set_thread_count(args.threads)
    model_path = train_model(
        args.model,
        args.data,
        args.out,
        TrainingSchedule(
            args.minutes, args.steps, args.seed, args.batch_size, args.learning_rate, args.compile
        ),
        terms=args.terms,
        command=_format_command(args),
        set_names=args.sets,
        validation_fraction=args.validation,
        initial_model_path=args.start,
        task_options={name: value for name, value in vars(args).items() if name in TASK_OPTIONS},
    )
    print(model_path)
    return 0


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _format_command(args: argparse.Namespace) -> str:
    """Return the command line for the card, with each path reduced to its file name."""
    tokens = ["retina", "train", args.model, "--data", "DATA"]
    for name in RECORDED_OPTIONS:
        if (value := vars(args).get(name)) not in (None, ()):
            items = value if isinstance(value, list) else [value]
            tokens += [_format_flag(name), *(i.name if isinstance(i, Path) else str(i) for i in items)]
    return shlex.join(tokens)
