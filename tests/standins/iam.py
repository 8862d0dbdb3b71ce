"""IAM for one project. It starts with no API on and no binding, and knows nothing of meshmark's own table of calls."""

from tests.standins.discovery import ServiceError

OWNER = "user:owner@example.com"
# Of each predefined role, the permissions that a stand-in asks about:
# https://docs.cloud.google.com/iam/docs/roles-permissions
ROLES = {
    "aiplatform.user": """
        aiplatform.customJobs.create aiplatform.metadataStores.get aiplatform.pipelineJobs.cancel
        aiplatform.pipelineJobs.create aiplatform.pipelineJobs.get aiplatform.schedules.create
        aiplatform.schedules.delete aiplatform.schedules.get aiplatform.schedules.list aiplatform.schedules.update
    """,
    "artifactregistry.reader": "artifactregistry.repositories.downloadArtifacts artifactregistry.repositories.get",
    "artifactregistry.writer": """
        artifactregistry.repositories.downloadArtifacts artifactregistry.repositories.get
        artifactregistry.repositories.uploadArtifacts
    """,
    "batch.agentReporter": "batch.states.report",
    "batch.jobsEditor": "batch.jobs.create batch.jobs.delete batch.jobs.get batch.jobs.list batch.tasks.list",
    "cloudbuild.builds.editor": """
        cloudbuild.builds.create cloudbuild.builds.get cloudbuild.builds.list cloudbuild.builds.update
    """,
    "compute.viewer": """
        compute.acceleratorTypes.get compute.instanceTemplates.get compute.machineTypes.get compute.projects.get
        compute.regions.get
    """,
    "container.clusterViewer": "container.clusters.connect container.clusters.get",
    "container.defaultNodeServiceAccount": "logging.logEntries.create monitoring.timeSeries.create",
    "iam.serviceAccountUser": "iam.serviceAccounts.actAs",
    "iam.workloadIdentityUser": "iam.serviceAccounts.getAccessToken",
    "logging.logWriter": "logging.logEntries.create",
    "logging.viewer": "logging.logEntries.list",
    "secretmanager.secretAccessor": "secretmanager.versions.access",
    "storage.legacyBucketReader": "storage.buckets.get storage.objects.list",
    "storage.objectUser": "storage.objects.create storage.objects.delete storage.objects.get storage.objects.list",
    "storage.objectViewer": "storage.objects.get storage.objects.list",
}
PROJECT_WIDE = "project"


class Iam:
    def __init__(self):
        self.apis = set()
        self.bindings = set()  # (member, role, resource). A resource is KIND/NAME, or PROJECT_WIDE.
        self.denied = []  # (member, permission, resource)

    def allows(self, member, permission, resource=PROJECT_WIDE):
        held = (role for who, role, on in self.bindings if who == member and on in (resource, PROJECT_WIDE))
        if member == OWNER or any(permission in ROLES[role].split() for role in held):
            return True
        self.denied.append((member, permission, resource))
        return False

    def require(self, member, permission, resource=PROJECT_WIDE):
        if not self.allows(member, permission, resource):
            raise ServiceError(403, f"Permission '{permission}' denied on {resource} for {member.partition(':')[2]}.")

    def require_api(self, name):
        if name not in self.apis:
            raise ServiceError(403, f"The {name} API has not been used, or it is disabled.", reason="SERVICE_DISABLED")

    @property
    def missing_grants(self):
        """Each refusal, with the roles that would have prevented it."""
        return [
            f"{member} lacks {permission} on {resource}: "
            + " or ".join(f"roles/{role}" for role, its in ROLES.items() if permission in its.split())
            for member, permission, resource in dict.fromkeys(self.denied)
        ]
