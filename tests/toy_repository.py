"""A git repository whose program reports the step time that its file `seconds` holds."""

from pathlib import Path

from tests.components.images.sources import commit, git

# LOAD is the machine's doing: a file outside the repository, with a factor. PAUSE keeps a trial under way.
# The steps come in one write: were a busy machine to part them, the clock would rightly overrule their times.
PROGRAM = """set -e
echo "$PWD" >> "$OUTSIDE/folders"
while [ -e "$OUTSIDE/pause" ]; do echo $$ > "$OUTSIDE/paused"; sleep 0.1; done
microseconds=$(( $(cat seconds) * $(cat "$OUTSIDE/load") / 100 ))
if [ -e "$OUTSIDE/spike" ]; then rm "$OUTSIDE/spike"; microseconds=$((2 * microseconds)); fi
line='{"step": %d, "step_time_s": '$microseconds'e-6, "loss": '$(cat loss)'}\\n'
printf "$line" 1 2 3 4 5 6
"""


class ToyRepository:
    """It becomes the working directory."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.outside = folder / "repository", folder / "outside"
        self.outside.mkdir()
        (self.outside / "load").write_text("100")
        spec = "{name: toy, hardware: {hosts: 1}, workload: {kind: command, command: sh train.sh, parser: json}}"
        self.first = commit(self.folder, {"train.sh": PROGRAM, "seconds": "100", "loss": "2", "toy.yaml": spec})
        monkeypatch.setenv("OUTSIDE", str(self.outside))
        monkeypatch.setenv("TMPDIR", str(self.outside))
        monkeypatch.chdir(self.folder)

    def commit(self, subject, **files):
        for name, text in files.items():
            Path(name).write_text(str(text))
        git(".", "add", "--all")
        git(".", "commit", "--quiet", "--allow-empty", f"--message={subject}")
        return git(".", "rev-parse", "HEAD")

    def state(self):
        return [git(".", *words) for words in (["status", "--porcelain"], ["reflog"], ["worktree", "list"])]

    def folders(self):
        """In which the program has run."""
        return (self.outside / "folders").read_text().splitlines()

    def leftovers(self):
        return [*self.outside.glob("meshmark-checkout-*"), *self.outside.glob("meshmark-*/*/gang.json")]
