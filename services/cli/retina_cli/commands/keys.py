"""`retina keys`: create, list and revoke API keys."""

import argparse
import sys
from datetime import UTC, datetime, timedelta

MAX_LIFETIME_DAYS = 36_500


def add_command(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `keys` command and its actions."""
    parser = subparsers.add_parser("keys", help="create, list and revoke API keys")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    create_parser = actions.add_parser("create", help="create a key and print it; it cannot be shown again")
    create_parser.add_argument(
        "--clinic", required=True, metavar="NAME", help="one programme, with all its sites"
    )
    create_parser.add_argument(
        "--role",
        choices=["upload", "read", "coordinate", "grade", "admin"],
        default="upload",
        help="default: upload",
    )
    create_parser.add_argument("--holder", metavar="TEXT", help="the person or device that will use the key")
    create_parser.add_argument(
        "--site", metavar="NAME", help="the site of the key's uploads (default for an upload key: the holder)"
    )
    create_parser.add_argument(
        "--limit-to", nargs="+", metavar="SITE", help="give access only to the patients of these sites"
    )
    create_parser.add_argument(
        "--expires-in", type=_parse_days, metavar="DAYS", help="the key's lifetime (default: unlimited)"
    )
    create_parser.set_defaults(run=_create_api_key)

    list_parser = actions.add_parser("list", help="list the keys' ids, clinics, roles and holders")
    list_parser.add_argument("--clinic", metavar="NAME")
    list_parser.set_defaults(run=_list_api_keys)

    revoke_parser = actions.add_parser("revoke", help="revoke a key immediately")
    revoke_parser.add_argument("key", metavar="ID", help="the id that `list` shows, or the key itself")
    revoke_parser.set_defaults(run=_revoke_api_key)


def _parse_days(text: str) -> timedelta:
    if not (text.isdecimal() and 1 <= int(text) <= MAX_LIFETIME_DAYS):
        raise argparse.ArgumentTypeError(f"must be an integer from 1 to {MAX_LIFETIME_DAYS}, not {text!r}")
    return timedelta(days=int(text))


def _create_api_key(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.api_keys import create_key
    from retina_screening.services.clinics import list_clinics

    # This command can precede the first `retina serve`, so it may create the embedded database.
    with open_context(create_database=True) as context:
        clinic_count = len(list_clinics(context.database))
        secret = create_key(
            context.database,
            args.clinic,
            args.role,
            args.holder,
            site_name=args.site,
            site_names=args.limit_to,
            expires_at=args.expires_in and datetime.now(UTC) + args.expires_in,
        )
        if len(list_clinics(context.database)) > clinic_count:
            print(f"Created the clinic {args.clinic.strip()!r}.", file=sys.stderr)
    print(secret)
    return 0


def _list_api_keys(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.api_keys import list_keys

    rows: list[tuple[str, ...]] = [
        ("ID", "CLINIC", "ROLE", "HOLDER", "CREATED", "REVOKED", "EXPIRES", "LAST_USED")
    ]
    with open_context() as context:
        for key in list_keys(context.database, args.clinic):
            dates = (
                f"{timestamp:%Y-%m-%d}" if timestamp else "-"
                for timestamp in (key.created_at, key.revoked_at, key.expires_at, key.last_used_at)
            )
            rows.append((str(key.id), key.clinic.name, key.role, key.owner or "-", *dates))
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, column_widths, strict=True)).rstrip())
    return 0


def _revoke_api_key(args: argparse.Namespace) -> int:
    from retina_cli.context import open_context
    from retina_screening.services.api_keys import revoke_key

    with open_context() as context:
        key = revoke_key(context.database, args.key)
    print(f"Revoked {key.id}.")
    return 0
