"""The zones that are known to offer each chip. Google adds more, so a zone that is not here may have it too.

AI zones, and zones in which an A3 machine needs an account team, are left out.

Sources, as they stood in October 2026:
- GPUs: https://docs.cloud.google.com/compute/docs/regions-zones/accelerator-zones (for h100-80gb, A3 High)
- TPUs: https://docs.cloud.google.com/kubernetes-engine/docs/concepts/plan-tpus
"""

import re

# Each word is a region and the last letters of its zones.
_ZONES = {
    "t4": """
        asia-east1:ac asia-east2:ac asia-northeast1:ac asia-northeast3:bc asia-south1:ab asia-southeast1:abc
        asia-southeast2:ab australia-southeast1:ac europe-central2:bc europe-west1:bcd europe-west2:ab europe-west3:b
        europe-west4:abc me-west1:bc northamerica-northeast1:c southamerica-east1:abc us-central1:abcf us-east1:bc
        us-east4:abc us-west1:ab us-west2:bc us-west3:b us-west4:ab
    """,
    "l4": """
        asia-east1:abc asia-northeast1:abc asia-northeast3:ab asia-south1:abc asia-southeast1:abc europe-west1:bc
        europe-west2:ab europe-west3:ab europe-west4:abc europe-west6:bc me-central2:ac northamerica-northeast1:bc
        northamerica-northeast2:ab us-central1:abc us-east1:bc us-east4:ac us-west1:ab us-west4:ac
    """,
    "rtx-pro-6000": """
        asia-east1:a asia-northeast1:b asia-south1:c asia-south2:ac asia-southeast1:ab asia-southeast2:bc
        europe-north1:abc europe-west1:bc europe-west2:bc europe-west4:abc europe-west8:bc europe-west10:b me-central2:a
        southamerica-east1:ab us-central1:bcf us-east1:bd us-east4:bc us-east5:abc us-south1:ab us-west1:abc us-west3:a
        us-west4:abc
    """,
    "a100-40gb": """
        asia-northeast1:ac asia-northeast3:b asia-southeast1:ac europe-west4:ab me-west1:ac us-central1:abcf us-east1:b
        us-west1:b us-west3:b us-west4:b
    """,
    "a100-80gb": "asia-southeast1:c europe-west4:a us-central1:ac us-east4:c us-east5:a",
    "h100-80gb": """
        asia-east1:c asia-northeast3:c asia-southeast1:bc australia-southeast2:b europe-west1:c europe-west3:c
        europe-west4:bc europe-west9:c us-central1:abc us-east4:abc us-east5:a us-west1:ab us-west4:a
    """,
    "a3-edgegpu-8g": "asia-northeast3:c asia-south1:c northamerica-northeast2:c",  # Not where its chip is.
    "h100-mega-80gb": """
        asia-northeast1:b asia-southeast1:bc europe-west4:bc us-central1:ac us-east4:ab us-east5:a us-west1:ab
        us-west4:a
    """,
    "h200-141gb": """
        asia-south1:b asia-south2:c europe-west1:b europe-west4:a us-central1:b us-east4:b us-south1:b us-west1:c
    """,
    "b200": """
        asia-northeast1:b asia-southeast1:b europe-north1:c europe-west1:b europe-west4:b us-central1:b us-east1:bd
        us-east4:b us-south1:b us-west2:c us-west3:bc
    """,
    "v4": "us-central2:b",
    "v5litepod": "us-central1:a us-south1:a us-west1:c us-west4:a europe-west4:b",
    "v5p": "us-central1:a us-east5:a europe-west4:b",
    "v6e": "us-central1:b us-east1:d us-east5:ab europe-west4:a asia-northeast1:b southamerica-west1:a",
    "tpu7x": "us-central1:c",
}

# Those with both Vertex and Cloud Build. See SUPPORTED_REGIONS in google-cloud-aiplatform.
PIPELINE_REGIONS = re.compile(
    r"africa-south1|asia-(east[12]|northeast[123]|south[12]|southeast[12])|australia-southeast[12]"
    r"|europe-(central2|north[12]|southwest1|west([1-4689]|12))|me-(central[12]|west1)|northamerica-northeast[12]"
    r"|southamerica-(east|west)1|us-(central1|east[145]|south1|west[1-4])"
)


def zones_of(chip: str, machine_type: str = "") -> list[str]:
    words = (word.split(":") for word in _ZONES.get(machine_type, _ZONES.get(chip, "")).split())
    return [f"{region}-{letter}" for region, letters in words for letter in letters]


def region_of(location: str) -> str:
    """Of a zone, or of a region."""
    return "-".join(location.split("-")[:2])
