"""The check that a checkpoint belongs to the run that would resume from it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from retina_core.datasets.manifest import Sample
from retina_core.exceptions import InputError


def claim_checkpoint(checkpoint_path: Path, samples: Sequence[Sample], options: Mapping[str, object]) -> None:
    """Record the inputs of a new run next to `checkpoint_path`, or verify those of a resumed run.

    Parameters
    ----------
    checkpoint_path : Path
    samples : sequence of Sample
        The training samples. Their directory may move between runs.
    options : mapping
        JSON-serializable values, by option name, that must not change between runs.

    Raises
    ------
    InputError
        If the checkpoint exists and was trained with other inputs, since the card would then be false.
    """
    identity = {"data": _hash_samples(samples), **options}
    identity_path = checkpoint_path.with_suffix(".inputs")
    if not checkpoint_path.exists():
        identity_path.write_text(json.dumps(identity), encoding="utf-8")
        return
    recorded = json.loads(identity_path.read_bytes()) if identity_path.exists() else {}
    if changed_names := [name for name in identity | recorded if identity.get(name) != recorded.get(name)]:
        raise InputError(
            f"{checkpoint_path} belongs to a run with another --{changed_names[0]}. To start a new run, "
            "delete it or use another --out."
        )


def _hash_samples(samples: Sequence[Sample]) -> str:
    """Return a digest of the identifiers and labels, without the directories of the files."""
    rows = [
        replace(
            sample,
            path=Path(sample.path.name),
            mask_paths={name: Path(path.name) for name, path in sample.mask_paths.items()},
        )
        for sample in samples
    ]
    return hashlib.sha256(repr(rows).encode()).hexdigest()
