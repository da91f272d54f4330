"""Results for people to read, and the review loop.

An audit goes out as a `page` of `cards` and as `sheets`, which both show the nodes' `titles`. The
page's script saves a sheet too. What a reviewer wrote in any of them comes back as `verdicts`.
`cluster` makes a page of clusters.
"""

from noisygraph.auditing.html import notebook_html
from noisygraph.report.page import render_report
from noisygraph.report.verdicts import Verdicts, read_verdicts

__all__ = ["Verdicts", "notebook_html", "read_verdicts", "render_report"]
