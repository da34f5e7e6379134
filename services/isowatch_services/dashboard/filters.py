"""Template filters."""

from datetime import datetime

from flask import Blueprint

from isowatch_services.dashboard.context import node
from isowatch_services.dashboard.standing import region_words

blueprint = Blueprint("filters", __name__)
blueprint.add_app_template_filter(region_words)


@blueprint.app_template_filter()
def clinic_time(moment: datetime, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return moment.astimezone(node.settings.time_zone).strftime(form)


@blueprint.app_template_filter()
def person(dicom_name: str) -> str:
    """`Family^Given` as `Family, Given`, in each script that the name has."""
    scripts = []
    for group in filter(None, dicom_name.split("=")):
        family, _, others = group.partition("^")
        scripts.append(", ".join(filter(None, [family, others.replace("^", " ").strip()])))
    return " / ".join(scripts) or "No name"


@blueprint.app_template_filter()
def percent(probability: float) -> str:
    """Never 100%: no test set could show that."""
    return "over 99.9%" if probability > 0.999 else f"{probability:.1%}"
