"""The headers of a download whose file name contains a patient id."""

import re
from urllib.parse import quote


def build_download_headers(file_name: str) -> dict[str, str]:
    """Return RFC 6266 headers. Reserved characters stay percent-encoded, so that ids stay distinct."""
    portable_name = re.sub(r'[\\/:*?"<>|%]', lambda match: quote(match[0], safe=""), file_name)
    return {
        "Content-Disposition": f'attachment; filename="{quote(file_name, safe="")}"; '
        f"filename*=UTF-8''{quote(portable_name, safe='')}"
    }
