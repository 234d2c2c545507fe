"""The output format of the speed benchmarks: one line per measurement, with its goal."""

MISSED_MARKER = "MISSED"


def print_metric(label, value, unit="×", *, maximum=None, minimum=None):
    """Print `value` and, if `maximum` or `minimum` is given, that goal and whether it is met."""
    line = f"{label:60} {value:8.2f} {unit:7}"
    if maximum is not None:
        line += f" goal ≤ {maximum:<6g} {'met' if value <= maximum else MISSED_MARKER}"
    if minimum is not None:
        line += f" goal ≥ {minimum:<6g} {'met' if value >= minimum else MISSED_MARKER}"
    print(line.rstrip(), flush=True)
