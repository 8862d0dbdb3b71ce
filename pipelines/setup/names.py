"""The names of what setup makes."""

NAME = "meshmark"
NODES = f"{NAME}-nodes"
S3_SECRET = "meshmark-s3"
S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# The tear-down deletes a cluster, repository or account only if it has this mark.
MARK = "created-by=meshmark"
# The same, for objects in a cluster.
OWNER = {"app.kubernetes.io/managed-by": "meshmark-setup"}
