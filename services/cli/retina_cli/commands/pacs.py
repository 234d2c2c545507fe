"""`retina pacs`: configure the PACS that receives a clinic's final reports."""

import argparse

from retina_core.exceptions import InputError


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `pacs` command and its actions."""
    parser = subparsers.add_parser("pacs", help="send final reports to a PACS")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    set_parser = actions.add_parser("set", help="set the PACS of a clinic")
    set_parser.add_argument("--clinic", required=True, metavar="NAME")
    set_parser.add_argument("--host", required=True, help="the host name or IP address of the PACS")
    set_parser.add_argument("--port", type=int, default=104, help="default: %(default)s")
    set_parser.add_argument("--called-ae-title", required=True, metavar="TITLE", help="of the PACS")
    set_parser.add_argument(
        "--calling-ae-title", default="RETINA", metavar="TITLE", help="of this service; default: %(default)s"
    )
    set_parser.add_argument("--paper", choices=("a4", "letter"), default="a4", help="default: %(default)s")
    set_parser.add_argument(
        "--automatic-delay-seconds",
        type=int,
        default=600,
        metavar="SECONDS",
        help="how long a report without a grader's review waits for further images; default: %(default)s",
    )
    set_parser.set_defaults(run=_set_pacs)

    remove_parser = actions.add_parser("remove", help="stop sending a clinic's reports")
    remove_parser.add_argument("--clinic", required=True, metavar="NAME")
    remove_parser.set_defaults(run=_remove_pacs)

    actions.add_parser("list", help="list each clinic's PACS").set_defaults(run=_list_pacs_destinations)


def _set_pacs(args: argparse.Namespace) -> int:
    from pydantic import ValidationError

    from retina_cli.context import open_context
    from retina_screening.services.pacs import PacsConfiguration, set_pacs

    try:
        configuration = PacsConfiguration.model_validate(vars(args))
    except ValidationError as error:
        messages = (
            f"--{str(detail['loc'][0]).replace('_', '-')} {detail['input']!r}: "
            f"{detail['msg'].removeprefix('Value error, ')}."
            for detail in error.errors()
        )
        raise InputError(" ".join(messages)) from None
    with open_context() as context:
        pacs = set_pacs(context.database, args.clinic, configuration)
    print(f"Reports that become final from now on are sent to {pacs.label}.")
    return 0


def _remove_pacs(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.pacs import remove_pacs

    with open_context() as context:
        remove_pacs(context.database, args.clinic)
    print("Reports are no longer sent.")
    return 0


def _list_pacs_destinations(_args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.pacs import list_pacs_destinations

    with open_context() as context:
        for pacs in list_pacs_destinations(context.database):
            print(f"{pacs.clinic.name}\t{pacs.label}\tcalling as {pacs.calling_ae_title}")
    return 0
