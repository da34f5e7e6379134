"""The links at the top of every page."""

from flask import Blueprint, request, url_for

from isowatch_services.dashboard.access import may_open

blueprint = Blueprint("navigation", __name__)

_PAGES = {
    "Today": "pages.day",
    "Patients": "patients.search",
    "Chart reviews": "chart_reviews.due",
    "Audit": "audit.index",
    "System": "system.index",
}
_UNDER = {"fractions": "pages", "corrections": "patients"}  # blueprints without a link of their own


@blueprint.app_template_global()
def navigation() -> list[tuple[str, str, bool]]:
    """Words, address, and whether the page shown lies under it."""
    part = _UNDER.get(request.blueprint or "", request.blueprint)
    pages = {w: e for w, e in _PAGES.items() if may_open(e)}
    near = (e for e in pages.values() if e.partition(".")[0] == part)
    here = request.endpoint if request.endpoint in pages.values() else next(near, None)
    return [(words, url_for(endpoint), endpoint == here) for words, endpoint in pages.items()]
