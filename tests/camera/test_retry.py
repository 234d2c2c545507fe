import threading
from unittest.mock import Mock

import pytest

from retina_camera.retry import ServiceUnavailableError, create_retry_policy


def test_retry_policy_backs_off_exponentially_and_obeys_retry_after():
    errors = [ServiceUnavailableError("")] * 6 + [ServiceUnavailableError("", retry_after_seconds=45)]
    delays = []
    policy = create_retry_policy(threading.Event()).copy(sleep=delays.append)
    assert policy(Mock(side_effect=[*errors, "response"])) == "response"
    assert delays == [0.5, 1, 2, 4, 8, 10, 45]


def test_retry_policy_reraises_when_stop_event_is_set():
    stop_event = threading.Event()
    operation = Mock(side_effect=ServiceUnavailableError(""))
    with pytest.raises(ServiceUnavailableError):
        create_retry_policy(stop_event, on_failure=lambda _error: stop_event.set())(operation)
    assert operation.call_count == 1
