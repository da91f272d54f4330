"""An audit as one HTML page, with no script and nothing loaded from elsewhere."""

from noisygraph.report.page import render_report

__all__ = ["render_report"]
