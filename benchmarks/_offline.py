"""Running another project's program with no route out, since several probe a metadata server or send telemetry."""

LOOPBACK_ONLY = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
