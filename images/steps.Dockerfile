# The image that the pipeline's steps run in. `meshmark build --steps` builds it from meshmark's own packages.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}
USER root

# For a mirror, or a machine with no route out. pip reads them as variables.
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX
ARG PIP_TRUSTED_HOST

# git fetches an `image.source` that is a URL. Where git-lfs cannot be had, only sources that need it are refused.
# KFP's launcher stages artifacts in the four folders.
RUN (command -v git-lfs \
      || (apt-get update && apt-get install --yes --no-install-recommends ca-certificates git git-lfs) \
      || command -v git) \
    && rm -rf /var/lib/apt/lists/* \
    && (id meshmark 2>/dev/null || useradd --create-home --uid 10001 meshmark) \
    && install --directory --owner meshmark /gcs /minio /oci /s3
COPY images/install.py images/requirements/steps.txt /opt/meshmark/setup/
RUN python3 /opt/meshmark/setup/install.py /opt/meshmark/setup/steps.txt

ENV HOME=/home/meshmark PYTHONUNBUFFERED=1
WORKDIR /home/meshmark
COPY . /opt/meshmark/
RUN python3 -m compileall -q /opt/meshmark
USER 10001
ENTRYPOINT []
CMD ["python3", "-c", "from pipelines.cli.main import main; main()", "--version"]
