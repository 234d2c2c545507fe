"""Measure how pages, lists, documents and the patient import scale with the number of patients.

    python -m benchmarks.records [--postgresql | --directory DIR] [--patients 100000] [--repeats 100]
                                 [--match REGEX] [--export] [--import]

Requests alternate between two running services, one of which has 1,000 patients. The output has the median
elapsed time, and the CPU time of the API and the database, which is less sensitive to machine load.
"""

import argparse
import random
import re
import tempfile
import time
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import psutil
from sqlalchemy import text

from benchmarks.goals import print_metric
from benchmarks.synthetic_clinic import COMPLETE_RESULT, populate_clinic
from retina_screening.services.clinics import get_clinic
from tests.support.api_calls import get_report, post_patient_list
from tests.support.results import ClinicDriver
from tests.support.servers import PostgresServer
from tests.support.service import Service

BASELINE_PATIENT_COUNT, CLINIC_NAME = 1000, "Benchmark"
MAX_RATIO, MAX_IMPORT_SECONDS_PER_PATIENT = 1.3, 10 / 100_000
# The requests whose names start with these have the goal `MAX_RATIO`.
GOAL_PREFIXES = ("viewer", "PDF", "FHIR", "event feed", "search", "statistics")


class RequestSpec(NamedTuple):
    """A GET request. `{visit_id}` in `url` is the latest visit of the patient "probe", who has ten images."""

    url: str
    media_type: str = "*/*"


# A page size that the small clinic also fills.
WORKLIST_URL = "/v1/patients?limit=20"
VISITS_URL = "/v1/visits?limit=20"
TODAY = date.today()  # noqa: DTZ011 - the clinic has the server's time zone
DATE_RANGE = f"from={TODAY - timedelta(270)}&to={TODAY - timedelta(90)}"
REQUESTS = {
    "viewer, as a page": RequestSpec("/grading/{visit_id}", "text/html"),
    "PDF": RequestSpec("/v1/visits/{visit_id}/report", "application/pdf"),
    "FHIR": RequestSpec("/v1/visits/{visit_id}/report", "application/fhir+json"),
    "event feed": RequestSpec("/v1/events?limit=100"),
    "search, one match": RequestSpec(f"{WORKLIST_URL}&q=probe"),
    "search, part of a name": RequestSpec(f"{WORKLIST_URL}&q=lumo"),
    "search, two words": RequestSpec(f"{WORKLIST_URL}&q=lumo kari"),
    "search, id": RequestSpec(f"{WORKLIST_URL}&q=0000777"),
    "search, surname": RequestSpec(f"{WORKLIST_URL}&q=lumoka"),
    "search, two letters": RequestSpec(f"{WORKLIST_URL}&q=pr"),
    "search, most match": RequestSpec(f"{WORKLIST_URL}&q=a"),
    "search, as a page": RequestSpec("/?limit=20&q=probe", "text/html"),
    "search, part, as a page": RequestSpec("/?limit=20&q=lumo", "text/html"),
    "statistics": RequestSpec("/v1/statistics"),
    "statistics, six months": RequestSpec(f"/v1/statistics?{DATE_RANGE}"),
    "statistics, one site": RequestSpec("/v1/statistics?site=Site 3"),
    "statistics, as a page": RequestSpec("/statistics", "text/html"),
    "report": RequestSpec("/v1/patients/probe/report"),
    "report, as a page": RequestSpec("/v1/patients/probe/report", "text/html"),
    "series": RequestSpec("/v1/patients/probe/biomarkers?name=crae"),
    "history": RequestSpec("/v1/patients/probe/history"),
    "visits": RequestSpec(VISITS_URL),
    "grading queue": RequestSpec(f"{VISITS_URL}&needs_grading=true"),
    "visits by outcome": RequestSpec(f"{VISITS_URL}&outcome=retake"),
    "visits by date": RequestSpec(f"{VISITS_URL}&{DATE_RANGE}"),
    "visits by site": RequestSpec(f"{VISITS_URL}&site=Site 3"),
    "visits by id": RequestSpec(f"{VISITS_URL}&patient_id=probe"),
    "worklist": RequestSpec(WORKLIST_URL),
    "worklist, as a page": RequestSpec("/?limit=20", "text/html"),
    "referrals, as a page": RequestSpec("/referrals?limit=20&site=Site 3", "text/html"),
    "recall list, as a page": RequestSpec("/due?limit=20", "text/html"),
    "worklist by outcome": RequestSpec(f"{WORKLIST_URL}&outcome=retake"),
    "worklist by date": RequestSpec(f"{WORKLIST_URL}&{DATE_RANGE}"),
    "worklist by site": RequestSpec(f"{WORKLIST_URL}&site=Site 3"),
    "worklist by id": RequestSpec(f"{WORKLIST_URL}&patient_id=probe"),
    "worklist, unreviewed": RequestSpec(f"{WORKLIST_URL}&unreviewed=true"),
    "worklist, due": RequestSpec(f"{WORKLIST_URL}&due=true"),
    "worklist, no site matches": RequestSpec(f"{WORKLIST_URL}&site=Nowhere"),
    "worklist, no date matches": RequestSpec(f"{WORKLIST_URL}&to=2000-01-01"),
    "worklist, three filters": RequestSpec(f"{WORKLIST_URL}&outcome=no_referral&site=Site 3&unreviewed=true"),
}


def populate_database(service, client, patient_count, with_biomarkers):
    """Add the synthetic patients and the patient "probe", unless an earlier run has added them."""
    if client.get("/v1/patients/probe").is_success:
        return
    clinic = get_clinic(service.context.database, CLINIC_NAME)
    populate_clinic(service.context.database, clinic, patient_count, with_biomarkers=with_biomarkers)
    for year in range(2020, 2025):
        ClinicDriver(service, client).upload_images(
            "probe", f"{year}-03-01", left=COMPLETE_RESULT, right=COMPLETE_RESULT
        )


def time_request(client, request):
    start = time.perf_counter()
    client.get(request.url, headers={"Accept": request.media_type}).raise_for_status()
    return time.perf_counter() - start


def get_cpu_seconds(service):
    processes = [service.api.pid]
    if "database_url" in service.settings:
        backends = text(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
            "AND backend_type = 'client backend'"
        )
        with service.context.database.read_session() as session:
            processes += session.scalars(backends)
    return sum(sum(psutil.Process(process).cpu_times()[:2]) for process in processes)


def compare_requests(deployments, request, repeat_count):
    """Return the median elapsed time and the mean CPU time of each deployment, in ms."""
    calls = []
    for _, client in deployments:
        visit_id = get_report(client, "probe")["visits"][0]["id"]
        calls.append((client, request._replace(url=request.url.format(visit_id=visit_id))))
        time_request(*calls[-1])  # compiles the query and the template
    initial_cpu_seconds = [get_cpu_seconds(service) for service, _ in deployments]
    elapsed_seconds = [[time_request(*call) for call in calls] for _ in range(repeat_count)]
    cpu_deltas = [
        get_cpu_seconds(service) - start
        for (service, _), start in zip(deployments, initial_cpu_seconds, strict=True)
    ]
    return [1000 * median(durations) for durations in zip(*elapsed_seconds, strict=True)], [
        1000 * delta / repeat_count for delta in cpu_deltas
    ]


def measure_export(service, client, on_progress=lambda: None):
    """Return the row count, the server's CPU time per row in ms, and its peak RSS in MiB."""
    server, peak_rss = psutil.Process(service.api.pid), 0
    start = get_cpu_seconds(service)
    with client.stream("GET", "/v1/exports/biomarkers.csv") as response:
        for row_count, _ in enumerate(response.raise_for_status().iter_lines()):
            if row_count % 100 == 0:
                peak_rss = max(peak_rss, server.memory_info().rss)
            if row_count % 10_000 == 0:
                on_progress()
    return row_count, 1000 * (get_cpu_seconds(service) - start) / row_count, peak_rss / 2**20


def compare_exports(small, large):
    """Repeat the small export during the large one, so that both run under the same machine load."""
    small_metrics = []
    large_metrics = measure_export(*large, on_progress=lambda: small_metrics.append(measure_export(*small)))
    return zip(map(fmean, zip(*small_metrics, strict=True)), large_metrics, strict=True)


def measure_import(service, patient_count):
    """Return the CPU seconds to import a list of new patients into an empty clinic, and to repeat that."""
    rng = random.Random(0)
    lines = ["patient_id,name,birth_date,sex,conditions"] + [
        f"P{index:07},Zoë Müller {index},{date(1930, 1, 1) + timedelta(rng.randrange(25_000))},"
        f"{rng.choice('FM')},type 2 diabetes;gout"
        for index in range(patient_count)
    ]
    client, cpu_seconds = service.create_client(CLINIC_NAME), []
    client.timeout = None
    for _ in range(2):
        start = get_cpu_seconds(service)
        post_patient_list(client, "\n".join(lines).encode()).raise_for_status()
        cpu_seconds.append(get_cpu_seconds(service) - start)
    return cpu_seconds


def format_pair(small, large):
    return f"{small:7.2f} {large:7.2f}"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--patients", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--match", default="", help="a regular expression that selects requests by name")
    storage = parser.add_mutually_exclusive_group()
    storage.add_argument("--postgresql", action="store_true")
    storage.add_argument("--directory", type=Path, help="keeps the SQLite databases for later runs")
    parser.add_argument("--export", action="store_true", help="also measure the export, which needs 3 GB")
    parser.add_argument("--import", dest="import_list", action="store_true", help="measure only the import")
    return parser.parse_args()


def main():
    args = parse_arguments()
    with ExitStack() as stack:
        postgres = stack.enter_context(PostgresServer()) if args.postgresql else None
        temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start_service(directory):
            directory.mkdir(parents=True, exist_ok=True)
            settings = {"database_url": postgres.create_database()} if postgres else {}
            return stack.enter_context(Service(directory, workers=0, **settings))

        if args.import_list:
            first_seconds, repeat_seconds = measure_import(start_service(temporary_directory), args.patients)
            max_seconds = MAX_IMPORT_SECONDS_PER_PATIENT * args.patients
            print_metric(f"import of {args.patients:,} patients", first_seconds, "CPU s", maximum=max_seconds)
            print_metric("the same list again", repeat_seconds, "CPU s", maximum=max_seconds)
            return
        deployments = []
        for patient_count in (BASELINE_PATIENT_COUNT, args.patients):
            name = f"{patient_count}{'-biomarkers' if args.export else ''}"
            service = start_service((args.directory or temporary_directory) / name)
            deployments.append((service, service.create_client(CLINIC_NAME)))
            populate_database(*deployments[-1], patient_count, args.export)

        print(
            f"Each pair: {BASELINE_PATIENT_COUNT:,} and {args.patients:,} patients. The ratio is of CPU time."
        )
        for name in filter(re.compile(args.match).search, REQUESTS):
            wall_ms, cpu_ms = compare_requests(deployments, REQUESTS[name], args.repeats)
            label = f"{name:26} CPU ms {format_pair(*cpu_ms)}, elapsed {format_pair(*wall_ms)}"
            print_metric(
                label, cpu_ms[1] / cpu_ms[0], maximum=MAX_RATIO if name.startswith(GOAL_PREFIXES) else None
            )
        if args.export:
            for name, pair in zip(
                ("rows", "CPU ms a row", "peak MiB"), compare_exports(*deployments), strict=True
            ):
                print_metric(f"export, {name:21} {format_pair(*pair)}", pair[1] / pair[0])


if __name__ == "__main__":
    main()
