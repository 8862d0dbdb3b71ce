"""The pins, and what the Dockerfiles ask pip for. The `optin` tests need a package index."""

import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from components.images.recipe import PACKAGES_ROOT, steps_recipe
from components.images.registry import Registries
from components.spec.load import load_spec
from images.install import pip_arguments

FOLDER = PACKAGES_ROOT / "images" / "requirements"
NAMES = ["steps", "ray", "trainer-cpu", "trainer-cuda", "trainer-tpu"]
TRAINING = {"jax", "ml-dtypes", "optax", "orbax-checkpoint"}


def lines(name):
    return (FOLDER / f"{name}.txt").read_text().splitlines()


def versions(pins, python):
    environment = {"python_full_version": f"{python}.0", "sys_platform": "linux", "platform_machine": "x86_64"}
    wanted = (each for each in map(Requirement, pins) if not each.marker or each.marker.evaluate(environment))
    return {each.name: str(each.specifier) for each in wanted}


@pytest.mark.parametrize("name", NAMES)
def test_every_line_is_a_name_and_an_exact_version(name):
    assert [line for line in lines(name) if not re.fullmatch(r"[a-z0-9-]+==[\w.]+( ; [^:@]+)?", line)] == []


@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_the_images_hold_the_versions_that_the_tests_ran_and_agree_with_each_other(python):
    agreed = versions((PACKAGES_ROOT / "constraints.txt").read_text().splitlines(), python)
    for name in NAMES:
        pinned = versions(lines(name), python)
        assert {key: value for key, value in pinned.items() if agreed.setdefault(key, value) != value} == {}, (
            "Run images/pin.sh"
        )


def test_the_steps_image_has_every_dependency_but_those_of_training():
    project = tomllib.loads((PACKAGES_ROOT / "pyproject.toml").read_text())["project"]
    needed = {canonicalize_name(Requirement(each).name) for each in project["dependencies"]}

    assert needed - versions(lines("steps"), "3.13").keys() == TRAINING, "Run images/pin.sh"


@pytest.mark.parametrize(("platform", "plugin"), [("cuda", "jax-cuda12-plugin"), ("tpu", "libtpu")])
def test_an_accelerators_trainer_is_the_cpu_one_and_its_plugin(platform, plugin):
    pinned = versions(lines(f"trainer-{platform}"), "3.13")

    assert plugin in pinned
    assert versions(lines("trainer-cpu"), "3.13").items() <= pinned.items()


@pytest.mark.parametrize(
    ("jax", "base_jax", "wanted"),
    [
        ("0.10.1", None, "jax[cuda12]==0.10.1"),
        ("0.10.1", "0.9.0", "jax[cuda12]==0.10.1"),
        ("", "0.9.0.dev1+vendor", "jax==0.9.0.dev1+vendor"),
        ("nightly", None, "jax-cuda12-plugin[with-cuda]>=0.dev0"),
    ],
)
def test_another_jax_frees_what_depends_on_it_and_keeps_the_other_pins(jax, base_jax, wanted):
    pins = lines("trainer-cuda")

    arguments = pip_arguments(pins, "cuda", jax, "", base_jax)

    kept = {Requirement(pin).name for pin in arguments if pin in pins}
    assert wanted in arguments
    assert {"gcsfs", "tensorstore"} <= kept
    assert not any(name.startswith(("jax", "nvidia", "optax", "orbax", "numpy")) for name in kept)
    assert "--no-deps" not in arguments


def uv(*words, stdin=None):
    argv = [Path(sys.executable).with_name("uv"), *words, "--no-python-downloads", "--quiet"]
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def resolved(requirements, python, *options):
    platform = ["--python-platform=x86_64-manylinux_2_36", f"--python-version={python}"]
    # KFP's REST client is published as source alone, and is pure Python.
    wheels = ["--only-binary=:all:", "--no-binary=kfp-server-api"]
    words = ["pip", "compile", "-", *platform, *wheels, *options, "--no-header", "--no-annotate"]
    return versions(uv(*words, stdin="\n".join(requirements)).splitlines(), python)


def without_libtpu():
    Path("excluded.txt").write_text("libtpu\n")
    return "--excludes=excluded.txt"


@pytest.fixture(scope="module")
def _libtpu():
    """A mirror may deny a package by policy, which says nothing about its pin. Any other error is a failure."""
    try:
        resolved(["libtpu"], "3.13")
    except AssertionError as error:
        if "403 Forbidden" not in str(error):
            raise
        pytest.skip("The package index denies libtpu (403), so its pins are not checked.")


@pytest.mark.optin
@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize(("platform", "extra"), [("cpu", ""), ("cuda", "[cuda12]"), ("tpu", "[tpu]")])
def test_a_trainers_pins_resolve_to_wheels_for_linux_x86_64_and_lack_nothing(platform, extra, python):
    for pins in (lines(f"trainer-{platform}"), lines(f"trainer-{platform}") + lines("ray")):
        others = {name: version for name, version in versions(pins, python).items() if name != "libtpu"}
        assert resolved([*pins, f"jax{extra}"], python, without_libtpu()) == others


@pytest.mark.optin
@pytest.mark.usefixtures("_libtpu")
@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_libtpu_resolves_beside_the_other_pins(python):
    for pins in (lines("trainer-tpu"), lines("trainer-tpu") + lines("ray")):
        assert resolved([*pins, "jax[tpu]"], python) == versions(pins, python)


@pytest.mark.optin
def test_the_steps_pins_resolve_for_the_default_base():
    assert resolved(lines("steps"), "3.13") == versions(lines("steps"), "3.13")


@pytest.mark.optin
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_older_jax_resolves_beside_the_other_pins(platform, request):
    if platform == "tpu":
        request.getfixturevalue("_libtpu")
    requirements = pip_arguments(lines(f"trainer-{platform}"), platform, "0.10.2", "", None)

    assert resolved(requirements, "3.13")["jaxlib"] == "==0.10.2"


@pytest.mark.optin
def test_the_wheel_holds_every_file_of_the_steps_image(tmp_path):
    uv("build", "--wheel", "--out-dir", tmp_path, PACKAGES_ROOT)
    spec = load_spec("hello", ["cloud.project=p"])

    entries = steps_recipe(spec, Registries(), base=f"base@sha256:{'0' * 64}").entries

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packaged = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packaged == {entry.name for entry in entries if entry.kind == "file"}
