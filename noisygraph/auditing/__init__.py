"""Which labels and which edges are wrong."""

from noisygraph.auditing.report import AuditReport
from noisygraph.auditing.run import audit

__all__ = ["AuditReport", "audit"]
