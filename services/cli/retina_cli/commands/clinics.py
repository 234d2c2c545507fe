"""`retina clinics`: create, configure and list clinics."""

import argparse

_TIME_ZONE_HELP = "an IANA name, such as Europe/London"


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `clinics` command and its actions."""
    parser = subparsers.add_parser("clinics", help="create, configure and list clinics")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    create_parser = actions.add_parser("create", help="create a clinic: one programme, with all its sites")
    create_parser.add_argument("name", metavar="NAME")
    create_parser.add_argument(
        "--time-zone", metavar="ZONE", help=f"{_TIME_ZONE_HELP}; default: the server's"
    )
    create_parser.set_defaults(run=_create_clinic)

    update_parser = actions.add_parser("update", help="change a clinic's time zone")
    update_parser.add_argument("name", metavar="NAME")
    update_parser.add_argument("--time-zone", required=True, metavar="ZONE", help=_TIME_ZONE_HELP)
    update_parser.set_defaults(run=_update_clinic)

    actions.add_parser("list", help="list the clinics").set_defaults(run=_list_clinics)


def _create_clinic(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.clinics import create_clinic

    with open_context(create_database=True) as context:
        clinic = create_clinic(context.database, args.name, args.time_zone)
    print(f"Created the clinic {clinic.name!r}.")
    return 0


def _update_clinic(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.clinics import set_time_zone

    with open_context() as context:
        clinic = set_time_zone(context.database, args.name, args.time_zone)
    print(f"The time zone of {clinic.name!r} is {clinic.time_zone}.")
    return 0


def _list_clinics(_args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.clinics import list_clinics

    with open_context() as context:
        for clinic in list_clinics(context.database):
            print(f"{clinic.name}\t{clinic.time_zone or '(server time zone)'}")
    return 0
