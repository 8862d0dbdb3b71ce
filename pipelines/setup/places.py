"""The zone of the nodes, and the location of the cluster that setup makes."""

import re

from components.connect.gke import cluster_id
from components.core.errors import BadInputError
from components.spec.hardware.zones import region_of, zones_of
from components.spec.model import Spec


def choose_zone(spec: Spec, asked: str | None, *, on_gke: bool, must_know: bool) -> str:
    """A cluster's nodes may be in any zone of its region, so other hardware needs no other cluster."""
    if asked and not re.fullmatch(r"[a-z]+-[a-z]+\d+-[a-z0-9]+", asked):
        raise BadInputError(f"--zone is {asked[:80]!r}. Expected a zone, such as us-central1-b.")
    needs = spec.target.cloud_needs
    if zone := asked or (needs and needs.zone):
        return zone
    location, machines = _location(spec), spec.machines
    region = region_of(location or spec.cloud.region)
    usual = location if location and location != region else f"{region}-b"  # Every region has a zone b.
    if not (on_gke and machines.chip):
        return usual
    known = zones_of(machines.chip, machines.machine_type or "")
    nearby = [zone for zone in known if region_of(zone) == region]
    # Compute Engine lists every GPU, so the script can ask it about a zone that the user has named.
    if usual in nearby or (not nearby and usual == location and machines.platform == "gpu"):
        return usual
    if nearby or (known and not location and "region" not in spec.cloud.model_fields_set):
        return (nearby or known)[0]
    if not must_know:
        return usual
    raise BadInputError(
        f"No zone of {region} is known to offer {machines.name}. Add --zone with one that does: {', '.join(known)}, "
        "or one that Google has added since."
    )


def _location(spec: Spec) -> str | None:
    """The cluster's, if the spec decides it."""
    if (pods := spec.target.pods) and pods.cluster and "/" in pods.cluster:
        return cluster_id(spec, pods).location
    return pods.location if pods else None
