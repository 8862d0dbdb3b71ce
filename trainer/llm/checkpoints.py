"""Sharded, asynchronous checkpoints with Orbax, which takes seconds to import and so loads only when it is needed."""

import dataclasses
import functools
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from trainer import gang
from trainer.config import CHECKPOINT_ADVICE, TrainerError, Training
from trainer.data.files import bucket_path
from trainer.llm.step import State

FORMAT = 1
_KEPT = 3
_ELSEWHERE = "Nothing was changed. Set workload.checkpoint_dir to another folder."


@dataclass
class TrainingProgress:
    """What a checkpoint holds besides arrays. The step is also the position in the data."""

    step: int = 0
    initial_loss: float | None = None
    final_loss: float | None = None


class Checkpoints:
    """Every host calls every method, in the same order."""

    def __init__(self, training: Training) -> None:
        self._training = training
        folder = (training.checkpoints or "").removeprefix("file://")
        self.folder = folder if "://" in folder or not folder else str(Path(folder).expanduser().absolute())
        self._saved: int | None = None

    def may_exist(self) -> bool:
        return gang.from_host_0(lambda: str(self._has_steps())) == "True"

    def prepare(self) -> None:
        """Fails now rather than at the first save, and keeps Orbax's start-up out of the steps."""
        if self.obstacle:
            raise TrainerError(f"Cannot save checkpoints: {self.obstacle}")
        self._manager  # noqa: B018

    @functools.cached_property
    def obstacle(self) -> str:
        """Why nothing can be saved, if so. Given a folder that is not shared, Orbax would wait, or save a part."""
        if self.folder.startswith("gs://"):
            return gang.from_host_0(self._try_bucket)
        if not self.folder or "://" in self.folder:
            return f"Orbax cannot write to {self.folder or 'nowhere'}. {CHECKPOINT_ADVICE}"
        marker = Path(self.folder, gang.from_host_0(self._leave_marker))
        blind = gang.from_all_hosts("-" if _is_file(marker) else str(gang.host_number()))
        if jax.process_index() == 0 and blind[0] == "-":
            marker.unlink()
        if (host := next((each for each in blind if each != "-"), None)) is None:
            return ""
        return f"host {host} cannot {'see' if blind[0] == '-' else 'write to'} {self.folder}. {CHECKPOINT_ADVICE}"

    def restore(self, like: State) -> tuple[State, TrainingProgress] | None:
        """The newest whole checkpoint, laid out for this mesh whatever mesh saved it."""
        import orbax.checkpoint as ocp

        self.prepare()
        if (step := self._manager.latest_step()) is None:
            return None
        progress = self._read_progress(step)
        state = self._manager.restore(step, args=ocp.args.Composite(state=ocp.args.StandardRestore(like))).state
        self._saved = step
        return state, progress

    def save(self, state: State, progress: TrainingProgress) -> None:
        """Returns once the arrays are copied off the devices. The files are written in the background."""
        import orbax.checkpoint as ocp

        if progress.step != self._saved:
            facts = {"format": FORMAT, "model": vars(self._training.model), **dataclasses.asdict(progress)}
            items = ocp.args.Composite(state=ocp.args.StandardSave(state), meshmark=ocp.args.JsonSave(facts))
            self._manager.save(progress.step, args=items, force=True)
            self._saved = progress.step

    def wait(self) -> None:
        if "_manager" in vars(self):
            self._manager.wait_until_finished()

    @functools.cached_property
    def _manager(self) -> Any:
        import orbax.checkpoint as ocp

        # Never cleanup_tmp_directories: in a bucket it deletes every subfolder that is not a whole checkpoint.
        return ocp.CheckpointManager(self.folder, options=ocp.CheckpointManagerOptions(max_to_keep=_KEPT))

    def _read_progress(self, step: int) -> TrainingProgress:
        import orbax.checkpoint as ocp

        where = f"The checkpoint of step {step} in {self.folder}"
        try:
            facts = self._manager.restore(step, args=ocp.args.Composite(meshmark=ocp.args.JsonRestore())).meshmark
        except (KeyError, ValueError, FileNotFoundError):
            facts = {}
        if facts.get("format") != FORMAT:
            raise TrainerError(f"{where} is not one that this release of meshmark wrote. {_ELSEWHERE}")
        model = vars(self._training.model)
        if changes := [f"{k} is {v}, not {model.get(k)}" for k, v in facts["model"].items() if v != model.get(k)]:
            raise TrainerError(f"{where} is of another model: its {'; '.join(changes)}. {_ELSEWHERE}")
        if step > self._training.steps:
            raise TrainerError(f"{where} is beyond workload.steps, which is {self._training.steps}. {_ELSEWHERE}")
        return TrainingProgress(step, facts["initial_loss"], facts["final_loss"])

    def _has_steps(self) -> bool:
        try:
            if self.folder.startswith("gs://"):
                filesystem, path = bucket_path(self.folder)
                return any(name.rpartition("/")[2].isdigit() for name in filesystem.ls(path, detail=False))
            return bool(self.folder) and any(entry.name.isdigit() for entry in Path(self.folder).iterdir())
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return False
        except Exception as error:  # A bucket's client has errors of its own.
            if self._training.asks_for_checkpoints:
                raise TrainerError(f"Cannot look for checkpoints: {self._refusal(error)}") from None
            return False  # A run that asks for none must not need the bucket.

    def _try_bucket(self) -> str:
        try:
            filesystem, path = bucket_path(f"{self.folder}/.writable-{uuid.uuid4().hex}")
            filesystem.pipe_file(path, b"")
            filesystem.rm_file(path)
        except Exception as error:
            return self._refusal(error)
        return ""

    def _refusal(self, error: Exception) -> str:
        said = " ".join(str(error).split())[:300].rstrip(".")
        return f"{self.folder} answered: {said}. Give the hosts' account roles/storage.objectUser on the bucket."

    def _leave_marker(self) -> str:
        name = f".shared-{uuid.uuid4().hex}"
        try:
            Path(self.folder).mkdir(parents=True, exist_ok=True)
            Path(self.folder, name).touch()
        except OSError:
            pass  # Host 0 will not see it, and all hosts will learn that together.
        return name


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False
