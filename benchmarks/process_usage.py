"""The CPU time and memory of the servers and service processes that a benchmark has started."""

from collections import Counter, defaultdict
from contextlib import suppress

import psutil

COMPONENT_NAMES = {
    "serve": "API",
    "worker": "Worker",
    "postgres": "PostgreSQL",
    "redis-server": "Redis",
    "weed": "S3 server",
}


class UsageMonitor:
    """Samples the process tree of each child of this process. A killed tree keeps its last sample."""

    def __init__(self):
        self._samples = {}
        self.peak_bytes = Counter()  # of each component's largest process

    def sample_cpu_seconds(self):
        """Return the total CPU seconds of each component so far."""
        for root in psutil.Process().children():
            with suppress(psutil.Error):
                command = root.cmdline()
                if name := COMPONENT_NAMES.get(command[3] if "retina_cli" in command else root.name()):
                    processes = [root, *root.children(recursive=True)]
                    # The first four times include those of the children that have exited.
                    self._samples[root] = name, sum(sum(process.cpu_times()[:4]) for process in processes)
                    resident_bytes = max(process.memory_info().rss for process in processes)
                    self.peak_bytes[name] = max(self.peak_bytes[name], resident_bytes)
        totals = defaultdict(float)
        for name, seconds in self._samples.values():
            totals[name] += seconds
        return totals

    def count_starts(self):
        """Return the number of times that a process of each component was started."""
        return Counter(name for name, _ in self._samples.values())


def sum_analysis_cpu_seconds(service):
    """Return the CPU seconds of the analyses whose results were stored, from the workers' log records."""
    return sum(record.get("analysis_cpu_seconds", 0) for record in service.list_log_records())
