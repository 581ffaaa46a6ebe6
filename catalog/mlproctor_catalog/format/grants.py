"""Signed grants that let labels travel straight between an operator and the grader.

The gateway signs a grant to upload one file, and the grader signs an acknowledgement that it holds
it. A grant to download is signed only for retired labels. The two share a key, and the labels never
pass through the gateway.

The grader cannot tell whether labels are retired, so whoever has the key can download any whose hash
they know. Its own log has `answers opened` for each download, and a rightful one also has a
`labels_opened` entry in the signed log. A separate key for downloads would gain little: whoever can
write to the database can have files graded until their raw scores give the labels away.
"""

import hmac
import time

GRANT_SECONDS = 900
UPLOAD, DOWNLOAD = "upload", "download"


def _signature(key: str, purpose: str, subject: str) -> str:
    return hmac.new(key.encode(), f"{purpose}:{subject}".encode(), "sha256").hexdigest()


def grant(key: str, answers_sha256: str, seconds: int = GRANT_SECONDS, *, purpose: str = UPLOAD) -> str:
    expiry = int(time.time()) + seconds
    return f"{expiry}.{_signature(key, purpose, f'{answers_sha256}:{expiry}')}"


def allows(key: str, purpose: str, answers_sha256: str, token: str) -> bool:
    expiry, _, signature = token.partition(".")
    expected = _signature(key, purpose, f"{answers_sha256}:{expiry}")
    return hmac.compare_digest(signature.encode(), expected.encode()) and int(expiry) > time.time()


def acknowledgement(key: str, answers_sha256: str) -> str:
    return _signature(key, "held", answers_sha256)


def acknowledges(key: str, answers_sha256: str, token: str) -> bool:
    return hmac.compare_digest(token.encode(), acknowledgement(key, answers_sha256).encode())
