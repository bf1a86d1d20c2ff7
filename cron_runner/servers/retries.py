"""Says for how long a failed start-up is worth another try."""

import errno
import math
import socket
import ssl

import httpx2

from cron_runner.network import causes_of

_BRIEFLY = 2.0
"""For a failure that may pass, but may as well come from a wrong URL."""
_FOR_A_RESTART = 10.0
_BUSY = (408, 429, 502, 503, 504, 529)
_NOT_UP_YET = (errno.ECONNREFUSED, errno.ENETUNREACH, errno.EHOSTUNREACH)


def patience(error: BaseException | None, refusal: httpx2.Response | None) -> float:
    """Return the seconds for which to keep trying. `connect_timeout` still applies."""
    if refusal is not None:
        if refusal.status_code in _BUSY:
            return math.inf
        return _BRIEFLY if refusal.is_server_error else 0
    causes = list(causes_of(error))
    for cause in causes:
        if isinstance(cause, ssl.SSLError):
            return 0
        if isinstance(cause, socket.gaierror):
            return _BRIEFLY if cause.errno == socket.EAI_AGAIN else 0
        if isinstance(cause, OSError) and cause.errno in _NOT_UP_YET:
            return _FOR_A_RESTART
    return _BRIEFLY if any(isinstance(each, httpx2.TransportError) for each in causes) else 0
