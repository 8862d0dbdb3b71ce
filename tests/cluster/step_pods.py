"""Running a pipeline's containers as pods of the test cluster, as in-cluster KFP does."""

import json
import time
import uuid

from tests.cluster.tools import kubectl


class Pods:
    """Each has the YAML's image, command and variables, the runner's account, and no volume."""

    def __init__(self, namespace, account):
        self._namespace, self._account = f"--namespace={namespace}", account
        self.ended = []
        self._running = set()

    def run(self, container, command_for):
        name = f"step-{uuid.uuid4().hex[:8]}"
        main = {
            "name": "main",
            "image": container["image"],
            # A step's outputs come back as its termination message. KFP's launcher would send them to its own store.
            "command": command_for("/dev/termination-log", f"minio://mlpipeline/{name}"),
            "env": [*container["env"], {"name": "KFP_POD_NAME", "value": name}],
        }
        spec = {"restartPolicy": "Never", "serviceAccountName": self._account, "containers": [main]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        kubectl("create", self._namespace, "--filename=-", stdin=json.dumps(pod))
        self._running.add(name)
        while found := kubectl("get", "pod", name, self._namespace, "--output=json", "--ignore-not-found"):
            if (pod := json.loads(found))["status"]["phase"] in ("Succeeded", "Failed") and name in self._running:
                self._running.discard(name)
                self.ended.append(pod)
                end = pod["status"]["containerStatuses"][0]["state"]["terminated"]
                return end["exitCode"], kubectl("logs", name, self._namespace), end.get("message", "")
            time.sleep(1)
        return 137, "The pod was deleted.", ""

    def kill(self):
        names, self._running = self._running, set()
        if names:
            kubectl("delete", "pod", *names, self._namespace, "--ignore-not-found", "--grace-period=1")
