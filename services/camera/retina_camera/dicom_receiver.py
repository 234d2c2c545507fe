"""A DICOM storage SCP (C-ECHO and C-STORE) that writes each received image to a spool."""

import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydicom import Dataset
from pynetdicom import AE, evt
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from retina_camera.console import print_warning
from retina_camera.spool import Spool
from retina_core.exceptions import ConfigurationError, InputError
from retina_core.io.formats.dicom import IMAGE_SOP_CLASSES, TRANSFER_SYNTAXES
from retina_core.io.header import read_header
from retina_core.io.limits import check_file_size, check_frame_count
from retina_core.io.truncation import is_complete_file

# C-STORE status codes, from DICOM PS3.4 table B.2-1.
STATUS_SUCCESS = 0x0000
STATUS_OUT_OF_RESOURCES = 0xA700
STATUS_CANNOT_UNDERSTAND = 0xC000
MAX_ERROR_COMMENT_LENGTH = 64
MAX_PDU_BYTES = 128 * 1024
MAX_ASSOCIATIONS = 32


@contextmanager
def run_receiver(
    spool: Spool, address: tuple[str, int], ae_title: str, calling_ae_titles: Sequence[str]
) -> Iterator[int]:
    """Accept images from `calling_ae_titles` on background threads, and yield the bound port."""
    logging.getLogger("pynetdicom").propagate = False  # its records contain patient data
    entity = _create_application_entity(ae_title, calling_ae_titles)
    handlers: list[evt.EventHandlerType] = [
        (evt.EVT_CONN_OPEN, _enable_keepalive),
        (evt.EVT_REQUESTED, _select_transfer_syntaxes),
        (evt.EVT_C_STORE, _handle_store, [spool]),
        (evt.EVT_REJECTED, _report_rejected_association),
        (evt.EVT_ACCEPTED, _report_unsupported_contexts),
    ]
    try:
        server = entity.start_server(address, block=False, evt_handlers=handlers)
    except (OSError, OverflowError) as error:
        raise ConfigurationError(f"Cannot listen on {address[0]} port {address[1]}: {error}.") from error
    assert server is not None
    try:
        yield int(server.server_address[1])
    finally:
        entity.shutdown()


def _create_application_entity(ae_title: str, calling_ae_titles: Sequence[str]) -> AE:
    # pynetdicom accepts every caller if `require_calling_aet` is empty.
    if not calling_ae_titles or not all(title.strip() for title in calling_ae_titles):
        raise ConfigurationError(
            f"--allow must give each camera's calling AE title, not {list(calling_ae_titles)}."
        )
    try:
        entity = AE(ae_title)
        entity.require_calling_aet = list(calling_ae_titles)
    except ValueError:
        raise ConfigurationError(
            "An AE title must be 1 to 16 ASCII characters without a backslash: "
            f"--title is {ae_title!r} and --allow is {list(calling_ae_titles)}."
        ) from None
    entity.require_called_aet = True
    entity.network_timeout = None  # a camera may keep its association open between patients
    entity.maximum_associations = MAX_ASSOCIATIONS
    entity.maximum_pdu_size = MAX_PDU_BYTES
    entity.add_supported_context(Verification)
    for sop_class in IMAGE_SOP_CLASSES:
        entity.add_supported_context(sop_class, list(TRANSFER_SYNTAXES))
    return entity


def _enable_keepalive(event: evt.Event) -> None:
    """Let the operating system end the association of a camera that was switched off."""
    connection = event.assoc.dul.socket
    assert connection and connection.socket
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def _select_transfer_syntaxes(event: evt.Event) -> None:
    """Reduce each proposed presentation context to its first supported transfer syntax.

    pynetdicom would apply the receiver's order of preference, which requires the camera to transcode.
    """
    for context in event.assoc.requestor.requested_contexts:
        if supported_syntaxes := [
            syntax for syntax in context.transfer_syntax if syntax in TRANSFER_SYNTAXES
        ]:
            context.transfer_syntax = [supported_syntaxes[0]]


def _validate_file(content: bytes) -> None:
    """Raise `InputError` for a file that the service would refuse, or that lacks pixel data."""
    check_file_size(len(content))
    check_frame_count(read_header(content).frame_count)
    if not is_complete_file(content):
        raise InputError("The pixel data is missing or truncated.")


def _handle_store(event: evt.Event, spool: Spool) -> Dataset:
    content = event.encoded_dataset()
    try:
        _validate_file(content)
        spool.add_file(content)
    except InputError as error:
        return _report_store_failure(STATUS_CANNOT_UNDERSTAND, str(error))
    except OSError as error:
        return _report_store_failure(STATUS_OUT_OF_RESOURCES, f"The file cannot be saved: {error.strerror}.")
    response = Dataset()
    response.Status = STATUS_SUCCESS
    return response


def _report_store_failure(status_code: int, reason: str) -> Dataset:
    """Print `reason`, and return the C-STORE response that carries it."""
    print_warning(f"NOT RECEIVED: {reason}")
    response = Dataset()
    response.Status = status_code
    response.ErrorComment = reason.encode("ascii", "replace").decode()[:MAX_ERROR_COMMENT_LENGTH]
    return response


def _report_rejected_association(event: evt.Event) -> None:
    requestor = event.assoc.requestor
    assert isinstance(requestor.primitive, A_ASSOCIATE)
    calling_title, called_title = requestor.primitive.calling_ae_title, requestor.primitive.called_ae_title
    entity = event.assoc.ae
    if calling_title.strip() not in entity.require_calling_aet:
        reason = "if it is a camera, add it with --allow"
    elif called_title.strip() != entity.ae_title.strip():
        reason = f"it called {called_title!r}, but --title is {entity.ae_title!r}"
    else:
        reason = "too many associations are open"
    print_warning(f"Rejected the AE title {calling_title!r} at {requestor.address}: {reason}.")


def _report_unsupported_contexts(event: evt.Event) -> None:
    """Print the proposed SOP classes of an association that has no accepted presentation context."""
    if not event.assoc.accepted_contexts:
        sop_classes = {context.abstract_syntax for context in event.assoc.rejected_contexts}
        names = ", ".join(sorted(sop_class.name for sop_class in sop_classes if sop_class))
        print_warning(f"NOT RECEIVED: {names}. The SOP class or the transfer syntax is not supported.")
